//! The facts about one node: the cluster goes in, and the oracles' [`Node`] comes out.
//!
//! Only the model knows whether a release or an unrelated fault makes a pod fail. The operator has to infer the cause
//! by comparing the pod with its baseline pods: those of the same revision on nodes that run another version.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use kube::ResourceExt;
use models::{
    names,
    operation::OperationType,
    shadow::{Cause, Reason},
    time,
};
use semver::Version;

use crate::{
    fleet::{
        cluster::Cluster,
        machine::{Machine, USER_LABELS},
        pod::{Pod, PodState},
        script::Symptom,
    },
    host::Defect,
    oracle::{AdmittedAttempt, Node, Request, is_pause_in_force},
};

/// The index of the workload `dns`, in a cluster where any workload needs DNS.
const DNS_WORKLOAD: usize = 0;
/// A flapping pod is visibly failing once it has crashed this often on a node that is in service.
const VISIBLE_CRASHES: u32 = 3;

/// The facts about a node that exists. `previous` is what was last recorded of the node.
pub(super) fn facts(cluster: &Cluster, node: usize, previous: &Node) -> Node {
    let machine = &cluster.nodes[node];
    let admission = machine.admission();
    let is_new_replica = |pod: &Pod| cluster.workload_of(pod).is_replicated() && pod.scheduled_at >= machine.booted_at;
    Node {
        created: machine.node.creation_timestamp().as_ref().map(time::from_kubernetes),
        labels: user_labels(machine, previous),
        running: Some(machine.host.version.clone()).filter(|_| machine.linux.is_none()),
        held: machine
            .node
            .annotations()
            .get(names::HOLD_ANNOTATION)
            .is_some_and(|text| is_pause_in_force(text, cluster.now)),
        cordoned: machine.is_cordoned() && !machine.is_cordoned_by_hand(),
        attempt: admission.map(|admission| AdmittedAttempt {
            id: admission.order.attempt.clone(),
            version: admission.order.version.clone(),
        }),
        request: machine.standing_request().map(|spec| Request {
            is_maintenance: spec.type_ == OperationType::Maintenance,
            now: spec.now,
            crosses_freezes: spec.cross_freezes,
        }),
        came_back_unhealthy: admission
            .and_then(|admission| admission.failure.as_ref())
            .is_some_and(|failure| failure.cause == Cause::Unhealthy),
        attempt_failed: admission.is_some_and(|admission| admission.failure.is_some()),
        backing_off: machine.shadow_status().is_some_and(|status| status.reason == Some(Reason::BackingOff)),
        has_replicas: live_pods(cluster, node).any(is_new_replica),
        harmed_by: harmful_release(cluster, node),
        unhealthy: is_unhealthy(cluster, node),
        unrelated_faults: faults_that_look_like_a_defect(cluster, node),
    }
}

/// The labels that policies may select. Labels rarely change, so the facts share them for as long as they can.
fn user_labels(machine: &Machine, previous: &Node) -> Rc<BTreeMap<String, String>> {
    let labels = machine.node.labels().iter().filter(|(key, _)| USER_LABELS.contains(&key.as_str()));
    if labels.clone().eq(previous.labels.iter()) {
        return previous.labels.clone();
    }
    Rc::new(labels.map(|(key, value)| (key.clone(), value.clone())).collect())
}

/// The pods on a node that are not terminating.
fn live_pods(cluster: &Cluster, node: usize) -> impl Iterator<Item = &Pod> {
    cluster.pods_on(node).filter(|pod| !pod.is_terminating())
}

/// Whether the node or one of its pods is unhealthy, for whatever cause.
fn is_unhealthy(cluster: &Cluster, node: usize) -> bool {
    let machine = &cluster.nodes[node];
    let hook_fails = cluster.defect(node) == Some(Defect::AppsCrash) && machine.admission().is_some();
    if machine.power_cut || machine.booted_with_bad_setting || hook_fails || defect_breaks_node(cluster, node) {
        return true;
    }
    live_pods(cluster, node).any(|pod| cluster.symptom_of_release(pod).is_some() || has_unrelated_fault(cluster, pod))
}

/// Whether the version that a node runs breaks the Node itself, as opposed to its pods.
fn defect_breaks_node(cluster: &Cluster, node: usize) -> bool {
    let spec = &cluster.nodes[node].spec;
    match cluster.defect(node) {
        Some(Defect::NoKubelet | Defect::NodeNotReady) => true,
        Some(Defect::NoGpu) => spec.has_gpus,
        Some(Defect::NoCsiDriver) => spec.has_csi_driver,
        _ => false,
    }
}

