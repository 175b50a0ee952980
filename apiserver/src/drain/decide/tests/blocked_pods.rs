//! Step 5: only the pods that would be refused are tried.

use std::collections::BTreeMap;

use models::{shadow::Cause, time::Span};

use super::fixtures::*;
use crate::drain::{DrainAction, DrainState, PdbAllowance, PodIndex, decide::dry_run, drained_in_vain, next_action};

/// A node whose first pod has been refused by its PDB, beside a pod that could be evicted.
fn blocked() -> DrainState {
    let mut state = trying_blocked_pods(vec![under_pdb("db-0", PdbAllowance::Never), pod("web")]);
    state.dry_run_refusals = Some(BTreeMap::from([(0, refusal_by_pdb())]));
    refuse_first_pod(&mut state);
    state
}

#[test]
fn one_dry_run_and_one_eviction_answer_for_all_the_pods_of_a_spent_pdb() {
    let spent = PdbAllowance::Now(0);
    let mut state = trying_blocked_pods(vec![pod("web"), under_pdb("db-0", spent), under_pdb("db-1", spent)]);
    assert_eq!(next_action(&state, START), DrainAction::DryRun(vec![0, 1]));

    state.dry_run_refusals = Some(BTreeMap::from([(1, refusal_by_pdb())]));
    let blocked_pods: Vec<PodIndex> = dry_run::blocked_pods(&state).unwrap().into_keys().collect();
    assert_eq!(blocked_pods, [1, 2]);
    assert_eq!(next_action(&state, START), DrainAction::Evict(vec![1]));
}

#[test]
fn a_blocker_is_retried_after_a_delay_that_grows_to_five_seconds() {
    let state = blocked();
    assert_eq!(next_action(&state, START), wait_for_pdb(START + Span::millis(200)));
    assert_eq!(next_action(&state, at(16)), wait_for_pdb(at(20)));
    assert_eq!(next_action(&state, at(60)), wait_for_pdb(at(65)));
}

#[test]
fn the_other_pods_are_evicted_only_after_blocked_timeout() {
    let mut state = blocked();
    assert_eq!(next_action(&state, at(119)), wait_for_pdb(at(120)));

    let record = write_marks(&mut state, at(120));
    assert_eq!(record.evicting_since, Some(at(120)));
    assert_eq!(next_action(&state, at(120)), DrainAction::Evict(vec![1]));
}

#[test]
fn the_other_pods_are_evicted_as_soon_as_no_blocker_is_left() {
    let mut state = trying_blocked_pods(vec![pod("web")]);
    state.dry_run_refusals = Some(BTreeMap::new());
    let record = write_marks(&mut state, at(10));
    assert_eq!(record.evicting_since, Some(START));
    assert_eq!(next_action(&state, at(10)), DrainAction::Evict(vec![0]));
}

#[test]
fn a_blocker_fails_the_drain_if_only_the_operators_pods_could_follow() {
    let mut state = blocked();
    state.pods[1] = operator_pod();
    assert_eq!(next_action(&state, at(120)), fail_on_pdb(Cause::Blocked, PDB_REFUSES));
}

#[test]
fn no_other_pod_is_evicted_for_a_known_obstacle_until_its_pdb_is_edited() {
    let mut state = blocked();
    state.known_obstacles = drained_in_vain::ids(&db_obstacle());
    let message = format!("{PDB_REFUSES}; moving the other pods did not help before");
    assert_eq!(next_action(&state, at(120)), fail_on_pdb(Cause::Blocked, &message));

    state.pods[0].pdb.as_mut().unwrap().generation = 2;
    assert!(write_marks(&mut state, at(120)).unblocked);
}

#[test]
fn no_other_pod_is_evicted_for_a_pod_that_the_policy_protects() {
    let mut state = blocked();
    state.pods[0].forbidden = Some("has do-not-disrupt".into());
    let message = "pod shop/db-0 cannot be evicted: it has do-not-disrupt";
    assert_eq!(next_action(&state, at(120)), fail(Cause::Blocked, message));
}
