//! Linux nodes, from a due reboot to its end. The faults that kured is known for are among the cases.

use models::{
    marks::{Mark, Marks},
    operation::NodeOperationSpec,
    pause::Pause,
    shadow::{Reason, Step},
    time::Span,
};
use serde_json::{Value, json};

use crate::{
    cluster::GateReading,
    fixture::{Cluster, DAY, HEALTH_TIMEOUT, HOUR},
};

const LOCK: &str = "dpkg holds its lock";

/// The Linux nodes `x`, `y` and `z`.
fn cluster(policy: Value) -> Cluster {
    let mut cluster = Cluster::new(0, policy);
    cluster.join_linux("xyz");
    cluster
}

fn at_night() -> Value {
    json!({"schedule": {"windows": [{"start": "22:00", "duration": "1m"}]}})
}

#[test]
fn a_due_node_is_rebooted_once_and_says_what_it_runs() {
    let mut cluster = cluster(json!({}));
    cluster.assert_reason("x", Reason::UpToDate, "runs Debian 12, kernel 6.1; no reboot is due");
    assert!(cluster.state.operations.is_empty());

    assert_eq!(cluster.make_due("xy"), "x");
    cluster.assert_reason("y", Reason::Queued, "a reboot is due; ");
    assert_eq!(cluster.policy_status("all").up_to_date, 1);
    assert_eq!(cluster.finish_drain("x"), "y");
    assert_eq!(cluster.finish_drain("y"), "");
    assert_eq!(cluster.run_for(DAY), "");
    assert_eq!((cluster.phase("x"), cluster.policy_status("all").up_to_date), ("Succeeded".into(), 3));

    // The finished request makes way for the next.
    assert_eq!(cluster.make_due("x"), "x");
}

#[test]
fn a_reboot_starts_when_even_a_short_window_opens_or_at_once_on_request() {
    let mut cluster = cluster(at_night());
    assert_eq!(cluster.make_due("xy"), "");
    cluster.assert_reason("x", Reason::OutsideWindow, "a reboot is due; outside the window");
    cluster.operation("y").spec.now = true;
    assert_eq!(cluster.run_until_stable(), "y");
    cluster.finish_drain("y");
    assert_eq!(cluster.run_for(HOUR.times(10)), "x");
}

#[test]
fn a_node_that_is_still_due_gets_no_other_reboot_until_a_retry() {
    let mut cluster = cluster(json!({}));
    cluster.make_due("x");
    cluster.finish_drain("x");
    cluster.linux_report("x").rebooted_for = Some("a".into());
    cluster.make_due("x");
    assert_eq!(cluster.run_for(DAY), "");
    cluster.assert_reason("x", Reason::Halted, "a reboot is still due for libc6 after the node has rebooted");

    cluster.shadow("x").retried = Some(cluster.node("x").boot_id.as_str().into());
    assert_eq!(cluster.run_until_stable(), "x");
    cluster.finish_drain("x");
    assert_eq!(cluster.make_due("x"), "");
}

#[test]
fn a_request_goes_with_its_cause_unless_it_has_committed_or_is_somebodys_own() {
    type Edit = fn(&mut Cluster);
    let causes: [(Edit, Reason); 3] = [
        (|cluster| cluster.linux_report("x").due = None, Reason::UpToDate),
        (|cluster| cluster.linux_report("x").check_error = Some("not mounted".into()), Reason::CheckFailed),
        (|cluster| cluster.state.fleet.decommission = true, Reason::Paused),
    ];
    for (lose_cause, reason) in causes {
        for policy in [json!({}), at_night()] {
            let mut cluster = cluster(policy);
            cluster.make_due("x");
            lose_cause(&mut cluster);
            assert_eq!(cluster.run_until_stable(), "");
            assert!(cluster.state.operations.is_empty());
            cluster.assert_reason("x", reason, "");
        }

        let mut committed = cluster(json!({}));
        committed.make_due("x");
        committed.cordon("x");
        committed.finish_reboot("x");
        committed.node("x").boot_id = "0".into();
        committed.linux_report("x").boot_id = "0".into();
        lose_cause(&mut committed);
        assert_eq!(committed.phase("x"), "Rebooting");
        assert!(!committed.operation("x").deleting);

        let mut requested = cluster(at_night());
        requested.request_reboots("x");
        lose_cause(&mut requested);
        assert_eq!(requested.phase("x"), "Pending");
    }
}

