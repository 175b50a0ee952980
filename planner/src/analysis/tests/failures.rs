//! Tests of which unhealthy pods count against a release, and how soon.

use models::{
    shadow::Reason,
    time::{self, Span},
};
use serde_json::json;

use crate::fixture::{Cluster, DAY, HEALTH_TIMEOUT, PodState, after_the_canary, move_to_canary, v};

#[test]
fn a_pod_that_was_healthy_and_does_not_start_stops_admissions_and_then_halts() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", PodState::Ready));
    assert_eq!(move_to_canary(&mut cluster, PodState::Starting), "b");
    cluster.assert_reason("b", Reason::Updating, "waiting for pod shop/web100 to start on a");
    assert!(!cluster.is_halted());
    assert_eq!(cluster.wait(HEALTH_TIMEOUT), "");
    cluster.assert_reason("c", Reason::Halted, "pod shop/web100 is not Ready on a");

    cluster.pod("web100", "a", PodState::Ready);
    assert_eq!(cluster.run_for(Span::minutes(14)), "");
    assert_eq!(cluster.run_for(Span::minutes(1)), "c", "15 minutes of health withdraw the failure");
}

#[test]
fn a_lone_pod_that_began_during_the_rollout_counts_when_its_node_takes_a_slot_that_was_just_freed() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("db1", "e", PodState::Ready));
    cluster.pod("web1", "c", PodState::Ready);
    assert_eq!(cluster.reboot("b"), "c");

    cluster.pod("web1", "c", PodState::Gone);
    cluster.pod("web100", "a", PodState::Starting);
    cluster.reboot("c");
    cluster.wait(HEALTH_TIMEOUT);
    cluster.assert_reason("d", Reason::Halted, "pod shop/web100 is not Ready on a");
}

#[test]
fn a_crash_loop_halts_after_two_minutes_counted_from_its_first_crash() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", PodState::Ready));
    move_to_canary(&mut cluster, PodState::Starting);
    cluster.wait(Span::minutes(3));
    cluster.pod("web100", "a", PodState::Crashing);
    assert_eq!(cluster.run_until_stable(), "");
    assert!(!cluster.is_halted());

    // A pod that is Ready for a moment between two crashes lets no node be admitted.
    cluster.wait(Span::minutes(1));
    cluster.pod("web100", "a", PodState::RestartedAfterError);
    assert_eq!(cluster.run_until_stable(), "");
    cluster.pod("web100", "a", PodState::Crashing);
    assert_eq!(cluster.wait(Span::minutes(1)), "");
    assert!(cluster.is_halted());
}

#[test]
fn one_restart_is_ignored_two_are_inconclusive_even_after_a_relist_and_a_third_halts() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", PodState::Ready));
    move_to_canary(&mut cluster, PodState::Ready);
    cluster.wait(Span::minutes(1));
    cluster.pod("web100", "a", PodState::RestartedAfterError);
    assert_eq!(cluster.reboot("c"), "d");

    cluster.wait(Span::minutes(1));
    cluster.forget_pods();
    cluster.pod("web100", "a", PodState::Flapping);
    assert_eq!(cluster.reboot("d"), "");
    cluster.wait(Span::minutes(3));
    assert!(!cluster.is_halted());
    cluster.pod("web100", "a", PodState::Flapping);
    assert!(cluster.is_halted());
}

#[test]
fn a_stray_restart_after_the_reboot_does_not_backdate_a_later_crash_loop() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", PodState::Ready));
    move_to_canary(&mut cluster, PodState::Ready);
    // A new controller sees two restarts. The first of them came before the node's return.
    cluster.wait(Span::seconds(20));
    cluster.forget_pods();
    cluster.pod("web100", "a", PodState::Flapping);

    cluster.wait(Span::minutes(7));
    for _ in 0..2 {
        cluster.pod("web100", "a", PodState::Flapping);
        assert!(!cluster.is_halted());
        cluster.wait(Span::minutes(1));
    }
    cluster.pod("web100", "a", PodState::Flapping);
    assert!(cluster.is_halted());
}

#[test]
fn a_pods_clock_starts_when_it_is_scheduled() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "e", PodState::Ready));
    let long_ago = time::show(cluster.now - DAY.duration());
    cluster.edited_pod("web2", "a", PodState::Starting, |pod| {
        pod["metadata"]["creationTimestamp"] = json!(long_ago);
        pod["status"]["conditions"][0] = json!({"type": "Initialized", "status": "True"});
    });
    cluster.wait(Span::minutes(9));
    assert!(!cluster.is_halted());
    cluster.wait(Span::minutes(1));
    assert!(cluster.is_halted());
}

#[test]
fn a_pre_existing_failure_does_not_count_against_the_release() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", PodState::Crashing);
        cluster.pod("web2", "c", PodState::Ready);
    });
    assert_eq!(move_to_canary(&mut cluster, PodState::Crashing), "c");
    cluster.wait(HEALTH_TIMEOUT);
    assert!(!cluster.is_halted());
}

#[test]
fn one_crash_among_many_replicas_is_no_pre_existing_failure_of_them_all() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", PodState::Ready);
        cluster.pod("web2", "d", PodState::Crashing);
        for number in 3..20 {
            cluster.pod(&format!("web{number}"), "d", PodState::Ready);
        }
    });
    move_to_canary(&mut cluster, PodState::Crashing);
    cluster.wait(HEALTH_TIMEOUT);
    assert!(cluster.is_halted());
}

#[test]
fn a_bad_deployment_and_an_unschedulable_pod_do_not_count_against_the_release() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", PodState::Ready));
    cluster.pod("fresh1", "a", PodState::Crashing);
    cluster.pod("web1", "b", PodState::Gone);
    cluster.pod("web2", "", PodState::Unschedulable);
    assert_eq!(cluster.reboot("b"), "b", "the next drain would take more of its pods");
    assert_eq!(cluster.wait(Span::minutes(9)), "b");
    assert_eq!(cluster.wait(Span::minutes(1)), "c");
    cluster.wait(HEALTH_TIMEOUT);
    assert!(!cluster.is_halted());
}

#[test]
fn a_node_that_no_policy_governs_is_no_evidence() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "e", PodState::Ready));
    cluster.join("z", json!({}));
    cluster.status("z").current_version = "1.21.0".into();
    cluster.node("z").managed = false;
    cluster.node("z").version = Some(v("1.21.0"));
    cluster.pod("web2", "z", PodState::Crashing);
    cluster.wait(HEALTH_TIMEOUT);
    assert!(!cluster.is_halted());
}

#[test]
fn a_host_that_goes_back_to_the_old_version_during_its_soak_counts_against_the_release() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "1h"}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.status("a").current_version = "1.20.0".into();
    assert!(cluster.is_halted());
}
