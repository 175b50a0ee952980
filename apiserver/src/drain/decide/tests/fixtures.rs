//! Builders of pods, states and expected actions. Every drain here begins at [`START`].

use std::collections::{BTreeMap, BTreeSet};

use models::{
    drain::{DrainRules, Role},
    marks::{DrainRecord, Mark, Marks},
    shadow::{BudgetRef, Cause, Failure, Step},
    time::{Span, Time},
};

use crate::drain::{
    DrainAction, DrainPermit, DrainState, PdbAllowance, PodIndex, PodToEvict, Refusal, RefusedBy, next_action,
};

pub const START: Time = Time::UNIX_EPOCH;
/// What the user reads when the PDB of [`under_pdb`] refuses the pod `db-0`.
pub const PDB_REFUSES: &str = "PodDisruptionBudget db allows no eviction of pod shop/db-0";

/// The time `seconds` after [`START`].
pub fn at(seconds: u64) -> Time {
    START + Span::seconds(seconds)
}

/// An ordinary running pod in the namespace `shop`. Its UID is its name.
pub fn pod(name: &str) -> PodToEvict {
    PodToEvict {
        namespace: "shop".into(),
        name: name.into(),
        uid: name.into(),
        role: Role::Replica,
        critical: false,
        ignores_cordon: false,
        pdb: None,
        pdb_allowance: None,
        pdb_has_no_ready_pod: false,
        forbidden: None,
        stops_by: None,
    }
}

pub fn db_pdb() -> BudgetRef {
    BudgetRef { namespace: "shop".into(), name: "db".into(), generation: 1 }
}

/// The PDB `db`, as an obstacle.
pub fn db_obstacle() -> BTreeSet<String> {
    BTreeSet::from(["PodDisruptionBudget shop/db (generation 1)".to_owned()])
}

/// A Ready pod under the PDB `db`.
pub fn under_pdb(name: &str, allowance: PdbAllowance) -> PodToEvict {
    PodToEvict { pdb: Some(db_pdb()), pdb_allowance: Some(allowance), ..pod(name) }
}

pub fn operator_pod() -> PodToEvict {
    PodToEvict { role: Role::Operator, ..pod("brupop-apiserver") }
}

pub fn refusal_by_pdb() -> Refusal {
    Refusal { by: RefusedBy::Pdb, message: String::new() }
}

/// A node that has just been admitted. Nothing has been checked yet.
pub fn admitted(pods: Vec<PodToEvict>) -> DrainState {
    let permit = DrainPermit {
        attempt: "1".into(),
        rules: DrainRules::default(),
        try_blocked_pods: false,
        granted_at: Some(START),
        cordon_by: Some(at(300)),
    };
    DrainState::new(permit, Marks::default(), START, pods)
}

/// An admitted node that has no unused volume, and whose dry run met no refusal.
pub fn checked(pods: Vec<PodToEvict>) -> DrainState {
    let mut state = admitted(pods);
    state.unused_volumes = Some(Vec::new());
    state.dry_run_refusals = Some(BTreeMap::new());
    state
}

/// A node that was cordoned at the start, and is in step 5: only its blocked pods may be evicted.
pub fn trying_blocked_pods(pods: Vec<PodToEvict>) -> DrainState {
    let mut state = admitted(pods);
    state.marks.add(Mark::Cordon);
    state.marks.record.drain = Some(DrainRecord {
        attempt: "1".into(),
        cordoned_at: Some(START),
        evicting_since: Some(START),
        ..DrainRecord::default()
    });
    state
}

/// A node that was cordoned at the start, and is in step 6: any pod may be evicted.
pub fn evicting(pods: Vec<PodToEvict>) -> DrainState {
    let mut state = trying_blocked_pods(pods);
    state.marks.record.drain.as_mut().unwrap().unblocked = true;
    state
}

/// Checks that the next action evicts only the first pod, and has its PDB refuse.
#[track_caller]
pub fn refuse_first_pod(state: &mut DrainState) {
    assert_eq!(next_action(state, START), DrainAction::Evict(vec![0]));
    state.tried.insert(0);
    state.refusals.insert(0, refusal_by_pdb());
}

/// Checks that the next action writes marks, and carries it out. Returns the record that was written.
#[track_caller]
pub fn write_marks(state: &mut DrainState, now: Time) -> DrainRecord {
    match next_action(state, now) {
        DrainAction::WriteMarks(marks) => state.marks = *marks,
        other => panic!("expected a write of marks, not {other:?}"),
    }
    state.record()
}

pub fn wait(step: Step, detail: &str, until: Time, awaited: &[PodIndex]) -> DrainAction {
    DrainAction::Wait { step, detail: detail.into(), until, awaited: awaited.to_vec() }
}

pub fn wait_for_pdb(until: Time) -> DrainAction {
    wait(Step::Blocked, PDB_REFUSES, until, &[])
}

pub fn wait_for_volume(until: Time) -> DrainAction {
    wait(Step::DetachingVolumes, "waiting for volume pv-1 to detach", until, &[])
}

pub fn fail(cause: Cause, message: &str) -> DrainAction {
    DrainAction::Fail(Failure::new(cause, message))
}

/// A failure that refers to the PDB `db`.
pub fn fail_on_pdb(cause: Cause, message: &str) -> DrainAction {
    DrainAction::Fail(Failure { budget: Some(db_pdb()), ..Failure::new(cause, message) })
}
