//! Tests of how long an admitted node keeps its slot, and of what the end of the slot takes off the node.

use models::{
    marks::{Mark, Marks},
    pause::Pause,
    shadow::{Cause, Reason, State},
    time::Span,
};
use serde_json::json;

use crate::{
    cluster::{Machine, MachineName, Machines},
    fixture::{Cluster, PodState, after_the_canary, v},
};

#[test]
fn a_slot_is_kept_through_the_soak() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "2m"}}));
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("a"), "a");
    assert_eq!(cluster.wakes_in(), Some(Span::minutes(2)));
    assert_eq!(cluster.wait(Span::minutes(2)), "b");
}

#[test]
fn taking_the_label_off_ends_the_soak_and_leaves_no_trace() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "1h"}}));
    cluster.hold("b");
    cluster.run_until_stable();
    cluster.cordon("a");
    cluster.reboot("a");
    cluster.assert_reason("a", Reason::Updating, "watched until");

    cluster.node("a").managed = false;
    assert_eq!(cluster.run_until_stable(), "");
    assert!(!cluster.state.shadows.contains_key("brs-a"));
    let marks = cluster.node("a").marks.as_ref().unwrap();
    assert_eq!(marks.record, Marks::default().record);
    for mark in Mark::OUT_OF_SERVICE.into_iter().chain(Mark::PROTECTION) {
        assert!(!marks.has(mark), "{mark:?}");
    }
}

#[test]
fn a_pause_cancels_the_update_of_a_node_that_has_not_committed() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.hold("b");
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.cordon("a");

    cluster.state.policies.get_mut("all").unwrap().paused = Some(Pause::parse("incident"));
    assert_eq!(cluster.run_until_stable(), "");
    cluster.assert_reason("a", Reason::Paused, "incident");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert_eq!(cluster.status("a").crash_count, 0);

    cluster.state.policies.get_mut("all").unwrap().paused = None;
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "");
    assert_eq!(cluster.status("a").current_version, "1.21.0");
}

#[test]
fn a_node_whose_drain_times_out_is_uncordoned_and_lets_the_next_one_pass() {
    let mut cluster = Cluster::new(2, json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.cordon("a");
    cluster.report_failure("a", Cause::DrainTimedOut, "volume pv-1 did not detach within 2m");
    assert_eq!(cluster.run_until_stable(), "b");
    cluster.assert_reason("a", Reason::BackingOff, "volume pv-1 did not detach within 2m; next try");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert_eq!(cluster.reboot("b"), "");
}

#[test]
fn a_workload_that_was_scaled_down_is_not_waited_for() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", PodState::Ready));
    cluster.pod("web1", "b", PodState::Gone);
    assert_eq!(cluster.reboot("b"), "c");
}

#[test]
fn a_silent_agent_loses_its_slot_but_not_while_a_pod_has_its_grace_period() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("patient1", "a", PodState::Ready);
    cluster.run_until_stable();
    cluster.report("a").check_error = Some("a hiccup of the host".into());
    cluster.wait(Span::minutes(25));
    cluster.pod("patient1", "a", PodState::Gone);
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.wait(Span::minutes(53)), "a");
    assert_eq!(cluster.wait(Span::minutes(4)), "b");
    assert_eq!(cluster.status("a").history[0].failure.as_ref().unwrap().cause, Cause::AgentSilent);
}

#[test]
fn a_node_goes_through_the_states_of_brupop_1_4_in_order() {
    use State::{Idle, MonitoringUpdate, RebootedIntoUpdate, StagedAndPerformedUpdate};

    let mut cluster = Cluster::new(1, json!({}));
    let mut states = Vec::new();
    for _ in 0..50 {
        let state = cluster.shadow("a").spec.state;
        if states.last() != Some(&state) {
            states.push(state);
            if state == RebootedIntoUpdate {
                cluster.finish_reboot("a");
            }
        }
        cluster.apply(cluster.plan());
    }
    assert_eq!(states, [Idle, StagedAndPerformedUpdate, RebootedIntoUpdate, MonitoringUpdate, Idle]);
    assert_eq!(cluster.status("a").history[0].to, v("1.21.0"));
}

#[test]
fn an_update_that_brupop_1_4_began_is_finished_and_counted() {
    let mut cluster = Cluster::new(2, json!({}));
    let cordoned = json!({
        "metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}},
        "spec": {"unschedulable": true},
    });
    cluster.node("b").marks = Marks::of(&serde_json::from_value(cordoned).unwrap());
    let spec = &mut cluster.shadow("b").spec;
    spec.state = State::RebootedIntoUpdate;
    spec.version = Some("1.21.0".into());

    assert_eq!(cluster.run_until_stable(), "b");
    assert_eq!(cluster.reboot("b"), "a");
    assert!(!cluster.has_mark("b", Mark::Cordon));
    assert!(cluster.has_mark("b", Mark::LoadBalancerExclusion), "with no wait set, that label is the user's");
}

fn machine_name() -> MachineName {
    ("default".to_owned(), "m".to_owned())
}

/// The cache of Machines after its first list, with one Machine that has the operator's mark or lacks it.
fn listed_machines(marked: bool) -> Machines {
    let mut machines = Machines { listed: true, ..Machines::default() };
    machines.known.insert(machine_name(), Machine { marked, skips_remediation: marked, ..Machine::default() });
    machines
}

#[test]
fn a_machine_that_is_not_known_is_neither_protected_nor_cleared() {
    let not_listed = Machines::default();
    let marked = listed_machines(true);
    let unmarked = listed_machines(false);
    let mut cluster = Cluster::new(1, json!({}));
    cluster.node("a").machine = Some(machine_name());
    cluster.state.machines = Some(unmarked.clone());
    while cluster.ledger().slots.is_empty() {
        let plan = cluster.plan();
        cluster.apply(plan);
    }

    // The drain waits until the Machine is known to have the mark.
    cluster.state.machines = Some(not_listed.clone());
    cluster.assert_reason("a", Reason::Updating, "protecting its Machine");
    cluster.state.machines = Some(marked);
    cluster.run_until_stable();

    // The slot stays until the Machine is known to have lost the mark.
    cluster.state.machines = Some(not_listed);
    assert_eq!(cluster.reboot("a"), "a");
    cluster.state.machines = Some(unmarked);
    assert_eq!(cluster.run_until_stable(), "");
}
