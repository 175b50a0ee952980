//! Tests of how many failures halt a release, and of what a retry does to the halt and to the finish of a rollout.

use models::{
    shadow::{Cause, Reason},
    time::Span,
};
use serde_json::json;

use crate::fixture::{Cluster, HEALTH_TIMEOUT, HOUR, PodState, after_the_canary, move_to_canary, v};

#[test]
fn failures_are_tolerated_up_to_the_policys_number_even_if_their_nodes_are_replaced() {
    let mut cluster = Cluster::new(5, json!({"failure": {"maxFailedNodes": 2}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    for (node, halted) in [("b", false), ("c", true)] {
        cluster.set_not_ready(node);
        cluster.reboot(node);
        cluster.wait(HEALTH_TIMEOUT);
        cluster.assert_reason(node, Reason::Unhealthy, "the Node is not Ready");
        cluster.state.nodes.remove(node);
        assert_eq!(cluster.is_halted(), halted);
    }
}

#[test]
fn a_failed_canary_halts_whatever_is_tolerated_and_a_retry_overrules_the_failure() {
    let policy = json!({"failure": {"maxFailedNodes": "100%"}});
    let mut cluster = after_the_canary(policy, |cluster| cluster.pod("web1", "b", PodState::Ready));
    move_to_canary(&mut cluster, PodState::Crashing);
    cluster.wait(HEALTH_TIMEOUT);
    assert!(cluster.is_halted());
    cluster.retry("1.21.0");
    assert_eq!(cluster.run_until_stable(), "c");
    cluster.assert_reason("d", Reason::Queued, "canary");
}

/// Returns a cluster of two updated nodes, whose release a workload has halted and a person has then retried.
fn retried_after_its_finish() -> Cluster {
    let mut cluster = Cluster::new(2, json!({"rollout": {"maxUnavailable": 2}}));
    cluster.pod("web1", "b", PodState::Ready);
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.pod("web1", "b", PodState::Gone);
    cluster.reboot("b");
    cluster.pod("web2", "a", PodState::Crashing);
    cluster.wait(Span::minutes(2));
    assert!(cluster.is_halted());
    assert!(cluster.has_finished("1.21.0"));
    cluster.retry("1.21.0");
    cluster.wait(HOUR);
    cluster
}

#[test]
fn nodes_that_join_after_the_retry_of_a_finished_rollout_get_a_canary_and_then_follow() {
    let mut cluster = retried_after_its_finish();
    cluster.pod("web2", "a", PodState::Gone);
    cluster.join("c", json!({}));
    cluster.join("d", json!({}));
    assert_eq!(cluster.run_until_stable(), "c");
    assert_eq!(cluster.reboot("c"), "d");
}

#[test]
fn a_retry_that_leaves_no_node_to_be_the_canary_finishes_the_rollout() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.pod("web1", "a", PodState::Ready);
    cluster.run_until_stable();
    cluster.pod("web1", "a", PodState::Crashing);
    cluster.reboot("a");
    cluster.wait(Span::minutes(2));
    assert!(cluster.is_halted());
    assert!(!cluster.has_finished("1.21.0"));
    cluster.retry("1.21.0");
    assert!(cluster.has_finished("1.21.0"));
}

#[test]
fn a_retry_of_a_version_that_is_not_halted_changes_nothing() {
    let mut cluster = Cluster::new(3, json!({"failure": {"maxFailedNodes": 2}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.report_failure("b", Cause::FellBack, "fell back");
    cluster.run_until_stable();
    let before = cluster.ledger().clone();
    assert_eq!(before.releases[&v("1.21.0")].failures.len(), 1);
    cluster.retry("1.21.0");
    cluster.run_until_stable();
    assert_eq!(cluster.ledger(), &before);
}
