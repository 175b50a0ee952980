//! Tests of outages. A workload that is broken on the old version too says nothing about the release.

use models::time::Span;
use serde_json::json;

use crate::fixture::{Cluster, DAY, HEALTH_TIMEOUT, PodState, after_the_canary, move_to_canary};

/// Returns a cluster in which `web100` on the canary and `web2` on an old node are Ready, and all old nodes are held.
fn with_a_pod_on_each_version() -> Cluster {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", PodState::Ready);
        cluster.pod("web2", "e", PodState::Ready);
    });
    cluster.hold("c");
    cluster.hold("d");
    cluster.hold("e");
    move_to_canary(&mut cluster, PodState::Ready);
    cluster
}

#[test]
fn an_outage_on_every_version_is_no_failure_and_hides_none_once_it_is_over() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", PodState::Ready);
        cluster.pod("web2", "e", PodState::Ready);
    });
    move_to_canary(&mut cluster, PodState::Ready);
    cluster.pause_fleet();
    cluster.pod("web100", "a", PodState::Crashing);
    cluster.pod("web2", "e", PodState::Crashing);
    cluster.run_for(DAY);
    cluster.pod("web2", "e", PodState::Ready);
    cluster.run_for(Span::minutes(14));
    assert!(!cluster.is_halted(), "the pod on the new version may still be in its back-off");
    cluster.run_for(Span::minutes(2));
    assert!(cluster.is_halted());
}

#[test]
fn a_later_crash_on_an_old_node_does_not_end_an_inconclusive_analysis() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", PodState::Ready);
        cluster.pod("web2", "e", PodState::Ready);
    });
    move_to_canary(&mut cluster, PodState::Starting);
    cluster.wait(Span::minutes(3));
    cluster.pod("web2", "e", PodState::Crashing);
    assert_eq!(cluster.run_for(HEALTH_TIMEOUT), "");
    assert!(cluster.is_halted());
}

#[test]
fn an_outage_that_is_over_covers_no_pod_that_a_later_drain_moves() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", PodState::Ready);
        for pod in ["web2", "web3", "web4"] {
            cluster.pod(pod, "e", PodState::Ready);
        }
    });
    cluster.run_for(Span::minutes(1));
    cluster.pod("web2", "e", PodState::Crashing);
    cluster.run_until_stable();
    cluster.pod("web2", "e", PodState::Gone);
    assert_eq!(cluster.run_until_stable(), "b");
    assert_eq!(move_to_canary(&mut cluster, PodState::Starting), "b");
    cluster.run_for(HEALTH_TIMEOUT + Span::minutes(5));
    assert!(cluster.is_halted());
}

#[test]
fn a_new_pod_that_is_ready_for_a_moment_does_not_end_an_outage() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "e", PodState::Ready));
    cluster.pause_fleet();
    cluster.pod("web1", "e", PodState::Crashing);
    cluster.run_for(Span::minutes(5));
    cluster.pod("web1", "e", PodState::Gone);
    cluster.pod("web2", "a", PodState::Ready);
    cluster.run_for(Span::seconds(20));
    cluster.pod("web2", "a", PodState::Crashing);
    cluster.run_for(DAY);
    assert!(!cluster.is_halted());
}

#[test]
fn crash_loops_that_a_new_controller_finds_on_every_version_are_an_outage() {
    let mut cluster = with_a_pod_on_each_version();
    cluster.wait(Span::minutes(30));
    cluster.forget_pods();
    let crash_again = |cluster: &mut Cluster, name, node| {
        cluster.edited_pod(name, node, PodState::Flapping, |pod| {
            pod["status"]["containerStatuses"][0]["restartCount"] = json!(9);
        });
    };
    for _ in 0..4 {
        crash_again(&mut cluster, "web100", "a");
        cluster.now = cluster.now + Span::minutes(3);
        crash_again(&mut cluster, "web2", "e");
        assert!(!cluster.is_halted());
    }
}

#[test]
fn a_pod_that_has_long_been_ready_does_not_fail_when_the_grace_of_its_outage_ends() {
    let mut cluster = with_a_pod_on_each_version();
    cluster.wait(Span::minutes(2));
    cluster.pod("web100", "a", PodState::Flapping);
    cluster.edited_pod("web2", "e", PodState::Starting, |pod| {
        pod["status"]["containerStatuses"][0]["state"] = json!({"waiting": {"reason": "ErrImagePull"}});
    });
    cluster.run_for(Span::minutes(1));
    cluster.pod("web100", "a", PodState::Flapping);
    cluster.run_for(Span::minutes(2));
    cluster.pod("web2", "e", PodState::Ready);
    cluster.run_for(Span::minutes(1));
    cluster.pod("web100", "a", PodState::Flapping);
    cluster.run_for(Span::minutes(14) + Span::seconds(30));
    assert!(!cluster.is_halted());
}

#[test]
fn an_outage_is_known_before_a_rebooted_node_with_a_shorter_timeout_fails_by_it() {
    let mut cluster = Cluster::new(1, json!({"failure": {"healthTimeout": "5m"}}));
    cluster.join("b", json!({"pool": "patient"}));
    let selector = json!({"matchLabels": {"pool": "patient"}});
    let failure = json!({"healthTimeout": "1h"});
    cluster.policy("patient", json!({"priority": 1, "paused": true, "nodeSelector": selector, "failure": failure}));
    cluster.pod("daemon1", "a", PodState::Ready);
    cluster.pod("daemon2", "b", PodState::Ready);
    cluster.run_until_stable();
    cluster.finish_reboot("a");
    cluster.pod("daemon1", "a", PodState::Starting);
    cluster.pod("daemon2", "b", PodState::Starting);
    assert_eq!(cluster.run_for(DAY), "");
    assert!(!cluster.is_halted());
}
