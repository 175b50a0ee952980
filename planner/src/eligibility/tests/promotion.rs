//! Approval, and promotion from another cluster.

use models::{
    promotion::RemotePolicy,
    shadow::{Cause, Reason},
    time::Span,
};
use serde_json::{Value, json};

use crate::{
    cluster::Reading,
    fixture::{Cluster, HOUR, v},
};

fn required(approved: Value) -> Value {
    json!({"version": {"approval": "Required", "approved": approved}})
}

fn notified(cluster: &Cluster, version: &str) -> bool {
    cluster
        .state
        .ledger
        .extensions
        .releases
        .get(&v(version))
        .is_some_and(|release| release.awaits_approval.contains("all"))
}

#[test]
fn a_version_waits_for_its_own_approval_and_a_revocation_cancels_its_update() {
    let mut cluster = Cluster::new(1, required(json!(["1.22.0"])));
    cluster.assert_reason("a", Reason::AwaitingPolicy, "1.21.0 waits for approval in policy all");
    assert_eq!(cluster.ordered_version("a"), None);
    assert!(notified(&cluster, "1.21.0"));

    cluster.policy("all", required(json!(["1.21.0"])));
    assert_eq!(cluster.run_until_stable(), "a");
    assert!(!notified(&cluster, "1.21.0"));

    cluster.cordon("a");
    cluster.policy("all", required(json!([])));
    assert_eq!(cluster.run_until_stable(), "");
    assert_eq!(cluster.status("a").history[0].failure.as_ref().unwrap().cause, Cause::HandedBack);
}

#[test]
fn an_approved_version_goes_ahead_while_a_newer_one_waits() {
    let mut cluster = Cluster::new(1, required(json!(["1.21.0"])));
    cluster.offer(&["1.22.0", "1.21.0"]);
    assert_eq!(cluster.ordered_version("a").unwrap(), "1.21.0");
    cluster.reboot("a");
    cluster.assert_reason("a", Reason::AwaitingPolicy, "1.22.0 waits for approval");
}

#[test]
fn nobody_is_asked_to_approve_a_version_that_is_too_new() {
    let mut cluster = Cluster::new(1, json!({"version": {"approval": "Required", "minAge": "1h"}}));
    cluster.run_until_stable();
    assert!(!notified(&cluster, "1.21.0"));
    cluster.wait(HOUR);
    assert!(notified(&cluster, "1.21.0"));
}

#[test]
fn a_version_that_is_ready_for_approval_is_not_hidden_by_one_that_is_too_new() {
    let mut cluster = Cluster::new(1, json!({"version": {"approval": "Required", "minAge": "2h"}}));
    cluster.run_for(HOUR);
    cluster.offer(&["1.22.0", "1.21.0"]);
    cluster.run_for(HOUR);
    cluster.assert_reason("a", Reason::AwaitingPolicy, "1.21.0 waits for approval");
    assert!(notified(&cluster, "1.21.0"));
}

#[test]
fn the_version_that_would_repair_a_node_asks_for_its_approval() {
    let mut cluster = Cluster::new(1, required(json!(["1.21.0"])));
    cluster.run_until_stable();
    cluster.set_not_ready("a");
    cluster.reboot("a");
    cluster.run_for(HOUR);
    cluster.offer(&["1.22.0", "1.21.0"]);
    cluster.assert_reason("a", Reason::Unhealthy, "");
    assert!(notified(&cluster, "1.22.0"));
}

#[test]
fn a_controller_with_no_reading_leaves_a_node_due_its_version() {
    let mut cluster = after_staging("0s");
    cluster.offer(&["1.22.0", "1.21.0"]);
    read(&mut cluster, json!({"finished": {"1.21.0": "2026-05-01T00:00:00Z"}}));
    assert_eq!(cluster.run_until_stable(), "a");
    let due = cluster.status("b").due.clone();

    cluster.state.clusters.clear();
    cluster.wait(Span::seconds(5));
    cluster.assert_reason("b", Reason::AwaitingPolicy, "1.21.0 waits for cluster staging");
    assert_eq!(cluster.status("b").due, due);
}

fn after_staging(soak: &str) -> Cluster {
    let staging = json!({"name": "staging", "secretName": "kubeconfig", "policy": "web"});
    Cluster::new(2, json!({"version": {"afterClusters": [staging], "afterSoak": soak}}))
}

/// Has the controller read what the plan asks for.
fn read(cluster: &mut Cluster, remote: Value) {
    let spec = cluster.plan().clusters.pop().unwrap();
    let value: RemotePolicy = serde_json::from_value(remote).unwrap();
    cluster.state.clusters.insert(spec, Reading { at: cluster.now, value });
}

#[test]
fn a_version_waits_until_the_other_cluster_has_finished_and_soaked_it() {
    let mut cluster = after_staging("1h");
    cluster.assert_reason("a", Reason::AwaitingPolicy, "cluster staging, which has not been read yet");
    read(&mut cluster, json!({"error": "timed out"}));
    cluster.assert_reason("a", Reason::AwaitingPolicy, "cannot be read: timed out");
    read(&mut cluster, json!({"finished": {"1.20.0": "2026-05-01T00:00:00Z"}}));
    cluster.assert_reason("a", Reason::AwaitingPolicy, "policy web in cluster staging has not finished with 1.21.0");

    let finished = json!({"finished": {"1.21.0": cluster.now}});
    read(&mut cluster, finished.clone());
    cluster.assert_reason("a", Reason::AwaitingPolicy, "soaks in cluster staging until Mon 1 Jun 13:00 UTC");
    assert_eq!(cluster.wait(HOUR), "", "the reading is too old");
    read(&mut cluster, finished);
    assert_eq!(cluster.run_until_stable(), "a");
}

#[test]
fn a_halt_in_the_other_cluster_cancels_a_drain_and_silence_only_holds_the_next() {
    let draining = || {
        let mut cluster = after_staging("0s");
        read(&mut cluster, json!({"finished": {"1.21.0": "2026-05-01T00:00:00Z"}}));
        assert_eq!(cluster.run_until_stable(), "a");
        cluster
    };
    let mut cluster = draining();
    read(&mut cluster, json!({"halted": ["1.21.0"]}));
    assert_eq!(cluster.run_until_stable(), "");
    cluster.assert_reason("a", Reason::Halted, "1.21.0 is halted in cluster staging");

    let mut cluster = draining();
    assert_eq!(cluster.wait(Span::minutes(1)), "a");
    assert_eq!(cluster.reboot("a"), "");
}

#[test]
fn a_policy_tells_other_clusters_what_it_has_finished_and_what_is_halted() {
    let mut cluster = Cluster::new(1, json!({}));
    let told = |cluster: &Cluster| RemotePolicy::from_conditions(&cluster.policy_status("all").conditions);
    cluster.run_until_stable();
    assert_eq!(Vec::from_iter(told(&cluster).finished.into_keys()), [v("1.20.0")]);

    cluster.wait(Span::minutes(1));
    cluster.reboot("a");
    let finished_at = cluster.now;
    cluster.offer(&["1.22.0", "1.21.0", "1.20.0"]);
    cluster.wait(HOUR);
    cluster.reboot("a");
    assert_eq!(told(&cluster).finished[&v("1.21.0")], finished_at, "a version that the nodes have passed");

    cluster.roll_back(json!({"1.22.0": {"policies": ["all"]}}));
    cluster.run_until_stable();
    assert_eq!(Vec::from_iter(told(&cluster).halted), [v("1.22.0")]);
    assert!(!told(&cluster).finished.contains_key(&v("1.22.0")));
}
