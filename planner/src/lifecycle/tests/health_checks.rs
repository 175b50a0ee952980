//! Tests of what a node must bring back after its reboot, and of what becomes of a node that does not.

use models::{marks::Mark, shadow::Reason, time::Span};
use serde_json::json;

use crate::fixture::{Cluster, DAY, HEALTH_TIMEOUT, PodState};

/// Returns a cluster in which the canary `a` has rebooted, and its DaemonSet pod has not come back.
fn daemon_is_down() -> Cluster {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.pod("daemon1", "a", PodState::Ready);
    cluster.pod("daemon2", "b", PodState::Ready);
    cluster.state.daemon_sets.insert("shop/DaemonSet/daemon".into(), 2);
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.pod("daemon1", "a", PodState::Starting);
    cluster
}

#[test]
fn a_daemon_must_be_seen_to_start_again_and_one_that_is_rejected_is_missed() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("daemon1", "a", PodState::Ready);
    cluster.pod("daemon2", "b", PodState::Ready);
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("a"), "a", "the pod's status is still that from before the reboot");
    cluster.pod("daemon1", "a", PodState::Gone);
    cluster.assert_reason("a", Reason::Updating, "shop/DaemonSet/daemon has no pod on the node");
    cluster.pod("daemon3", "a", PodState::Ready);
    assert_eq!(cluster.run_until_stable(), "b");
}

#[test]
fn resources_and_drivers_are_owed_though_no_pod_asks_for_them() {
    for (gpus, drivers, message) in [
        (0, vec!["ebs".to_owned()], "the Node offers 0 of nvidia.com/gpu, and offered 4 before"),
        (3, vec!["ebs".to_owned()], "the Node offers 3 of nvidia.com/gpu"),
        (4, vec![], "CSI driver ebs is not registered"),
    ] {
        let mut cluster = Cluster::new(2, json!({}));
        cluster.node("a").resources = [("nvidia.com/gpu".into(), 4)].into();
        cluster.state.csi_drivers.insert("a".into(), vec!["ebs".into()]);
        cluster.run_until_stable();
        cluster.node("a").resources = [("nvidia.com/gpu".into(), gpus)].into();
        cluster.state.csi_drivers.insert("a".into(), drivers);
        cluster.reboot("a");
        assert_eq!(cluster.wait(HEALTH_TIMEOUT), "a");
        cluster.assert_reason("b", Reason::Halted, message);
    }
}

#[test]
fn a_static_pod_is_owed_and_so_is_one_that_was_only_starting_at_the_admission() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("static-a", "a", PodState::Starting);
    cluster.assert_reason("a", Reason::Updating, "waiting for pod shop/static-a to start");
    cluster.pod("static-a", "a", PodState::Ready);
    cluster.run_until_stable();
    cluster.reboot("a");
    cluster.pod("static-a", "a", PodState::Starting);
    cluster.assert_reason("a", Reason::Updating, "static pod shop/static-a is not Ready");
    cluster.pod("static-a", "a", PodState::Gone);
    cluster.assert_reason("a", Reason::Updating, "shop/StaticPod/static has no pod on the node");
    cluster.pod("static-a", "a", PodState::Ready);
    assert_eq!(cluster.run_until_stable(), "b");
}

#[test]
fn a_pod_that_its_daemon_set_no_longer_wants_is_not_owed_but_withdraws_no_failure() {
    for (wait, admitted) in [(Span::ZERO, "b"), (HEALTH_TIMEOUT, "")] {
        let mut cluster = daemon_is_down();
        cluster.wait(wait);
        cluster.pod("daemon1", "a", PodState::Gone);
        assert_eq!(cluster.run_until_stable(), "a");
        cluster.state.daemon_sets.insert("shop/DaemonSet/daemon".into(), 1);
        assert_eq!(cluster.run_until_stable(), admitted);
        cluster.run_for(Span::minutes(20));
        assert_eq!(cluster.is_halted(), admitted.is_empty());
    }
}

#[test]
fn a_node_that_recovers_serves_at_once_and_its_failure_stands_for_15_minutes() {
    let mut cluster = daemon_is_down();
    cluster.wait(HEALTH_TIMEOUT);
    cluster.pod("daemon2", "b", PodState::Crashing);
    cluster.run_for(DAY);
    cluster.assert_reason("a", Reason::Unhealthy, "stays cordoned");
    cluster.pod("daemon2", "b", PodState::Ready);
    cluster.pod("daemon1", "a", PodState::Ready);
    cluster.assert_reason("a", Reason::Updating, "healthy again; its failure counts against the release until");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert_eq!(cluster.run_for(Span::minutes(14)), "a");
    assert_eq!(cluster.run_for(Span::minutes(1)), "b");
}

