//! Which failures roll a node back.

use models::shadow::{Cause, Step};

use super::*;

fn rolling_back() -> Value {
    json!({"failure": {"action": "Rollback"}})
}

/// `a` and `b` are updated, and a hold keeps `c` on the old version, where `web1` is Ready.
fn two_updated_and_one_held() -> Cluster {
    let mut cluster = Cluster::new(3, rolling_back());
    cluster.node("c").hold = Some(String::new());
    cluster.pod("web1", "c", "ready");
    cluster.settle();
    cluster.reboot("a");
    assert_eq!(cluster.reboot("b"), "");
    cluster
}

#[test]
fn trouble_long_after_the_update_may_halt_and_reboots_nothing() {
    let mut cluster = two_updated_and_one_held();
    cluster.pod("web2", "a", "ready");
    cluster.pass_time(DAY);
    cluster.pod("web2", "a", "gone");
    cluster.pod("web3", "a", "crashing");
    assert_eq!(cluster.pass_time(DAY), "");
    assert!(cluster.is_halted());
    assert_eq!((cluster.status("a").history.len(), &cluster.status("a").history[0].failure), (1, &None));
}

#[test]
fn the_first_pods_on_a_node_roll_it_back_however_late_they_come() {
    let mut cluster = two_updated_and_one_held();
    cluster.pass_time(DAY);
    cluster.pod("web2", "a", "starting");
    cluster.wait(TIMEOUT);
    assert_eq!(cluster.target("a").unwrap(), "1.20.0");
}

#[test]
fn the_window_opens_though_no_status_was_written_while_the_node_returned() {
    let mut cluster = Cluster::new(2, rolling_back());
    cluster.node("b").hold = Some(String::new());
    cluster.pod("web1", "b", "ready");
    cluster.settle();
    forecast::arrive(&mut cluster.world, "a", cluster.now);
    for _ in 0..20 {
        let writes = plan(&cluster.world, cluster.now).writes.into_iter();
        for write in writes.filter(|write| !matches!(write, crate::Write::Status(..))) {
            forecast::apply(&mut cluster.world, write);
        }
    }
    assert_eq!(cluster.settle(), "");
    cluster.pod("web2", "a", "starting");
    cluster.wait(TIMEOUT);
    assert_eq!(cluster.target("a").unwrap(), "1.20.0");
}

#[test]
fn pods_are_kept_off_a_node_that_is_to_roll_back_and_its_history_tells_why() {
    let mut cluster = two_updated_and_one_held();
    cluster.pod("web2", "a", "crashing");
    cluster.pod("web3", "b", "crashing");
    assert_eq!(cluster.wait(Span::minutes(2)), "a");
    assert!(cluster.has("b", Mark::Steering));
    for (node, pod) in [("a", "web2"), ("b", "web3")] {
        cluster.pod(pod, node, "gone");
        cluster.reboot(node);
        let causes = cluster.status(node).history.iter().map(|past| past.failure.as_ref().map(|failure| failure.cause));
        assert_eq!(Vec::from_iter(causes), [Some(Cause::WorkloadsFailed), None]);
    }
    assert!(cluster.is_halted() && !cluster.has("b", Mark::Steering));
}

#[test]
fn an_unhealthy_node_rolls_back_after_a_retry_and_its_version_goes_nowhere_meanwhile() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.join("b", json!({"pool": "other"}));
    let other = |paused| json!({"priority": 1, "paused": paused, "nodeSelector": {"matchLabels": {"pool": "other"}}});
    cluster.policy("other", other(true));
    cluster.settle();
    cluster.node("a").ready_since = None;
    cluster.reboot("a");
    cluster.wait(TIMEOUT);
    cluster.world.ledger.retry = Some("1.21.0".into());
    assert!(!cluster.is_halted());

    cluster.policy("all", rolling_back());
    cluster.policy("other", other(false));
    cluster.says("b", Reason::Halted, "goes to no other node until a has rolled back");
    cluster.world.policies.remove("all");
    cluster.says("b", Reason::Halted, "goes to no other node until a has rolled back");
    cluster.policy("all", rolling_back());
    cluster.report("a").progress.as_mut().unwrap().step = Step::Undone;
    assert_eq!((cluster.target("a").unwrap(), cluster.settle()), ("1.20.0".into(), "a".into()));
}

#[test]
fn a_tolerated_failure_rolls_its_node_back_once_and_the_rollout_finishes_without_it() {
    let mut cluster = Cluster::new(3, json!({"failure": {"action": "Rollback", "maxFailedNodes": 2}}));
    cluster.settle();
    cluster.reboot("a");
    cluster.node("b").ready_since = None;
    cluster.reboot("b");
    cluster.wait(TIMEOUT);
    cluster.report("b").progress.as_mut().unwrap().step = Step::Undone;
    assert_eq!(cluster.target("b").unwrap(), "1.20.0");
    cluster.node("b").ready_since = Some(cluster.now);
    assert_eq!(cluster.reboot("b"), "c");
    cluster.offer(&["1.21.0", "1.20.0"]);
    assert_eq!(cluster.reboot("c"), "");
    assert_eq!(cluster.pass_time(DAY.times(3)), "");
    cluster.says("b", Reason::Halted, "has failed on this node");
    assert!(cluster.has_finished("1.21.0") && !cluster.is_halted());
}

#[test]
fn an_outage_during_a_rollback_is_not_held_against_the_old_version() {
    let mut cluster = two_updated_and_one_held();
    for (pod, node) in [("daemon1", "a"), ("daemon2", "b"), ("daemon3", "c")] {
        cluster.pod(pod, node, "ready");
    }
    cluster.pod("web2", "a", "starting");
    assert_eq!(cluster.wait(TIMEOUT), "a");
    forecast::arrive(&mut cluster.world, "a", cluster.now);
    for (pod, node) in [("daemon1", "a"), ("daemon2", "b"), ("daemon3", "c")] {
        cluster.pod(pod, node, "crashing");
    }
    cluster.pod("web2", "a", "gone");
    assert_eq!(cluster.pass_time(DAY), "");
    assert_eq!(cluster.world.ledger.ledger.halt(&v("1.20.0")), None);
}
