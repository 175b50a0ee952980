//! Tests of when a failure is withdrawn. It stands until what failed has been healthy on the release for 15 minutes.

use models::{ledger::Halt, shadow::Reason, time::Span};
use serde_json::json;

use crate::fixture::{Cluster, DAY, HEALTH_TIMEOUT, PodState, after_the_canary, move_to_canary, v};

/// Returns a cluster in which `web100` has failed on the canary `a`, while `web2` is Ready on the old node `e`.
fn halted_by_a_workload() -> Cluster {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", PodState::Ready);
        cluster.pod("web2", "e", PodState::Ready);
    });
    move_to_canary(&mut cluster, PodState::Starting);
    cluster.wait(HEALTH_TIMEOUT);
    assert!(cluster.is_halted());
    cluster
}

/// Checks that crashes have halted the release, lifts the holds of `b` and `c`, and returns the halt.
fn assert_halted_by_crashes(cluster: &mut Cluster) -> Halt {
    let halt = cluster.ledger().halt(&v("1.21.0")).unwrap().clone();
    assert!(halt.message.contains("keeps crashing"), "{}", halt.message);
    assert_eq!(cluster.policy_status("all").reason, Some(Reason::Halted));

    // With the holds gone, only the halt keeps the other nodes from starting.
    cluster.node("b").hold = None;
    cluster.node("c").hold = None;
    cluster.assert_reason("b", Reason::Halted, "1.21.0");
    halt
}

#[test]
fn a_pod_that_breaks_later_on_an_old_node_does_not_withdraw_a_failure() {
    for state in [PodState::RestartedAfterError, PodState::Crashing, PodState::Starting] {
        let mut cluster = halted_by_a_workload();
        cluster.pod("web2", "e", state);
        assert_eq!(cluster.run_for(DAY), "", "{state:?}");
        assert!(cluster.is_halted());
    }
}

#[test]
fn a_halt_outlasts_a_restart_on_an_old_node_and_of_the_controller() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.pod("web1", "c", PodState::Ready);
    cluster.pod("web2", "c", PodState::Ready);
    cluster.hold("b");
    cluster.hold("c");
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("a"), "");
    cluster.pod("web3", "a", PodState::Crashing);
    cluster.pod("web4", "a", PodState::Crashing);
    cluster.wait(Span::minutes(2));
    let halt = assert_halted_by_crashes(&mut cluster);

    cluster.pod("web2", "c", PodState::RestartedAfterError);
    assert_eq!(cluster.wait(Span::seconds(1)), "");
    assert_eq!(cluster.ledger().halt(&v("1.21.0")), Some(&halt));

    // A new controller knows only what is stored, and what it lists.
    cluster.state.released_slots.clear();
    cluster.forget_pods();
    cluster.pod("web1", "c", PodState::Ready);
    cluster.pod("web2", "c", PodState::RestartedAfterError);
    cluster.pod("web3", "a", PodState::Crashing);
    cluster.pod("web4", "a", PodState::Crashing);
    assert_eq!(cluster.wait(Span::seconds(1)), "");
    assert_eq!(cluster.ledger().halt(&v("1.21.0")), Some(&halt));
}

/// Has a pod on `a` crash every 40 seconds for 20 minutes, and be Ready in between. No node may get a slot meanwhile.
fn keep_crashing(cluster: &mut Cluster, pod: &str) {
    for _ in 0..30 {
        assert_eq!(cluster.run_for(Span::seconds(40)), "");
        cluster.pod(pod, "a", PodState::Flapping);
    }
    assert_eq!(cluster.run_until_stable(), "");
}

#[test]
fn pods_that_run_between_their_crashes_bring_one_halt_which_stays() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.pod("web1", "c", PodState::Ready);
    cluster.hold("b");
    cluster.hold("c");
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.pod("web2", "a", PodState::Ready);
    keep_crashing(&mut cluster, "web2");
    let halt = assert_halted_by_crashes(&mut cluster);

    // A replacement is Ready until its first crash.
    cluster.pod("web2", "a", PodState::Gone);
    cluster.pod("web3", "a", PodState::Ready);
    keep_crashing(&mut cluster, "web3");
    assert_eq!(cluster.ledger().halt(&v("1.21.0")), Some(&halt));

    // A new controller knows only what is stored, and what it lists.
    cluster.state.released_slots.clear();
    cluster.forget_pods();
    cluster.pod("web1", "c", PodState::Ready);
    cluster.pod("web3", "a", PodState::Flapping);
    keep_crashing(&mut cluster, "web3");
    assert_eq!(cluster.ledger().halt(&v("1.21.0")), Some(&halt));
}

#[test]
fn a_failure_outlasts_new_pods_relists_and_restarts_with_any_exit_code() {
    let mut cluster = halted_by_a_workload();
    cluster.pod("web100", "a", PodState::Gone);
    cluster.run_for(DAY);
    for state in [PodState::Ready, PodState::RestartedAfterError, PodState::RestartedAfterSuccess] {
        cluster.forget_pods();
        cluster.pod("web101", "a", state);
        cluster.run_for(Span::minutes(14));
        assert!(cluster.is_halted(), "{state:?}");
    }
    assert_eq!(cluster.run_for(Span::minutes(1)), "c");
}

#[test]
fn a_restart_does_not_count_if_the_host_went_down_or_the_pod_had_never_been_ready() {
    let host_went_down = [PodState::Ready, PodState::RestartedWithHost];
    let never_ready = [PodState::Starting, PodState::RestartedAfterError];
    for states in [host_went_down, never_ready] {
        let mut cluster = halted_by_a_workload();
        cluster.pod("web100", "a", PodState::Ready);
        cluster.run_for(Span::minutes(10));
        for state in states {
            cluster.pod("web101", "a", state);
        }
        assert_eq!(cluster.run_for(Span::minutes(5)), "c", "{states:?}");
    }
}

#[test]
fn a_failure_stands_while_its_node_is_down_though_the_workload_is_healthy_elsewhere() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.hold("c");
    cluster.pod("web1", "c", PodState::Ready);
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.reboot("b");
    cluster.pod("web2", "a", PodState::Starting);
    cluster.wait(HEALTH_TIMEOUT);
    cluster.set_not_ready("a");
    cluster.pod("web2", "a", PodState::Gone);
    cluster.pod("web3", "b", PodState::Ready);
    cluster.run_for(DAY);
    assert!(cluster.is_halted());
    cluster.set_ready("a");
    cluster.run_for(Span::minutes(16));
    assert!(!cluster.is_halted());
}