/// The release that has visibly broken the node or one of its pods.
fn harmful_release(cluster: &Cluster, node: usize) -> Option<Version> {
    let machine = &cluster.nodes[node];
    if let Some(version) = &machine.fell_back_from {
        return Some(version.clone());
    }
    // A release cannot visibly break what never worked on the node under another version.
    let host = &machine.host;
    let was_updated_once = host.reboots.len() == 1
        && host.reboots[0] == host.version
        && machine.checks.rebooted_for.as_deref().and_then(OperationType::of_attempt).is_none();
    let defect_is_new = machine.launched_with_defect != cluster.defect(node);
    if !was_updated_once || !defect_is_new {
        return None;
    }
    let is_harmed = defect_breaks_node(cluster, node) || live_pods(cluster, node).any(|pod| shows_harm(cluster, pod));
    is_harmed.then(|| host.version.clone())
}

/// Whether a pod is visibly failing because of its node's version, while one of its baseline pods is Ready.
fn shows_harm(cluster: &Cluster, pod: &Pod) -> bool {
    let is_visibly_failing = match cluster.symptom_of_release(pod) {
        None => false,
        Some(Symptom::Flaps) => pod.crashes_since_uncordon >= VISIBLE_CRASHES,
        Some(Symptom::Crashes | Symptom::Hangs) => true,
    };
    if !is_visibly_failing || pod.was_unhealthy_at_cordon || cluster.workload_of(pod).had_unrelated_fault {
        return false;
    }
    // With several bad releases about, the pods on the other nodes may be broken too.
    if cluster.bad_releases != 1 {
        return false;
    }
    baseline_pods(cluster, pod).any(|baseline| baseline.is_ready() && cluster.symptom_of_release(baseline).is_none())
}

/// The names of the node's unrelated faults that the operator cannot tell from a defect of the node's version.
fn faults_that_look_like_a_defect(cluster: &Cluster, node: usize) -> BTreeSet<&'static str> {
    let mut faults = BTreeSet::new();
    for pod in live_pods(cluster, node) {
        if has_unrelated_fault(cluster, pod) && !baseline_shares_fault(cluster, pod) {
            faults.insert(cluster.workload_of(pod).spec.name);
        }
    }
    // The operator knows that a node which is out for an operation says nothing about its version.
    let machine = &cluster.nodes[node];
    let is_out_for_operation = machine.admitted_operation().is_some() && machine.committed_at().is_some();
    if machine.power_cut && !is_out_for_operation {
        faults.insert("the power supply");
    }
    if machine.booted_with_bad_setting && !is_out_for_operation {
        faults.insert("a setting");
    }
    faults
}

/// An outage and a bad revision affect every pod alike, so any baseline pod shows that the version is not the cause.
/// A lack of DNS affects only the pods that are starting.
fn baseline_shares_fault(cluster: &Cluster, pod: &Pod) -> bool {
    !cluster.lacks_dns(pod) && baseline_pods(cluster, pod).next().is_some()
}

/// Whether a pod fails for a cause that has nothing to do with a release or with the operator.
fn has_unrelated_fault(cluster: &Cluster, pod: &Pod) -> bool {
    let is_recovering = pod.state == PodState::CrashLoopBackOff && cluster.workload_of(pod).had_unrelated_fault;
    if cluster.symptom_of_workload(pod).is_some() || is_recovering {
        return true;
    }
    // A pod that waits for DNS is the operator's concern, unless DNS has a fault of its own.
    cluster.lacks_dns(pod) && dns_has_fault(cluster, pod)
}

fn dns_has_fault(cluster: &Cluster, waiting_pod: &Pod) -> bool {
    let dns = &cluster.workloads[DNS_WORKLOAD];
    let node_refuses_dns = waiting_pod.node.is_some_and(|node| cluster.nodes[node].is_cordoned_by_hand());
    let is_stuck_dns_pod = |pod: &Pod| pod.workload == DNS_WORKLOAD && pod.node.is_some() && !pod.is_ready();
    dns.had_unrelated_fault || dns.unschedulable || node_refuses_dns || cluster.pods.iter().any(is_stuck_dns_pod)
}

/// The pods of the same revision as `pod`, on nodes that are in service and run another version.
fn baseline_pods<'c>(cluster: &'c Cluster, pod: &'c Pod) -> impl Iterator<Item = &'c Pod> {
    let version = pod.node.map(|node| &cluster.nodes[node].host.version);
    cluster.pods.iter().filter(move |other| {
        if other.workload != pod.workload || other.revision != pod.revision || other.is_terminating() {
            return false;
        }
        let Some(node) = other.node else { return false };
        let machine = &cluster.nodes[node];
        let is_in_service = machine.is_ready() && machine.kubelet_runs && machine.admission().is_none();
        is_in_service && Some(&machine.host.version) != version
    })
}
