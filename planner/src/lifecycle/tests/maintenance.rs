//! A node's maintenance, from its slot to its return.

use models::{
    marks::Mark,
    node_conditions::{MaintenanceConditions, Stage},
    operation::{NodeOperationSpec, OperationType},
    shadow::{Reason, Step},
    time::Span,
};
use serde_json::json;

use crate::fixture::{Cluster, DAY, HEALTH_TIMEOUT, HOUR, up_to_date};

fn with_a_in_maintenance() -> Cluster {
    let mut cluster = up_to_date(3, json!({}));
    assert_eq!(cluster.start_maintenance("a"), "a");
    cluster
}

#[test]
fn a_node_keeps_its_slot_through_a_power_off_and_returns_only_once_it_is_healthy() {
    let mut cluster = with_a_in_maintenance();
    cluster.set_not_ready("a");
    cluster.offer(&["1.21.0", "1.20.0"]);
    assert_eq!(cluster.run_for(DAY.times(30)), "a");
    assert!(cluster.is_request_ready("a"));
    cluster.assert_reason("b", Reason::Queued, "a is in maintenance and keeps one");
    assert!(cluster.status("a").due.is_some());

    cluster.delete_request("a");
    assert_eq!(cluster.phase("a"), "Verifying");
    assert!(!cluster.is_request_ready("a"));
    assert_eq!(cluster.run_for(HEALTH_TIMEOUT), "a");
    assert_eq!(cluster.phase("a"), "Unhealthy");
    assert!(cluster.has_mark("a", Mark::Cordon));
    assert!(cluster.state.ledger.extensions.reboots.is_empty() && !cluster.is_halted());

    cluster.hold("a");
    cluster.set_ready("a");
    assert_eq!(cluster.run_until_stable(), "b");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert!(cluster.state.operations.is_empty());
}

#[test]
fn a_ready_node_does_not_return_until_its_agent_shows_that_the_host_is_up() {
    let mut cluster = with_a_in_maintenance();
    cluster.delete_request("a");
    cluster.apply(cluster.plan());
    cluster.report("a").progress.as_mut().unwrap().step = Step::Downloaded;
    let plan = cluster.plan();
    assert!(format!("{:?}", plan.writes).contains("the agent has not reported that the host is up"), "{plan:?}");
}

#[test]
fn no_pause_or_decommission_or_loss_of_the_label_returns_a_node() {
    let mut cluster = with_a_in_maintenance();
    cluster.pause_fleet();
    cluster.node("a").managed = false;
    cluster.state.fleet.decommission = true;
    assert_eq!(cluster.run_for(DAY), "a");
    assert!(cluster.has_mark("a", Mark::Cordon));
    assert!(cluster.ledger().leftovers.as_ref().unwrap().to_string().contains("kubectl brs maintenance end"));

    cluster.delete_request("a");
    assert_eq!(cluster.run_until_stable(), "");
    assert_eq!(cluster.ledger().leftovers.as_ref().unwrap().nodes, 0);
}

