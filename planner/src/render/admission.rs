//! Encodes a phase as an admission. A transition goes in, and the admission comes out, with the state that goes with it.
//!
//! The five states are those of Brupop 1.4, and are released. `snapshot/attempt.rs` decodes what this file returns.

use models::{
    ledger::Slot,
    shadow::{Admission, Baseline, State},
    time::Time,
};

use super::activities::failure_of;
use crate::{
    cluster::Shadow,
    lifecycle::{NewAdmission, Next, Transition},
    snapshot::NodeView,
};

/// The state and the admission of a node after its transition, or `None` if they stay as they are.
pub(super) fn after_transition(node: &NodeView, transition: &Transition, now: Time) -> Option<(State, Admission)> {
    let shadow = node.shadow?;
    let next = transition.decision.next.as_ref()?;
    let mut admission = match next {
        Next::Admit(new) | Next::TakeOver(new) | Next::Refuse(new, _) | Next::RevertLost(new, _) => {
            new_admission(node, transition.slot, new)
        }
        _ => node.admission()?.clone(),
    };

    let state = match next {
        Next::Admit(_) => State::StagedAndPerformedUpdate,
        Next::TakeOver(_) => {
            admission.inherited = true;
            state_after_takeover(shadow, transition.slot)
        }
        Next::Refuse(_, failure) => {
            admission.failure = Some(failure.clone());
            admission.ended = true;
            State::Idle
        }
        Next::RevertLost(_, failure) => {
            admission.failure = Some(failure.clone());
            admission.inherited = true;
            State::ErrorReset
        }
        Next::Drain(baseline) => {
            admission.baseline = baseline.clone();
            admission.draining_since = Some(now);
            State::RebootedIntoUpdate
        }
        Next::KeepDraining => {
            admission.drain = node.rules().drain.clone();
            State::RebootedIntoUpdate
        }
        Next::Verify => {
            admission.rebooted_at = Some(now);
            State::MonitoringUpdate
        }
        Next::Succeed => {
            admission.ended = true;
            State::Idle
        }
        Next::Abort(why) => {
            admission.failure = Some(failure_of(why, node.clock(now)));
            State::ErrorReset
        }
        Next::AbortAndRelease(why) => {
            let failure = failure_of(why, node.clock(now));
            // A cancellation is no error, so it does not show as one.
            let state = if failure.cause.is_setback() { State::ErrorReset } else { State::Idle };
            admission.failure = Some(failure);
            admission.ended = true;
            state
        }
        Next::Release => {
            admission.ended = true;
            State::ErrorReset
        }
        Next::Recover => {
            admission.failure = None;
            // An operation stores no state, and is known to be verifying by this time.
            if !transition.work().is_update() {
                admission.rebooted_at.get_or_insert(now);
            }
            State::MonitoringUpdate
        }
        Next::Repair(order) => {
            admission.order = order.clone();
            admission.from_version = node.running.clone();
            admission.repair = true;
            admission.try_blockers = true;
            admission.inherited = false;
            admission.failure = None;
            admission.draining_since = None;
            admission.rebooted_at = None;
            State::StagedAndPerformedUpdate
        }
    };
    Some((state, admission))
}

fn new_admission(node: &NodeView, slot: &Slot, new: &NewAdmission) -> Admission {
    Admission {
        id: slot.id.clone(),
        order: new.order.clone(),
        from_version: node.running.clone(),
        drain: node.rules().drain.clone(),
        try_blockers: new.try_blockers,
        inherited: false,
        repair: false,
        baseline: Baseline::default(),
        draining_since: None,
        rebooted_at: None,
        failure: None,
        ended: false,
    }
}

/// The state in which an update goes on that Brupop 1.4 has begun.
fn state_after_takeover(shadow: &Shadow, slot: &Slot) -> State {
    if shadow.spec.version != Some(slot.version.to_string()) {
        return State::ErrorReset;
    }
    match shadow.spec.state {
        // The boot ID from before is unknown, so the node must be seen on the new version even if it is said to be.
        State::MonitoringUpdate => State::RebootedIntoUpdate,
        state => state,
    }
}
