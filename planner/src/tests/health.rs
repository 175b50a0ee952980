//! Whose fault.

use super::*;

#[test]
fn a_pod_that_was_well_and_does_not_start_stops_admissions_and_then_halts() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", "ready"));
    assert_eq!(move_to_canary(&mut cluster, "starting"), "b");
    cluster.says("b", Reason::Updating, "pod shop/web100 is not Ready on a");
    assert!(!cluster.is_halted());
    assert_eq!(cluster.wait(TIMEOUT), "");
    cluster.says("c", Reason::Halted, "pod shop/web100 is not Ready on a");

    cluster.pod("web100", "a", "ready");
    assert_eq!(cluster.pass_time(Span::minutes(14)), "");
    assert_eq!(cluster.pass_time(Span::minutes(1)), "c", "15 minutes of health withdraw the failure");
}

#[test]
fn a_crash_loop_halts_after_two_minutes_counted_from_its_first_crash() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", "ready"));
    move_to_canary(&mut cluster, "starting");
    cluster.wait(Span::minutes(3));
    cluster.pod("web100", "a", "crashing");
    assert_eq!(cluster.settle(), "");
    assert!(!cluster.is_halted());

    // Being Ready for a moment between two crashes opens no door.
    cluster.wait(Span::minutes(1));
    cluster.pod("web100", "a", "restarted");
    assert_eq!(cluster.settle(), "");
    cluster.pod("web100", "a", "crashing");
    assert_eq!(cluster.wait(Span::minutes(1)), "");
    assert!(cluster.is_halted());
}

#[test]
fn what_was_broken_before_is_not_the_releases_fault() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", "crashing");
        cluster.pod("web2", "c", "ready");
    });
    assert_eq!(move_to_canary(&mut cluster, "crashing"), "c");
    cluster.wait(TIMEOUT);
    assert!(!cluster.is_halted());
}

#[test]
fn one_crash_among_many_replicas_does_not_excuse_them_all() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", "ready");
        (2..20).for_each(|n| cluster.pod(&format!("web{n}"), "d", if n == 2 { "crashing" } else { "ready" }));
    });
    move_to_canary(&mut cluster, "crashing");
    cluster.wait(TIMEOUT);
    assert!(cluster.is_halted());
}

#[test]
fn neither_is_a_bad_deployment_nor_a_pod_with_nowhere_to_go() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", "ready"));
    cluster.pod("fresh1", "a", "crashing");
    cluster.pod("web1", "b", "gone");
    cluster.pod("web2", "", "unschedulable");
    assert_eq!(cluster.reboot("b"), "b", "the next drain would take more of its pods");
    assert_eq!(cluster.wait(Span::minutes(9)), "b");
    assert_eq!(cluster.wait(Span::minutes(1)), "c");
    cluster.wait(TIMEOUT);
    assert!(!cluster.is_halted());
}

#[test]
fn a_workload_that_was_scaled_down_is_not_waited_for() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", "ready"));
    cluster.pod("web1", "b", "gone");
    assert_eq!(cluster.reboot("b"), "c");
}

#[test]
fn a_daemon_must_be_seen_to_start_again_and_one_that_is_rejected_is_missed() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("daemon1", "a", "ready");
    cluster.pod("daemon2", "b", "ready");
    cluster.settle();
    assert_eq!(cluster.reboot("a"), "a", "its status is that from before the reboot");
    cluster.pod("daemon1", "a", "gone");
    cluster.says("a", Reason::Updating, "shop/DaemonSet/daemon has no pod on the node");
    cluster.pod("daemon3", "a", "ready");
    assert_eq!(cluster.settle(), "b");
}

#[test]
fn failures_are_tolerated_up_to_the_policys_number_even_if_their_nodes_are_replaced() {
    let mut cluster = Cluster::new(5, json!({"failure": {"maxFailedNodes": 2}}));
    cluster.settle();
    cluster.reboot("a");
    for (node, halted) in [("b", false), ("c", true)] {
        cluster.world.nodes.get_mut(node).unwrap().ready_since = None;
        cluster.reboot(node);
        cluster.wait(TIMEOUT);
        cluster.says(node, Reason::Unhealthy, "the Node is not Ready");
        cluster.world.nodes.remove(node);
        assert_eq!(cluster.is_halted(), halted);
    }
}

#[test]
fn a_failed_canary_halts_whatever_is_tolerated_and_a_retry_overrules_the_failure() {
    let mut cluster =
        after_the_canary(json!({"failure": {"maxFailedNodes": "100%"}}), |cluster| cluster.pod("web1", "b", "ready"));
    move_to_canary(&mut cluster, "crashing");
    cluster.wait(TIMEOUT);
    assert!(cluster.is_halted());
    cluster.world.ledger.retry = Some("1.21.0".into());
    assert_eq!(cluster.settle(), "c");
    cluster.says("d", Reason::Queued, "canary");
}

#[test]
fn a_host_that_goes_back_to_the_old_version_during_its_soak_counts_against_the_release() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "1h"}}));
    cluster.settle();
    cluster.reboot("a");
    cluster.status("a").current_version = "1.20.0".into();
    assert!(cluster.is_halted());
}