#[test]
fn maintenance_goes_before_the_updates_that_wait_and_does_not_hold_up_the_end_of_a_rollout() {
    let mut cluster = Cluster::new(3, json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.request("c", NodeOperationSpec::maintenance());
    assert_eq!(cluster.reboot("a"), "c");
    assert_eq!(cluster.shadow("c").spec.download, None);
    cluster.finish_drain("c");
    cluster.delete_request("c");
    assert_eq!(cluster.run_until_stable(), "b");
    cluster.reboot("b");

    cluster.request("a", NodeOperationSpec::maintenance());
    assert_eq!(cluster.reboot("c"), "a");
    assert!(cluster.has_finished("1.21.0"));
    assert_eq!(cluster.policy_status("all").up_to_date, 3);
}

#[test]
fn a_node_that_somebody_uncordons_is_no_longer_ready_and_is_drained_again_in_its_slot() {
    let mut cluster = with_a_in_maintenance();
    cluster.node("a").marks.as_mut().unwrap().remove(Mark::Cordon);
    assert!(!cluster.is_request_ready("a"));
    let slots = cluster.ledger().slots.clone();
    cluster.offer(&["1.21.0", "1.20.0"]);
    cluster.report_reverted("a");
    assert_eq!(cluster.finish_drain("a"), "a");
    assert_eq!(cluster.ledger().slots, slots);
    assert!(cluster.is_request_ready("a"));

    // The next drain waits a little, in case a tool is at work that uncordons every node.
    cluster.node("a").marks.as_mut().unwrap().remove(Mark::Cordon);
    cluster.run_until_stable();
    cluster.report_reverted("a");
    assert_eq!(cluster.phase("a"), "Cancelling");
    cluster.run_for(Span::minutes(1));
    cluster.finish_drain("a");
    assert_eq!(cluster.ledger().slots, slots);

    cluster.hold("a");
    cluster.delete_request("a");
    assert_eq!(cluster.run_until_stable(), "b");
}

#[test]
fn a_node_that_has_lost_a_gpu_returns_once_a_person_accepts_that() {
    let mut cluster = up_to_date(2, json!({}));
    cluster.node("a").resources = [("nvidia.com/gpu".into(), 8)].into();
    cluster.start_maintenance("a");
    cluster.node("a").resources = [("nvidia.com/gpu".into(), 7)].into();
    cluster.delete_request("a");
    assert_eq!(cluster.run_for(DAY), "a");
    cluster.assert_request("a", "Unhealthy", "offers 7 of nvidia.com/gpu");

    cluster.shadow("a").retried = Some(cluster.status("a").history[0].attempt.as_str().into());
    assert_eq!(cluster.run_until_stable(), "");
}

#[test]
fn a_node_that_is_cordoned_by_hand_does_not_count_against_its_own_maintenance() {
    let mut cluster = up_to_date(2, json!({"rollout": {"countOtherUnavailable": true}}));
    let marks = cluster.node("a").marks.as_mut().unwrap();
    marks.add(Mark::Cordon);
    marks.record.marks.clear();
    cluster.request("b", NodeOperationSpec::maintenance());
    assert_eq!(cluster.run_until_stable(), "");
    cluster.request("a", NodeOperationSpec::maintenance());
    assert_eq!(cluster.run_until_stable(), "a");
}

#[test]
fn a_finished_reboot_that_is_edited_into_maintenance_is_never_ready_before_the_drain() {
    let mut cluster = up_to_date(2, json!({}));
    cluster.request_reboots("a");
    cluster.finish_drain("a");
    cluster.operation("a").spec = NodeOperationSpec::maintenance();
    for _ in 0..10 {
        cluster.apply(cluster.plan());
        let conditions = &cluster.operation("a").status.conditions;
        assert!(!conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True"));
    }
}

#[test]
fn the_label_for_medik8s_comes_off_an_idle_node() {
    let mut cluster = up_to_date(1, json!({}));
    cluster.node("a").marks.as_mut().unwrap().exclude_from_remediation();
    cluster.run_until_stable();
    assert!(!cluster.node("a").marks.as_ref().unwrap().has_excluded_from_remediation());
}

#[test]
fn a_node_whose_ledger_is_lost_gets_its_slot_back() {
    let mut cluster = with_a_in_maintenance();
    let slots = std::mem::take(&mut cluster.state.ledger).ledger.slots;
    cluster.run_until_stable();
    assert_eq!(cluster.ledger().slots, slots);
    assert!(cluster.is_request_ready("a"));
}

#[test]
fn a_node_whose_request_has_lost_its_finalizer_stays_out_until_it_is_up() {
    let mut cluster = with_a_in_maintenance();
    cluster.set_not_ready("a");
    cluster.state.operations.remove("a");
    assert_eq!(cluster.run_for(HOUR), "a");
    cluster.assert_reason("a", Reason::Unhealthy, "its NodeOperation is gone");

    cluster.set_ready("a");
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.report("a").progress = None;
    assert_eq!(cluster.run_until_stable(), "");
}

#[test]
fn a_request_outlives_its_node_and_drains_the_next_one_of_that_name() {
    let mut cluster = with_a_in_maintenance();
    cluster.state.nodes.remove("a");
    assert_eq!(cluster.run_until_stable(), "");
    cluster.assert_request("a", "NodeNotFound", "");
    assert!(!cluster.is_request_ready("a"));

    cluster.join("a", json!({}));
    cluster.offer_to("a", &["1.20.0"]);
    cluster.node("a").uid = "another".into();
    cluster.shadow("a").node_uid = Some("another".into());
    assert_eq!(cluster.run_for(Span::minutes(1)), "");
    cluster.operation("a").status.node_uid = Some("another".into());
    assert_eq!(cluster.phase("a"), "Draining");
}

#[test]
fn the_node_tells_other_tools_of_each_stage() {
    let at = |stage| MaintenanceConditions::default().at(stage, Some(OperationType::Maintenance));
    let mut cluster = up_to_date(2, json!({}));
    cluster.request("a", NodeOperationSpec::maintenance());
    cluster.run_until_stable();
    assert_eq!(cluster.node("a").conditions, at(Stage::Planned));
    assert!(cluster.node("a").marks.as_ref().unwrap().has_excluded_from_remediation());
    cluster.cordon("a");
    cluster.run_until_stable();
    assert_eq!(cluster.node("a").conditions, at(Stage::Draining));
    cluster.finish_drain("a");
    assert_eq!(cluster.node("a").conditions, at(Stage::Drained));

    cluster.delete_request("a");
    cluster.run_until_stable();
    assert!(!cluster.node("a").conditions.has_ours());
    assert!(!cluster.node("a").marks.as_ref().unwrap().has_excluded_from_remediation());
}
