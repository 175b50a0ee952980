//! The snapshot stage by itself: stored objects go in, and states and phases come out.

use models::shadow::{Cause, Failure, State};
use serde_json::json;

use crate::{
    fixture::Cluster,
    snapshot::{self, Phase, SlotState, slot_state},
};

/// A cluster whose node `a` is draining.
fn draining() -> Cluster {
    let mut cluster = Cluster::new(2, json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster
}

#[track_caller]
fn assert_slot(cluster: &Cluster, is_expected: impl Fn(SlotState) -> bool) {
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    assert!(is_expected(slot_state(&snapshot, "a", &cluster.ledger().slots["a"])));
}

#[track_caller]
fn assert_phase(cluster: &Cluster, is_expected: impl Fn(Phase) -> bool) {
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    let SlotState::Admitted(attempt) = slot_state(&snapshot, "a", &cluster.ledger().slots["a"]) else {
        panic!("the node is not admitted");
    };
    let phase = attempt.phase(&snapshot);
    assert!(is_expected(phase), "{phase:?}");
}

fn fail(cluster: &mut Cluster) {
    let spec = &mut cluster.shadow("a").spec;
    spec.state = State::ErrorReset;
    spec.admission.as_mut().unwrap().failure = Some(Failure::new(Cause::Unhealthy, "it is not Ready"));
}

#[test]
fn the_phases_of_a_good_update_are_decoded_in_order() {
    let mut cluster = draining();
    cluster.shadow("a").spec.state = State::StagedAndPerformedUpdate;
    assert_phase(&cluster, |phase| phase == Phase::Preparing);

    cluster.shadow("a").spec.state = State::RebootedIntoUpdate;
    assert_phase(&cluster, |phase| phase == Phase::Draining);

    cluster.finish_reboot("a");
    assert_phase(&cluster, |phase| matches!(phase, Phase::Rebooting(commit) if commit.boot_id == "0"));

    cluster.shadow("a").spec.state = State::MonitoringUpdate;
    assert_phase(&cluster, |phase| phase == Phase::Verifying);

    let now = cluster.now;
    cluster.node("a").marks.as_mut().unwrap().record.returned_at = Some(now);
    assert_phase(&cluster, |phase| phase == Phase::Soaking(now));

    cluster.shadow("a").spec.admission.as_mut().unwrap().ended = true;
    assert_phase(&cluster, |phase| phase == Phase::Releasing);
}

#[test]
fn a_failed_node_is_unhealthy_only_after_its_reboot_and_while_it_is_managed() {
    let mut cluster = draining();
    fail(&mut cluster);
    assert_phase(&cluster, |phase| matches!(phase, Phase::Aborting(_)));

    cluster.finish_reboot("a");
    assert_phase(&cluster, |phase| matches!(phase, Phase::Unhealthy(_)));

    cluster.node("a").managed = false;
    assert_phase(&cluster, |phase| matches!(phase, Phase::Aborting(_)));
}

#[test]
fn a_state_that_the_controller_did_not_set_is_told_apart() {
    let mut cluster = draining();
    cluster.shadow("a").spec.state = State::MonitoringUpdate;
    assert_phase(&cluster, |phase| phase == Phase::Overwritten);

    cluster.finish_reboot("a");
    cluster.status("a").current_version = "1.20.0".into();
    assert_phase(&cluster, |phase| phase == Phase::LeftVersion);
}

#[test]
fn a_slot_may_replace_only_the_generation_that_it_names() {
    let mut cluster = draining();
    let (_, generation) = cluster.ledger().slots["a"].shadow;
    cluster.shadow("a").spec = Default::default();

    cluster.shadow("a").generation = generation - 1;
    assert_slot(&cluster, |state| matches!(state, SlotState::Unknown));
    cluster.shadow("a").generation = generation;
    assert_slot(&cluster, |state| matches!(state, SlotState::NotAdmitted(_)));
    cluster.shadow("a").generation = generation + 1;
    assert_slot(&cluster, |state| matches!(state, SlotState::AdmissionLost(_)));

    cluster.node("a").uid = "another Node of the same name".into();
    assert_slot(&cluster, |state| matches!(state, SlotState::NodeGone));
}
