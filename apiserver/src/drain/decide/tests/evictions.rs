//! Step 6: the order of the evictions, and what happens to pods that are refused or do not stop.

use std::collections::BTreeSet;

use models::{
    shadow::{Cause, Step},
    time::Span,
};

use super::fixtures::*;
use crate::drain::{
    DrainAction, DrainState, PdbAllowance, PodToEvict, Refusal, RefusedBy, drained_in_vain, next_action,
};

fn critical_pod() -> PodToEvict {
    PodToEvict { critical: true, ..pod("dns") }
}

fn stopping_pod(name: &str, stops_after_seconds: u64) -> PodToEvict {
    PodToEvict { stops_by: Some(at(stops_after_seconds)), ..pod(name) }
}

/// A node whose first pod has been refused by its PDB, followed by `others`.
fn refused_before(others: Vec<PodToEvict>) -> DrainState {
    let mut pods = vec![under_pdb("db-0", PdbAllowance::Never)];
    pods.extend(others);
    let mut state = evicting(pods);
    refuse_first_pod(&mut state);
    state
}

#[test]
fn the_groups_are_evicted_in_order() {
    let last_to_first = vec![
        operator_pod(),
        critical_pod(),
        PodToEvict { critical: true, ..under_pdb("csi", PdbAllowance::Now(1)) },
        pod("web"),
        under_pdb("db-0", PdbAllowance::Now(1)),
        pod("refused-before"),
    ];
    let mut state = evicting(last_to_first);
    state.known_obstacles = drained_in_vain::ids(&BTreeSet::from(["pod shop/refused-before".to_owned()]));
    for index in (0..6).rev() {
        assert_eq!(next_action(&state, START), DrainAction::Evict(vec![index]));
        state.pods.pop();
    }
}

#[test]
fn pods_are_evicted_together_not_one_after_the_other() {
    let state = evicting((0..5).map(|number| pod(&format!("web-{number}"))).collect());
    assert_eq!(next_action(&state, START), DrainAction::Evict(vec![0, 1, 2, 3, 4]));
}

#[test]
fn ordinary_pods_do_not_wait_for_others_to_stop_but_critical_pods_do() {
    let state = evicting(vec![pod("api"), stopping_pod("web", 30)]);
    assert_eq!(next_action(&state, START), DrainAction::Evict(vec![0]));

    let state = evicting(vec![critical_pod(), stopping_pod("web", 30)]);
    assert_eq!(next_action(&state, START), wait(Step::Draining, "waiting for pod shop/web to stop", at(900), &[1]));
}

#[test]
fn the_operators_pods_are_evicted_once_all_others_have_stopped() {
    let mut state = evicting(vec![operator_pod(), critical_pod()]);
    assert_eq!(next_action(&state, START), DrainAction::Evict(vec![1]));

    state.pods[1].stops_by = Some(at(30));
    assert_eq!(next_action(&state, START), wait(Step::Draining, "waiting for pod shop/dns to stop", at(900), &[1]));

    state.pods.pop();
    assert_eq!(next_action(&state, START), DrainAction::Evict(vec![0]));
}

#[test]
fn no_more_pods_are_tried_than_their_pdb_allows() {
    for allowed in [1, 3] {
        let pods = (0..250).map(|number| under_pdb(&format!("db-{number}"), PdbAllowance::Now(allowed)));
        let mut state = evicting(pods.collect());
        assert_eq!(next_action(&state, START), DrainAction::Evict((0..allowed).collect()));

        state.tried.extend(0..allowed);
        assert!(matches!(next_action(&state, START), DrainAction::Wait { step: Step::Blocked, .. }));
    }
}

#[test]
fn no_pod_is_tried_under_a_spent_pdb() {
    let state = evicting(vec![under_pdb("db-0", PdbAllowance::Now(0))]);
    assert_eq!(next_action(&state, at(60)), wait_for_pdb(at(65)));
}

#[test]
fn a_refused_pod_holds_back_later_groups_for_blocked_timeout_or_half_of_timeout() {
    let mut state = refused_before(vec![pod("web")]);
    assert_eq!(next_action(&state, at(119)), wait_for_pdb(at(124)));
    assert_eq!(next_action(&state, at(120)), DrainAction::Evict(vec![1]));

    state.permit.rules.timeout = Span::seconds(60);
    assert_eq!(next_action(&state, at(29)), wait_for_pdb(at(34)));
    assert_eq!(next_action(&state, at(30)), DrainAction::Evict(vec![1]));
}

#[test]
fn a_known_obstacle_holds_back_later_groups_to_the_end() {
    let mut state = refused_before(vec![pod("web")]);
    state.known_obstacles = drained_in_vain::ids(&db_obstacle());
    assert_eq!(next_action(&state, at(899)), wait_for_pdb(at(900)));
    assert_eq!(next_action(&state, at(900)), fail_on_pdb(Cause::DrainTimedOut, PDB_REFUSES));
}

#[test]
fn the_operators_pods_stay_while_any_pod_is_refused() {
    let state = refused_before(vec![operator_pod()]);
    assert_eq!(next_action(&state, at(600)), wait_for_pdb(at(605)));
}

#[test]
fn an_obstacle_that_outlasts_the_other_pods_is_recorded_before_the_drain_fails() {
    let mut state = refused_before(Vec::new());
    assert_eq!(next_action(&state, at(900)), DrainAction::RecordObstacles(db_obstacle()));

    state.known_obstacles = drained_in_vain::ids(&db_obstacle());
    assert_eq!(next_action(&state, at(900)), fail_on_pdb(Cause::DrainTimedOut, PDB_REFUSES));
}

#[test]
fn no_obstacle_is_recorded_while_another_pod_is_still_stopping() {
    let state = refused_before(vec![stopping_pod("web", 1000)]);
    assert_eq!(next_action(&state, at(900)), fail_on_pdb(Cause::DrainTimedOut, PDB_REFUSES));
}

#[test]
fn a_grace_period_may_run_past_the_deadline() {
    let state = evicting(vec![stopping_pod("web", 1000)]);
    assert_eq!(next_action(&state, at(900)), wait(Step::Draining, "waiting for pod shop/web to stop", at(1005), &[0]));

    let message = "pod shop/web was evicted, but has not stopped";
    assert_eq!(next_action(&state, at(1005)), fail(Cause::DrainTimedOut, message));
}

#[test]
fn a_pod_in_a_namespace_that_is_being_deleted_is_waited_for_only_until_the_deadline() {
    let mut state = evicting(vec![stopping_pod("web", 900)]);
    state.refusals.insert(0, Refusal { by: RefusedBy::TerminatingNamespace, message: String::new() });
    assert_eq!(next_action(&state, START), wait(Step::Draining, "waiting for pod shop/web to stop", at(900), &[0]));

    let message = "pod shop/web is in a namespace that is being deleted, but has not stopped";
    assert_eq!(next_action(&state, at(900)), fail(Cause::DrainTimedOut, message));
}

#[test]
fn a_pod_that_ignores_the_cordon_is_evicted_but_its_replacement_is_not() {
    let mut state = checked(vec![PodToEvict { ignores_cordon: true, ..pod("first") }]);
    write_marks(&mut state, START);
    assert_eq!(next_action(&state, START), DrainAction::Evict(vec![0]));

    state.pods = vec![PodToEvict { ignores_cordon: true, ..pod("replacement") }];
    state.listed_at = at(10);
    assert_eq!(next_action(&state, at(10)), DrainAction::Commit);
}