#[test]
fn a_node_that_is_not_ready_is_the_only_one_and_stays_cordoned_until_a_newer_release_repairs_it() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"maxUnavailable": 3}}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.cordon("a");
    cluster.set_not_ready("a");
    cluster.reboot("a");
    cluster.assert_reason("a", Reason::Updating, "the Node is not Ready");
    cluster.assert_reason("c", Reason::Queued, "canary");

    assert_eq!(cluster.run_for(HEALTH_TIMEOUT), "a");
    cluster.assert_reason("a", Reason::Unhealthy, "stays cordoned");
    cluster.assert_reason("b", Reason::Halted, "a failure on a: the Node is not Ready");
    assert_eq!(cluster.policy_status("all").reason, Some(Reason::Halted));

    // No pass on the way to the repair lifts the cordon.
    cluster.report_reverted("a");
    cluster.offer_to("a", &["1.22.0", "1.21.0"]);
    for _ in 0..20 {
        cluster.apply(cluster.plan());
        assert!(cluster.node("a").marks.as_ref().unwrap().has(Mark::Cordon));
    }
    assert_eq!(cluster.ordered_version("a").unwrap(), "1.22.0");
    cluster.offer(&["1.22.0", "1.21.0"]);
    assert_eq!(cluster.run_until_stable(), "a");

    cluster.cordon("a");
    cluster.set_ready("a");
    assert_eq!(cluster.reboot("a"), "bc");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert_eq!(cluster.reboot("bc"), "");
    assert_eq!(["a", "b", "c"].map(|node| cluster.status(node).current_version.clone()), ["1.22.0"; 3]);
}

#[test]
fn taking_the_label_off_frees_an_unhealthy_node() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"maxUnavailable": 3}}));
    cluster.pod("daemon1", "a", PodState::Ready);
    cluster.pod("daemon2", "b", PodState::Ready);
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.cordon("a");
    cluster.reboot("a");
    cluster.pod("daemon1", "a", PodState::Starting);
    cluster.assert_reason("a", Reason::Updating, "DaemonSet pod");
    cluster.assert_reason("c", Reason::Queued, "canary");

    assert_eq!(cluster.wait(HEALTH_TIMEOUT), "a");
    cluster.assert_reason("a", Reason::Unhealthy, "stays cordoned");
    cluster.assert_reason("b", Reason::Halted, "a failure on a");
    assert!(cluster.has_mark("a", Mark::Cordon));

    cluster.node("a").managed = false;
    assert_eq!(cluster.run_until_stable(), "");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert!(!cluster.state.shadows.contains_key("brs-a"));
}

#[test]
fn a_node_whose_daemon_may_need_an_unschedulable_pod_is_uncordoned_and_still_checked() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("daemon1", "a", PodState::Ready);
    cluster.pod("dns1", "a", PodState::Ready);
    cluster.run_until_stable();
    cluster.cordon("a");
    cluster.pod("dns1", "a", PodState::Gone);
    cluster.pod("dns2", "", PodState::Unschedulable);
    cluster.reboot("a");
    assert!(cluster.has_mark("a", Mark::Cordon));
    assert_eq!(cluster.wait(Span::seconds(30)), "a");
    assert!(!cluster.has_mark("a", Mark::Cordon));

    cluster.pod("dns2", "a", PodState::Ready);
    cluster.run_for(Span::minutes(15));
    cluster.assert_reason("a", Reason::Unhealthy, "stays cordoned: DaemonSet pod shop/daemon1 is not Ready");
    assert!(cluster.has_mark("a", Mark::Cordon));
    assert!(cluster.is_halted());
}

#[test]
fn two_unhealthy_nodes_do_not_take_turns_at_being_uncordoned() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}));
    cluster.pod("daemon1", "a", PodState::Ready);
    cluster.pod("daemon2", "b", PodState::Ready);
    cluster.run_until_stable();
    cluster.cordon("a");
    cluster.cordon("b");
    cluster.pod("web1", "", PodState::Unschedulable);
    cluster.reboot("ab");
    cluster.run_for(DAY);
    assert!(cluster.is_halted());
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert!(!cluster.has_mark("b", Mark::Cordon));
}

#[test]
fn a_late_relapse_in_the_soak_gets_its_time_and_a_node_that_keeps_relapsing_fails_with_no_rollback() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "1h"}, "failure": {"action": "Rollback"}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    for relapse in 1..=4 {
        assert_eq!(cluster.run_for(Span::minutes(40)), "a");
        cluster.set_not_ready("a");
        assert_eq!(cluster.is_halted(), relapse == 4);
        cluster.report_reverted("a");
        assert_eq!(cluster.ordered_version("a").unwrap(), "1.21.0");
        cluster.set_ready("a");
    }
}

#[test]
fn a_host_that_seemed_not_to_reboot_and_then_shows_that_it_fell_back_halts_the_release() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.run_until_stable();
    cluster.finish_reboot("a");
    cluster.report("a").progress.as_mut().unwrap().reboot_asked_at = Some(cluster.now);
    cluster.status("a").current_version = "1.20.0".into();
    // The kubelet's status does not get through, so the Node stays Ready with its old boot ID.
    let new_boot_id = std::mem::replace(&mut cluster.node("a").boot_id, "0".into());
    cluster.wait(HEALTH_TIMEOUT);
    cluster.assert_reason("a", Reason::Updating, "the host did not reboot");

    cluster.node("a").boot_id = new_boot_id;
    cluster.assert_reason("b", Reason::Halted, "the host did not stay on 1.21.0");
}
