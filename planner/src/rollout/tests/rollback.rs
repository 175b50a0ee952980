//! Tests of which failures roll a node back under `failure.action: Rollback`.

use models::{
    marks::Mark,
    shadow::{Cause, Reason},
    time::Span,
};
use serde_json::{Value, json};

use crate::{
    Write,
    fixture::{Cluster, DAY, HEALTH_TIMEOUT, PodState, v},
};

fn rollback_policy() -> Value {
    json!({"failure": {"action": "Rollback"}})
}

/// Returns a cluster in which `a` and `b` are updated, and a hold keeps `c` on the old version, where `web1` is Ready.
fn two_updated_and_one_held() -> Cluster {
    let mut cluster = Cluster::new(3, rollback_policy());
    cluster.hold("c");
    cluster.pod("web1", "c", PodState::Ready);
    cluster.run_until_stable();
    cluster.reboot("a");
    assert_eq!(cluster.reboot("b"), "");
    cluster
}

#[test]
fn a_failure_long_after_the_update_may_halt_and_reboots_nothing() {
    let mut cluster = two_updated_and_one_held();
    cluster.pod("web2", "a", PodState::Ready);
    cluster.run_for(DAY);
    cluster.pod("web2", "a", PodState::Gone);
    cluster.pod("web3", "a", PodState::Crashing);
    assert_eq!(cluster.run_for(DAY), "");
    assert!(cluster.is_halted());
    let history = &cluster.status("a").history;
    assert_eq!(history.len(), 1);
    assert_eq!(history[0].failure, None);
}

#[test]
fn the_first_pods_on_a_node_roll_it_back_however_late_they_come() {
    let mut cluster = two_updated_and_one_held();
    cluster.run_for(DAY);
    cluster.pod("web2", "a", PodState::Starting);
    cluster.wait(HEALTH_TIMEOUT);
    assert_eq!(cluster.ordered_version("a").unwrap(), "1.20.0");
}

#[test]
fn the_rollback_window_opens_though_no_status_was_written_while_the_node_returned() {
    let mut cluster = Cluster::new(2, rollback_policy());
    cluster.hold("b");
    cluster.pod("web1", "b", PodState::Ready);
    cluster.run_until_stable();
    cluster.finish_reboot("a");
    for _ in 0..20 {
        let mut plan = cluster.plan();
        plan.writes.retain(|write| !matches!(write, Write::Status(..)));
        cluster.apply(plan);
    }
    assert_eq!(cluster.run_until_stable(), "");
    cluster.pod("web2", "a", PodState::Starting);
    cluster.wait(HEALTH_TIMEOUT);
    assert_eq!(cluster.ordered_version("a").unwrap(), "1.20.0");
}

#[test]
fn pods_are_kept_off_a_node_that_is_to_roll_back_and_its_history_tells_why() {
    let mut cluster = two_updated_and_one_held();
    cluster.pod("web2", "a", PodState::Crashing);
    cluster.pod("web3", "b", PodState::Crashing);
    assert_eq!(cluster.wait(Span::minutes(2)), "a");
    assert!(cluster.has_mark("b", Mark::Steering));
    for (node, pod) in [("a", "web2"), ("b", "web3")] {
        cluster.pod(pod, node, PodState::Gone);
        cluster.reboot(node);
        let history = &cluster.status(node).history;
        let causes: Vec<_> = history.iter().map(|past| past.failure.as_ref().map(|failure| failure.cause)).collect();
        assert_eq!(causes, [Some(Cause::WorkloadsFailed), None]);
    }
    assert!(cluster.is_halted());
    assert!(!cluster.has_mark("b", Mark::Steering));
}

#[test]
fn an_unhealthy_node_rolls_back_after_a_retry_and_its_version_goes_nowhere_meanwhile() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.join("b", json!({"pool": "other"}));
    let selector = json!({"matchLabels": {"pool": "other"}});
    let other_policy = |paused: bool| json!({"priority": 1, "paused": paused, "nodeSelector": selector});
    cluster.policy("other", other_policy(true));
    cluster.run_until_stable();
    cluster.set_not_ready("a");
    cluster.reboot("a");
    cluster.wait(HEALTH_TIMEOUT);
    cluster.retry("1.21.0");
    assert!(!cluster.is_halted());

    cluster.policy("all", rollback_policy());
    cluster.policy("other", other_policy(false));
    cluster.assert_reason("b", Reason::Halted, "goes to no other node until a has rolled back");
    cluster.state.policies.remove("all");
    cluster.assert_reason("b", Reason::Halted, "goes to no other node until a has rolled back");
    cluster.policy("all", rollback_policy());
    cluster.report_reverted("a");
    assert_eq!(cluster.ordered_version("a").unwrap(), "1.20.0");
    assert_eq!(cluster.run_until_stable(), "a");
}

