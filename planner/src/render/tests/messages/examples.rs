//! What the cases share. A policy's spec goes in, and a cluster comes out, with the values that messages tell of.

use k8s_openapi::api::core::v1 as core;
use models::{
    clock::Clock,
    drain,
    marks::{BadRecord, Marks},
    names,
    schedule::Tz,
    shadow::{Cause, Failure},
};
use serde_json::{Value, json};

use crate::{
    analysis::Regression,
    availability::{MovingPod, Shortage},
    cluster::Pod,
    fixture::{Cluster, PodState, v},
    ledger_draft::LedgerDraft,
    render::{Adviser, status::NodeStatus},
    snapshot::{self, PodProblem},
};

/// The node whose status is shown.
pub(super) const NODE: &str = "ip-10-0-1-17.ec2.internal";
pub(super) const OTHER_NODE: &str = "ip-10-0-2-43.ec2.internal";
pub(super) const POLICY: &str = "web";
pub(super) const PDB: &str = "checkout";

/// A cluster of one node, with one pod that is starting and one PodDisruptionBudget that allows nothing.
pub(super) fn cluster(policy: Value) -> Cluster {
    let mut cluster = Cluster::new(0, json!({}));
    cluster.state.namespace = "brupop-bottlerocket-aws".into();
    cluster.state.policies.clear();
    cluster.policy(POLICY, policy);
    cluster.join(NODE, json!({}));
    cluster.pod("checkout-7d9f8b6c5-x2k4q", NODE, PodState::Starting);
    cluster.pdb("shop", PDB, json!({}), 0);
    cluster
}

pub(super) fn clock(cluster: &Cluster) -> Clock {
    Clock::new(Tz::America__New_York, cluster.now)
}

pub(super) fn pod(cluster: &Cluster) -> &Pod {
    cluster.state.pods.all().next().unwrap()
}

/// A regression whose pod keeps crashing, or else is only starting.
pub(super) fn regression<'a>(cluster: &'a Cluster, node: &'a str, is_crashing: bool) -> Regression<'a> {
    let problem = PodProblem { since: cluster.now, fails_at: None, is_crashing };
    Regression { node, pod: pod(cluster), problem, version: v("1.21.0") }
}

pub(super) fn refused_eviction(cluster: &Cluster) -> Failure {
    Failure::new(Cause::Blocked, drain::refused_by_budget(PDB, &pod(cluster).path(), false))
}

pub(super) fn shortage(cluster: &Cluster) -> Shortage<'_> {
    Shortage { pods: vec![MovingPod { pod: pod(cluster), node: NODE }; 2], resource: Some(("cpu", 14_000)) }
}

pub(super) fn unhealthy() -> Failure {
    Failure::new(Cause::Unhealthy, "DaemonSet pod kube-system/aws-node-8fj2w is not Ready")
}

pub(super) fn bad_record() -> BadRecord {
    let mut node = core::Node::default();
    node.metadata.annotations = Some([(names::MARKS_ANNOTATION.to_owned(), "{".to_owned())].into());
    Marks::of(&node).unwrap_err()
}

/// The line of the advice for a node that is due 1.21.0. It must have a command, unless it is to wait or to do nothing.
pub(super) fn advice(cluster: &Cluster, ask: impl FnOnce(&Adviser) -> String) -> String {
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    let draft = LedgerDraft::new(&cluster.state.ledger, cluster.now);
    let advice = ask(&Adviser {
        cluster: &cluster.state,
        draft: &draft,
        node: &snapshot.nodes[0],
        due: Some(&v("1.21.0")),
        now: cluster.now,
    });
    let needs_no_command = advice.starts_with("Wait ") || advice.starts_with("Nothing is needed.");
    assert!(advice.contains('`') || needs_no_command, "this has no command: {advice}");
    format!("    {advice}")
}

pub(super) fn line(status: &NodeStatus) -> String {
    format!("{:?}: {}", status.reason, status.message)
}
