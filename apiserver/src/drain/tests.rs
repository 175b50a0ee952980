//! The order of evictions, and what a drain does about pods that are refused.

use std::collections::{BTreeMap, BTreeSet};

use models::{
    drain::{DrainRules, Role},
    marks::{DrainRecord, Mark, Marks},
    shadow::{BottlerocketShadowStatus, BudgetRef, Cause},
    time::{Span, Time},
};

use super::*;

const START: Time = Time::UNIX_EPOCH;

fn pod(name: &str) -> Resident {
    Resident {
        namespace: "shop".into(),
        name: name.into(),
        uid: name.into(),
        role: Role::Replica,
        critical: false,
        ignores_cordon: false,
        budget: None,
        allowance: None,
        none_is_ready: false,
        forbidden: None,
        stops_by: None,
    }
}

fn guarded(name: &str, allowance: Allowance) -> Resident {
    let budget = BudgetRef { namespace: "shop".into(), name: "db".into(), generation: 1 };
    Resident { budget: Some(budget), allowance: Some(allowance), ..pod(name) }
}

fn by_budget() -> Refusal {
    Refusal { by: Refuser::Budget, message: String::new() }
}

/// A node that was cordoned at the start. With `unblocked`, the drain is past trying only the refused pods.
fn cordoned(pods: Vec<Resident>, unblocked: bool) -> Scene {
    let rules = DrainRules::default();
    let leave = Leave { attempt: "1".into(), rules, try_blockers: true, since: None, cordon_by: None };
    let mut marks = Marks::default();
    marks.add(Mark::Cordon);
    marks.record.drain = Some(DrainRecord {
        attempt: "1".into(),
        cordoned_at: Some(START),
        evicting_since: Some(START),
        unblocked,
        ..DrainRecord::default()
    });
    Scene {
        leave,
        marks,
        listed_at: START,
        pods,
        dry_run: None,
        tried: BTreeSet::new(),
        refused: BTreeMap::new(),
        volumes: None,
        moved_in_vain: BTreeSet::new(),
    }
}

/// A node whose first pod has been refused by its budget, beside a pod that could go.
fn blocked() -> Scene {
    let mut scene = cordoned(vec![guarded("db-0", Allowance::Never), pod("web")], false);
    scene.dry_run = Some([(0, by_budget())].into());
    assert_eq!(scene.next(START), Move::Evict(vec![0]));
    scene.tried.insert(0);
    scene.refused.insert(0, by_budget());
    scene
}

fn cause(next: Move) -> Option<Cause> {
    match next {
        Move::Fail(failure) => Some(failure.cause),
        _ => None,
    }
}

#[test]
fn the_other_pods_move_only_after_blocked_timeout() {
    let mut scene = blocked();
    let deadline = START + scene.leave.rules.blocked_timeout;
    assert!(matches!(scene.next(deadline - Span::seconds(1).duration()), Move::Wait { .. }));
    let Move::Mark(marks) = scene.next(deadline) else { panic!("the drain does not go on") };
    scene.marks = *marks;
    assert_eq!(scene.next(deadline), Move::Evict(vec![1]));
}

#[test]
fn an_obstacle_that_outlasts_the_other_pods_is_remembered_and_costs_no_second_move() {
    let mut scene = cordoned(vec![guarded("db-0", Allowance::Never)], true);
    scene.tried.insert(0);
    let obstacles = BTreeSet::from(["budget shop/db (generation 1)".to_owned()]);
    assert_eq!(scene.next(START + scene.leave.rules.timeout), Move::Remember(obstacles.clone()));

    let scene = Scene { moved_in_vain: obstacles, ..blocked() };
    let Move::Fail(failure) = scene.next(START + scene.leave.rules.blocked_timeout) else { panic!("it goes on") };
    assert!(failure.message.ends_with("moving the other pods did not help before"), "{failure:?}");
    let mut scene = scene;
    scene.pods[0].budget.as_mut().unwrap().generation = 2;
    assert!(matches!(scene.next(START + scene.leave.rules.blocked_timeout), Move::Mark(_)));
}