#[test]
fn a_tolerated_failure_rolls_its_node_back_once_and_the_rollout_finishes_without_it() {
    let mut cluster = Cluster::new(3, json!({"failure": {"action": "Rollback", "maxFailedNodes": 2}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.set_not_ready("b");
    cluster.reboot("b");
    cluster.wait(HEALTH_TIMEOUT);
    cluster.report_reverted("b");
    assert_eq!(cluster.ordered_version("b").unwrap(), "1.20.0");
    cluster.set_ready("b");
    assert_eq!(cluster.reboot("b"), "c");
    cluster.offer(&["1.21.0", "1.20.0"]);
    assert_eq!(cluster.reboot("c"), "");
    assert_eq!(cluster.run_for(DAY.times(3)), "");
    cluster.assert_reason("b", Reason::Halted, "has failed on this node");
    assert!(cluster.has_finished("1.21.0"));
    assert!(!cluster.is_halted());
}

#[test]
fn an_outage_during_a_rollback_is_not_held_against_the_old_version() {
    let daemons = [("daemon1", "a"), ("daemon2", "b"), ("daemon3", "c")];
    let mut cluster = two_updated_and_one_held();
    for (pod, node) in daemons {
        cluster.pod(pod, node, PodState::Ready);
    }
    cluster.pod("web2", "a", PodState::Starting);
    assert_eq!(cluster.wait(HEALTH_TIMEOUT), "a");
    cluster.finish_reboot("a");
    for (pod, node) in daemons {
        cluster.pod(pod, node, PodState::Crashing);
    }
    cluster.pod("web2", "a", PodState::Gone);
    assert_eq!(cluster.run_for(DAY), "");
    assert_eq!(cluster.ledger().halt(&v("1.20.0")), None);
}

/// Returns a cluster in which a workload has failed on `a`, which is draining in order to roll back. The policy tolerates
/// the failure.
fn rolling_back_with_no_halt() -> Cluster {
    let policy = json!({"failure": {"action": "Rollback", "maxFailedNodes": 2}, "rollout": {"canary": {"nodes": 0}}});
    let mut cluster = Cluster::new(2, policy);
    cluster.hold("b");
    cluster.pod("web1", "b", PodState::Ready);
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.pod("web2", "a", PodState::Starting);
    assert_eq!(cluster.wait(HEALTH_TIMEOUT), "a");
    assert!(!cluster.is_halted());
    cluster
}

#[test]
fn a_node_remembers_the_version_that_it_left_however_many_tries_its_rollback_took() {
    let mut cluster = rolling_back_with_no_halt();
    for _ in 0..5 {
        cluster.report_failure("a", Cause::DrainTimedOut, "a pod did not stop");
        assert_eq!(cluster.run_until_stable(), "");
        assert_eq!(cluster.wait(DAY), "a");
    }
    cluster.pod("web2", "a", PodState::Gone);
    cluster.reboot("a");
    cluster.offer(&["1.21.0", "1.20.0"]);
    cluster.assert_reason("a", Reason::Halted, "has failed on this node");
}

#[test]
fn a_node_gives_up_a_rollback_only_if_the_version_is_withdrawn_and_then_takes_a_newer_one() {
    for (offered, back_off, expected) in
        [(&["1.22.0", "1.21.0", "1.20.0"][..], DAY, "1.20.0"), (&["1.22.0", "1.21.0"], Span::ZERO, "1.22.0")]
    {
        let mut cluster = rolling_back_with_no_halt();
        cluster.offer(offered);
        assert_eq!(cluster.ordered_version("a").unwrap(), "1.20.0", "waves may be hiding the version");
        cluster.report_failure("a", Cause::DownloadFailed, "the host is not offered 1.20.0");
        cluster.run_until_stable();
        cluster.wait(back_off);
        assert_eq!(cluster.ordered_version("a").unwrap(), expected);
    }
}