#[test]
fn a_busy_host_takes_no_slot_and_gives_one_back_until_its_cordon() {
    let mut cluster = cluster(json!({}));
    cluster.linux_report("x").obstacle = Some(LOCK.into());
    assert_eq!(cluster.make_due("xy"), "y");
    cluster.assert_reason("x", Reason::Unavailable, LOCK);

    cluster.linux_report("y").obstacle = Some(LOCK.into());
    assert_eq!(cluster.run_until_stable(), "");
    cluster.linux_report("y").obstacle = None;
    assert_eq!(cluster.run_until_stable(), "y");
    cluster.cordon("y");
    cluster.linux_report("y").obstacle = Some(LOCK.into());
    cluster.assert_reason("y", Reason::Updating, LOCK);
}

#[test]
fn maintenance_goes_ahead_of_a_due_reboot_and_of_a_busy_host() {
    let mut cluster = cluster(json!({}));
    cluster.linux_report("x").obstacle = Some(LOCK.into());
    cluster.start_maintenance("x");
    cluster.make_due("x");
    assert_eq!(cluster.phase("x"), "InMaintenance");
    cluster.linux_report("x").obstacle = None;
    cluster.delete_request("x");
    assert_eq!(cluster.phase("x"), "Draining");
    assert!(cluster.operation("x").is_automatic);
}

#[test]
fn a_kernel_that_breaks_the_first_node_stops_the_policy_and_the_node_returns_whenever_it_is_back() {
    let mut cluster = cluster(json!({"rollout": {"maxUnavailable": 3}}));
    assert_eq!(cluster.make_due("xyz"), "x");
    cluster.set_not_ready("x");
    cluster.finish_drain("x");
    assert_eq!(cluster.run_for(HEALTH_TIMEOUT + DAY), "x");
    cluster.assert_reason("y", Reason::Halted, "a reboot is due; the reboots of policy all are stopped");

    cluster.report("x").progress.as_mut().unwrap().step = Step::Rebooted;
    cluster.set_ready("x");
    assert_eq!(cluster.run_for(HOUR), "");
    assert!(!cluster.has_mark("x", Mark::Cordon));

    let stop = cluster.state.ledger.extensions.reboot_stop("all").unwrap().id();
    cluster.state.policies.get_mut("all").unwrap().retried = Some(stop);
    assert_eq!(cluster.run_until_stable(), "y");
}

#[test]
fn packages_that_change_while_nodes_wait_get_a_new_canary() {
    for (installed, rebooted_next) in [("a", "yz"), ("a new kernel", "y")] {
        let mut policy = at_night();
        policy["rollout"] = json!({"maxUnavailable": 3});
        let mut cluster = cluster(policy);
        cluster.make_due("xyz");
        assert_eq!(cluster.run_for(HOUR.times(10)), "x");
        cluster.cordon("x");
        cluster.run_for(Span::minutes(2));
        assert_eq!(cluster.finish_drain("x"), "");

        for node in ["y", "z"] {
            cluster.linux_report(node).due.as_mut().unwrap().installed = installed.into();
        }
        assert_eq!(cluster.run_for(HOUR.times(23) + Span::minutes(58)), rebooted_next);
        assert_eq!(cluster.operation("z").due_for.as_deref(), Some(installed));
    }
}

#[test]
fn a_deleted_node_frees_its_slot() {
    let mut cluster = cluster(json!({}));
    assert_eq!(cluster.make_due("xy"), "x");
    cluster.state.nodes.remove("x");
    assert_eq!(cluster.run_until_stable(), "y");
}

