//! Tests of the order and the waits that `availability.capacity` causes.

use models::shadow::Reason;
use serde_json::{Value, json};

use crate::fixture::{Cluster, PodState};

/// Only the pod on `a` fits nowhere else.
fn with_a_large_pod(capacity: &str) -> Cluster {
    let mut cluster = Cluster::new(3, json!({"availability": {"capacity": capacity}}));
    cluster.cpus(&[8, 8, 8]);
    cluster.sized_pod("db1", "a", "7", json!({}));
    cluster.sized_pod("daemon2", "b", "2", json!({}));
    cluster.sized_pod("daemon3", "c", "2", json!({}));
    cluster
}

/// The pod of any one node fits elsewhere, and those of two do not, except that `c` has none.
fn with_room_for_one(availability: Value) -> Cluster {
    let rollout = json!({"maxUnavailable": 2, "canary": {"nodes": 0}});
    let mut cluster = Cluster::new(3, json!({"availability": availability, "rollout": rollout}));
    cluster.state.fleet.surge_enabled = true;
    cluster.cpus(&[8, 8, 4]);
    cluster.sized_pod("api1", "a", "4", json!({}));
    cluster.sized_pod("api2", "b", "4", json!({}));
    cluster
}

fn without_daemons(cluster: &mut Cluster) {
    for (pod, node) in [("daemon2", "b"), ("daemon3", "c")] {
        cluster.pod(pod, node, PodState::Gone);
    }
}

#[test]
fn by_default_a_node_whose_pods_fit_nowhere_goes_last() {
    let mut cluster = with_a_large_pod("Prefer");
    assert_eq!(cluster.run_until_stable(), "b");
    cluster.hold("b");
    cluster.hold("c");
    assert_eq!(cluster.run_until_stable(), "a");
}

#[test]
fn a_node_that_lacks_room_does_not_win_by_having_its_image_first() {
    let mut cluster = with_a_large_pod("Prefer");
    cluster.report("a").downloaded = cluster.report("a").chosen.clone();
    let mut plan = cluster.plan();
    // The orders are stored, and no download ends.
    for write in plan.writes.drain(..) {
        if let crate::Write::Spec(node, spec) = write {
            cluster.shadow(&node).spec = *spec;
        }
    }
    cluster.apply(cluster.plan());
    assert!(cluster.ledger().slots.is_empty());
    assert_eq!(cluster.status("a").message.as_deref(), Some("waiting behind nodes whose pods fit elsewhere"));
}

#[test]
fn a_node_waits_for_required_room_and_downloads_nothing_meanwhile() {
    let mut cluster = with_a_large_pod("Require");
    cluster.hold("b");
    cluster.hold("c");
    cluster.assert_reason("a", Reason::Blocked, "1 pod, 7 CPU, fits nowhere else: shop/db1");
    assert_eq!(cluster.ordered_version("a"), None);
    without_daemons(&mut cluster);
    assert_eq!(cluster.run_until_stable(), "a");
}

#[test]
fn nodes_go_together_only_if_their_pods_fit_together_unless_room_is_merely_preferred() {
    let mut cluster = with_room_for_one(json!({}));
    assert_eq!(cluster.run_until_stable(), "ac");

    for (availability, admitted) in
        [(json!({}), "ab"), (json!({"capacity": "Require"}), "a"), (json!({"surge": {"matchLabels": {"a": "b"}}}), "a")]
    {
        let mut cluster = with_room_for_one(availability.clone());
        cluster.hold("c");
        assert_eq!(cluster.run_until_stable(), admitted, "{availability}");
    }
}

#[test]
fn the_room_of_an_evicted_pod_stays_taken_until_its_replacement_has_a_node() {
    let mut cluster = with_room_for_one(json!({"capacity": "Require"}));
    cluster.hold("c");
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.pod("api1", "a", PodState::Gone);
    cluster.sized_pod("api3", "", "4", json!({}));
    cluster.assert_reason("b", Reason::Queued, "waiting for other nodes to come back");
}

#[test]
fn the_room_of_a_node_that_has_just_come_back_goes_to_the_pods_that_waited_for_it() {
    let mut cluster = with_room_for_one(json!({"capacity": "Require"}));
    cluster.hold("b");
    cluster.hold("c");
    cluster.sized_pod("daemon3", "c", "4", json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.pod("api1", "a", PodState::Gone);
    cluster.cpus(&[4, 4, 4]);
    cluster.sized_pod("api3", "", "4", json!({}));
    cluster.hold("a");
    cluster.run_until_stable();
    cluster.node("b").hold = None;
    cluster.assert_reason("b", Reason::Updating, "waiting for room");
}

#[test]
fn a_pod_that_waits_for_its_own_node_holds_up_no_other() {
    let mut cluster = with_room_for_one(json!({"capacity": "Require"}));
    cluster.hold("b");
    cluster.hold("c");
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.pod("api1", "a", PodState::Gone);
    cluster.sized_pod("api3", "", "4", json!({"nodeSelector": {"disk": "only-on-a"}}));
    cluster.node("b").hold = None;
    assert_eq!(cluster.run_until_stable(), "ab");
    assert!(cluster.shadow("b").spec.admission.as_ref().unwrap().draining_since.is_some());
}

#[test]
fn a_policy_waits_while_the_chart_withholds_a_right_that_it_needs() {
    let mut cluster = Cluster::new(1, json!({"availability": {"surge": {}}}));
    cluster.assert_reason("a", Reason::GateClosed, "surge.enabled is off");
    cluster.policy("all", json!({"availability": {"capacity": "Provision"}}));
    cluster.state.fleet.hooks_enabled = false;
    cluster.assert_reason("a", Reason::GateClosed, "hooks.enabled is off");
}
