//! Encodes a phase as a shadow's spec. A transition goes in, and the spec's `state` and `admission` come out.
//!
//! The five states are those of Brupop 1.4, and are released. `snapshot/attempt.rs` decodes what this file writes.

use models::{
    ledger::Slot,
    shadow::{Admission, Baseline, BottlerocketShadowSpec, State},
    time::Time,
};

use super::activities::failure_of;
use crate::{
    cluster::Shadow,
    lifecycle::{NewAdmission, Next, Transition},
    snapshot::NodeView,
};

/// The spec of a node after its transition, or `None` if it stays as it is.
pub(super) fn after_transition(node: &NodeView, transition: &Transition, now: Time) -> Option<BottlerocketShadowSpec> {
    let shadow = node.shadow?;
    let next = transition.decision.next.as_ref()?;
    // Most nodes with a slot only go on draining. Copying each admission to find it unchanged would slow every pass.
    if matches!(next, Next::KeepDraining) && is_draining_as_ordered(node, shadow) {
        return None;
    }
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
    Some(encode(shadow, state, admission, now))
}

/// Whether the stored spec already orders the drain, under the present rules of the node's policy.
fn is_draining_as_ordered(node: &NodeView, shadow: &Shadow) -> bool {
    let spec = &shadow.spec;
    let Some(admission) = node.admission() else { return false };
    spec.state == State::RebootedIntoUpdate
        && admission.drain == node.rules().drain
        && spec.version == Some(admission.order.version.to_string())
        && spec.since().is_some()
        && spec.download.is_none()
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

fn encode(shadow: &Shadow, state: State, admission: Admission, now: Time) -> BottlerocketShadowSpec {
    let is_same_state = shadow.spec.state == state && shadow.spec.admission.is_some();
    let state_since = shadow.spec.since().filter(|_| is_same_state).unwrap_or(now);
    BottlerocketShadowSpec {
        state,
        version: Some(admission.order.version.to_string()),
        state_transition_timestamp: Some(state_since.to_rfc3339()),
        admission: Some(admission.into()),
        download: None,
        // A node that looks past the waves goes on doing so. What it has seen there may be the reason for this update.
        look_past_waves: shadow.spec.look_past_waves,
    }
}