#[test]
fn a_request_that_git_keeps_applying_is_replaced_only_once() {
    let mut cluster = cluster(json!({}));
    cluster.request("x", NodeOperationSpec::reboot("long ago"));
    cluster.node("x").hold = Some(Pause::default());
    cluster.make_due("x");
    assert!(cluster.operation("x").is_automatic);

    cluster.request("x", NodeOperationSpec::reboot("long ago"));
    cluster.operation("x").is_overwritten = true;
    cluster.assert_reason("x", Reason::Halted, "a NodeOperation that the controller cannot replace");
}

#[test]
fn a_report_of_another_boot_asks_for_nothing_and_is_missed_after_a_while() {
    let mut cluster = cluster(json!({}));
    cluster.node("x").boot_id = "1".into();
    cluster.set_ready("x");
    assert_eq!(cluster.make_due("x"), "");
    cluster.assert_reason("x", Reason::Queued, "has not checked yet");
    cluster.run_for(Span::minutes(3));
    cluster.assert_reason("x", Reason::NoAgent, "has not reported from the node's present boot");
}

#[test]
fn linux_nodes_share_the_limit_and_never_count_toward_a_release() {
    let policy =
        json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": "50%"}}, "version": {"ignoreWaves": true}});
    let mut cluster = Cluster::new(2, policy);
    cluster.join_linux("xyz");
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.make_due("xy"), "ax");
    cluster.reboot("a");
    cluster.reboot("b");
    assert!(cluster.has_finished("1.21.0"));
    assert_eq!(json!(cluster.policy_status("all").versions), json!({"1.21.0": 2}));
    assert!(!cluster.shadow("z").spec.look_past_waves);

    let conditions = &cluster.policy_status("all").conditions;
    let not_applied = conditions.iter().find(|condition| condition.type_ == "FieldsNotApplied").unwrap();
    assert!(not_applied.message.ends_with("Linux nodes: version.ignoreWaves, rollout.canary"));
}

#[test]
fn a_new_node_waits_for_its_age_and_a_queued_one_is_steered_from() {
    let mut cluster = cluster(json!({"rollout": {"minNodeAge": "1h", "steerPods": true}}));
    cluster.make_due("xyz");
    cluster.assert_reason("x", Reason::TooNew, "a reboot is due");
    assert_eq!(cluster.run_for(HOUR), "x");
    assert_eq!(cluster.finish_drain("x"), "y");
    assert!(cluster.has_mark("z", Mark::Steering));
}

#[test]
fn a_node_that_an_administrator_has_cordoned_is_not_drained_and_keeps_its_cordon() {
    let mut cluster = cluster(json!({}));
    let cordoned = json!({"metadata": {}, "spec": {"unschedulable": true}});
    cluster.node("x").marks = Marks::of(&serde_json::from_value(cordoned).unwrap());
    assert_eq!(cluster.make_due("xy"), "y");
    cluster.finish_drain("y");
    assert_eq!(cluster.run_for(DAY), "");
    assert!(cluster.has_mark("x", Mark::Cordon));
}

#[test]
fn a_reboot_waits_for_what_alertmanager_says() {
    let pages = json!({"name": "pages", "url": "http://alertmanager"});
    let mut cluster = cluster(json!({"gates": {"alertmanager": [pages]}}));
    let gate = cluster.state.policies["all"].gates[0].clone();
    let firing = GateReading { at: cluster.now, value: Some("the alert DiskFull is firing".into()) };
    cluster.state.gates.insert(gate.clone(), firing);
    assert_eq!(cluster.make_due("x"), "");
    cluster.assert_reason("x", Reason::GateClosed, "DiskFull");

    cluster.state.gates.insert(gate, GateReading { at: cluster.now, value: None });
    assert_eq!(cluster.run_until_stable(), "x");
}
