//! Rollbacks that a person asks for.

use std::collections::BTreeMap;

use models::shadow::Reason;
use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, DAY, HEALTH_TIMEOUT, after_the_canary},
    forecast::outlook,
};

/// Three nodes that have all gone from 1.20.0 to 1.21.0, and whose policy then becomes `policy`.
fn updated(policy: Value) -> Cluster {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.run_until_stable();
    for node in ["a", "b", "c"] {
        cluster.reboot(node);
    }
    cluster.policy("all", policy);
    cluster.wait(DAY);
    cluster
}

fn versions(cluster: &mut Cluster) -> [String; 3] {
    ["a", "b", "c"].map(|node| cluster.status(node).current_version.clone())
}

#[test]
fn a_policy_rolls_back_through_a_freeze_under_its_limit_and_stays_back_until_a_retry() {
    let mut cluster = updated(json!({"schedule": {"freezes": [{"from": "2026-06-02", "until": "2026-06-03"}]}}));
    cluster.roll_back(json!({"1.21.0": {"policies": ["all"]}}));
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "b");
    assert_eq!(cluster.reboot("b"), "c");
    assert_eq!(cluster.reboot("c"), "");
    assert_eq!(versions(&mut cluster), ["1.20.0"; 3]);

    assert_eq!(cluster.run_for(DAY.times(30)), "");
    cluster.assert_reason("a", Reason::Halted, "1.21.0 is halted because somebody has asked to roll back from it");

    cluster.retry("1.21.0");
    assert_eq!(cluster.run_until_stable(), "a");
    assert!(!cluster.has_finished("1.21.0"), "a policy that waits for this one must wait again");
    assert_eq!(cluster.reboot("a"), "b", "the old request does not roll the canary back");
}

#[test]
fn only_the_named_node_rolls_back() {
    let mut cluster = updated(json!({}));
    cluster.roll_back(json!({"1.21.0": {"nodes": ["b", "gone"]}}));
    assert_eq!(cluster.run_until_stable(), "b");
    assert_eq!(cluster.reboot("b"), "");
    assert_eq!(versions(&mut cluster), ["1.21.0", "1.20.0", "1.21.0"]);
    assert!(cluster.is_halted());
}

#[test]
fn in_mid_rollout_the_drain_is_cancelled_and_nodes_on_the_old_version_stay() {
    let mut cluster = after_the_canary(json!({}), |_| ());
    cluster.roll_back(json!({"1.21.0": {"policies": ["all"]}}));
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "");
    assert_eq!(versions(&mut cluster), ["1.20.0"; 3]);
}

#[test]
fn a_second_request_does_not_return_to_the_halted_version() {
    let mut cluster = updated(json!({}));
    cluster.roll_back(json!({"1.21.0": {"nodes": ["a"]}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.roll_back(json!({"1.20.0": {"nodes": ["a"]}}));
    assert_eq!(cluster.run_until_stable(), "");
}

#[test]
fn a_request_that_cannot_be_read_or_names_an_unknown_version_is_dropped() {
    for request in [json!({"1.21.0": {"policy": "all"}}), json!({"9.9.9": {"policies": ["all"]}})] {
        let mut cluster = updated(json!({}));
        cluster.roll_back(request);
        assert_eq!(cluster.run_until_stable(), "");
        assert_eq!(cluster.state.ledger.rollback, None);
        assert!(cluster.ledger().releases.values().all(|release| release.halt.is_none()));
    }
}

#[test]
fn a_rollback_never_returns_to_the_release_that_a_downgrade_has_left() {
    let mut cluster = updated(json!({"version": {"allow": "1.20.0"}}));
    for node in ["a", "b", "c"] {
        cluster.reboot(node);
    }
    cluster.roll_back(json!({"1.20.0": {"policies": ["all"]}}));
    assert_eq!(cluster.run_until_stable(), "");
    cluster.assert_reason("a", Reason::Halted, "is to roll back, but cannot: 1.21.0, which it ran before, is newer");
}

#[test]
fn a_node_that_joins_a_policy_after_its_rollback_is_left_alone() {
    let mut cluster = updated(json!({}));
    let web = |nodes: &[&str]| {
        let by_name = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": nodes}]});
        json!({"priority": 1, "nodeSelector": by_name})
    };
    for node in ["a", "b"] {
        cluster.node(node).labels = (&BTreeMap::from([("name".to_owned(), node.to_owned())])).into();
    }
    cluster.policy("web", web(&["a"]));
    cluster.roll_back(json!({"1.21.0": {"policies": ["web"]}}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.reboot("a");

    cluster.policy("web", web(&["a", "b"]));
    assert_eq!(cluster.run_until_stable(), "");
    assert!(cluster.is_halted());
}

#[test]
fn a_node_that_has_committed_finishes_its_update_and_then_rolls_back() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.run_until_stable();
    cluster.finish_reboot("a");
    cluster.roll_back(json!({"1.21.0": {"policies": ["all"]}}));
    assert_eq!(cluster.ordered_version("a").unwrap(), "1.20.0");
}

#[test]
fn a_rollback_outlasts_its_policy_being_deleted_and_applied_again() {
    let mut cluster = updated(json!({"paused": true}));
    cluster.roll_back(json!({"1.21.0": {"policies": ["all"]}}));
    cluster.run_until_stable();
    cluster.state.policies.clear();
    cluster.run_until_stable();
    cluster.policy("all", json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
}

#[test]
fn a_halt_that_is_followed_by_a_rollback_names_both() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.run_until_stable();
    cluster.set_not_ready("a");
    cluster.reboot("a");
    cluster.wait(HEALTH_TIMEOUT);
    cluster.roll_back(json!({"1.21.0": {"nodes": ["a"]}}));
    let message = "after a failure on a: the Node is not Ready; and because somebody has asked to roll back from it";
    cluster.assert_reason("b", Reason::Halted, message);
}

#[test]
fn a_node_that_has_committed_to_a_downgrade_has_no_way_back() {
    let mut cluster = updated(json!({"version": {"allow": "1.20.0"}}));
    cluster.finish_reboot("a");
    let way_back = &outlook(&cluster.state, cluster.now)["a"].way_back;
    assert!(way_back.as_ref().is_err_and(|why| why.contains("is newer")), "{way_back:?}");
}