#[test]
fn no_pod_moves_for_an_obstacle_that_no_move_can_end() {
    let mut scene = blocked();
    scene.pods[0].forbidden = Some("has do-not-disrupt".into());
    assert_eq!(cause(scene.next(START + scene.leave.rules.blocked_timeout)), Some(Cause::Blocked));
}

#[test]
fn no_more_pods_are_tried_than_their_budget_allows() {
    for allowed in [1, 3] {
        let pods = (0..250).map(|number| guarded(&format!("db-{number}"), Allowance::Now(allowed)));
        let mut scene = cordoned(pods.collect(), true);
        assert_eq!(scene.next(START), Move::Evict((0..allowed).collect()));
        scene.tried.extend(0..allowed);
        assert!(matches!(scene.next(START), Move::Wait { .. }));
    }
}

#[test]
fn the_operators_own_pods_go_once_all_others_have_stopped() {
    let own = Resident { role: Role::Operator, ..pod("brupop-apiserver") };
    let mut scene = cordoned(vec![own, Resident { critical: true, ..pod("dns") }], true);
    assert_eq!(scene.next(START), Move::Evict(vec![1]));
    scene.pods[1].stops_by = Some(START + Span::seconds(30));
    assert!(matches!(scene.next(START), Move::Wait { .. }));
    scene.pods.pop();
    assert_eq!(scene.next(START), Move::Evict(vec![0]));
}

#[test]
fn a_pod_in_a_namespace_that_is_being_deleted_is_waited_for_only_until_the_deadline() {
    let mut scene = cordoned(vec![pod("web")], true);
    let deadline = START + scene.leave.rules.timeout;
    scene.pods[0].stops_by = Some(deadline);
    scene.refused.insert(0, Refusal { by: Refuser::TerminatingNamespace, message: String::new() });
    assert!(matches!(scene.next(START), Move::Wait { .. }));
    let Move::Fail(failure) = scene.next(deadline) else { panic!("the drain has no deadline") };
    assert_eq!(failure.message, "pod shop/web is in a namespace that is being deleted, but has not stopped");
}

#[test]
fn one_dry_run_answers_for_all_the_pods_of_a_spent_budget() {
    let pods = vec![pod("web"), guarded("db-0", Allowance::Now(0)), guarded("db-1", Allowance::Now(0))];
    let mut scene = cordoned(pods, false);
    assert_eq!(scene.next(START), Move::DryRun(vec![0, 1]));
    scene.dry_run = Some([(1, by_budget())].into());
    assert_eq!(Vec::from_iter(scene.blockers(&[0, 1, 2]).unwrap().into_keys()), [1, 2]);
}

#[test]
fn a_pod_that_is_stuck_in_terminating_is_named_before_the_cordon() {
    let mut scene = cordoned(vec![Resident { stops_by: Some(START), ..pod("stuck") }, pod("web")], false);
    scene.marks = Marks::default();
    scene.leave.since = Some(START);
    assert_eq!(scene.next(START), Move::ListVolumes);
    let Move::Fail(failure) = scene.next(START + scene.leave.rules.blocked_timeout) else { panic!("it goes on") };
    assert!(failure.message.starts_with("pod shop/stuck is stuck in Terminating"), "{failure:?}");
}

#[test]
fn obstacles_are_remembered_for_one_version() {
    let mut status = BottlerocketShadowStatus::default();
    let stayed = BTreeSet::from(["budget shop/db (generation 1)".to_owned(), "pod shop/web".to_owned()]);
    obstacles::write(&mut status, "1.21.0", &stayed, START);
    assert_eq!(obstacles::read(Some(&status), "1.21.0"), stayed);
    assert_eq!(obstacles::read(Some(&status), "1.22.0"), BTreeSet::new());
}
