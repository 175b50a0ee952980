//! Stage 5: the next step of each node that holds a slot. The slots go in, with the analysis and the eligibility. A
//! [`Transition`] for each slot comes out, and a draft of the ledger without the slots that have ended.
//!
//! | The slot's state or [`Phase`] | File |
//! |---|---|
//! | No admission yet, or the admission is lost | `admit.rs` |
//! | `Preparing`, `Draining`, `Rebooting` | `take_out.rs`, with `keep_available.rs` for the steps just before the drain |
//! | `InMaintenance`, or the operation is lost | `operation.rs` |
//! | `Verifying`, `Soaking` | `verify.rs` |
//! | `Aborting`, `Unhealthy` | `abort.rs` |
//! | `Releasing`, or the Node is gone | `release.rs` |
//!
//! Updates, reboots and maintenance share these phases. An attempt begins with the slot, then the claim on the Node, then
//! the admission in the shadow or the NodeOperation. It ends in the reverse order,
//! so that a node is never out of service without a slot.

mod abort;
mod admit;
mod authors;
mod cancel_hooks;
mod early_uncordon;
mod health;
mod hooks;
mod inputs;
mod keep_available;
mod machine;
mod operation;
mod placeholders;
mod release;
mod replacement;
mod slots;
mod take_out;
#[cfg(test)]
mod tests;
mod transition;
mod verify;

use std::{cell::RefCell, collections::BTreeMap};

use models::{
    ledger::Slot,
    shadow::{Cause, Failure},
};
pub(crate) use placeholders::job_prefix;
pub(crate) use slots::give_slot;
#[cfg(test)]
pub(crate) use transition::PlaceholderCount;
pub(crate) use transition::{
    Abort, Activity, Decision, HookWait, KeptOut, NewAdmission, Next, NodeRelease, Placeholders, Transition,
};

use self::{inputs::Inputs, transition::Effects};
use crate::{
    analysis::{Analysis, recovery},
    availability::Room,
    eligibility::{Checkpoint, FleetEligibility},
    ledger_draft::LedgerDraft,
    rollout::Rollouts,
    snapshot::{Attempt, Phase, SlotState, Snapshot, slot_state},
    timed::{Timed, Timers},
};

pub(crate) struct Lifecycle<'a> {
    /// The ledger, without the slots that end in this pass, and with one for each node that was found mid-update.
    pub draft: LedgerDraft,
    pub transitions: Transitions<'a>,
}

/// The transition of each stored slot, by node.
pub(crate) type Transitions<'a> = BTreeMap<&'a str, Transition<'a>>;

pub(crate) fn advance<'a>(
    snapshot: &'a Snapshot<'a>,
    analysis: &'a Analysis<'a>,
    rollouts: &'a Rollouts<'a>,
    eligibility: &'a FleetEligibility<'a>,
) -> Timed<Lifecycle<'a>> {
    let inputs = Inputs {
        snapshot,
        analysis,
        rollouts,
        eligibility,
        room: RefCell::new(Room::new(snapshot)),
        now: snapshot.now,
    };
    let mut timers = Timers::new(snapshot.now);
    let mut draft = rollouts.draft.clone();
    let mut transitions = BTreeMap::new();
    for (name, slot) in &snapshot.cluster.ledger.ledger.slots {
        let transition = advance_slot(&inputs, name, slot);
        timers.include(&transition.effects.timers);
        record(snapshot, name, &transition, &mut draft);
        transitions.insert(name.as_str(), transition);
    }
    slots::adopt(snapshot, &mut draft);
    timers.attach(Lifecycle { draft, transitions })
}

fn advance_slot<'a>(inputs: &Inputs<'a>, name: &'a str, slot: &'a Slot) -> Transition<'a> {
    let extension = inputs.rollouts.draft.extensions.slots.get(&slot.id).cloned().unwrap_or_default();
    let mut effects = Effects::new(inputs.now, extension);
    let mut decision = match slot_state(inputs.snapshot, name, slot) {
        SlotState::NodeGone => release::of_deleted_node(inputs, name, slot, &mut effects),
        SlotState::UnreadableMarks(bad) => Decision::stay(Activity::UnreadableMarks(bad)),
        SlotState::Unknown => Decision::default(),
        SlotState::NotAdmitted(holder) => admit::claim_and_admit(inputs, holder, &mut effects),
        SlotState::AdmissionLost(holder) => match admit::revert_lost_update(inputs, holder) {
            Some(decision) => decision,
            None => release::without_admission(inputs, holder, &mut effects),
        },
        SlotState::OperationMissing => {
            effects.confirm_operation_gone = true;
            Decision::default()
        }
        SlotState::OperationLost(holder) => operation::release_when_safe(inputs, holder, &mut effects),
        SlotState::Admitted(attempt) => advance_attempt(inputs, &attempt, &mut effects),
    };
    // A node that is out for an operation is still due its update, and its status goes on saying so.
    if let Some(node) = inputs.snapshot.node(name).filter(|node| node.has_operation_slot()) {
        decision.due = effects.timers.take(inputs.eligibility.at(node, Checkpoint::Commit)).eligibility.due();
    }
    Transition { slot, decision, effects }
}

fn advance_attempt<'a>(inputs: &Inputs<'a>, attempt: &Attempt<'a>, effects: &mut Effects<'a>) -> Decision<'a> {
    // This note outlives the Node and its shadow. It is the only evidence that the release may be why a Node was deleted.
    let is_down = !attempt.node.object.is_ready() && attempt.marks.record.returned_at.is_none();
    if is_down && attempt.commit().is_some() && !attempt.admission.ended {
        effects.extension.down = true;
    }

    let result = match attempt.phase(inputs.snapshot) {
        Phase::Preparing => take_out::prepare(inputs, attempt, effects),
        Phase::Draining => take_out::drain(inputs, attempt, effects),
        Phase::Rebooting(commit) => take_out::reboot(inputs, attempt, commit, effects),
        Phase::InMaintenance(commit) => operation::keep_in_maintenance(attempt, commit, effects),
        Phase::Verifying => verify::verify(inputs, attempt, effects),
        Phase::Soaking(returned_at) => verify::soak(inputs, attempt, returned_at, effects),
        Phase::LeftVersion => Err(take_out::left_version(attempt).into()),
        Phase::Overwritten => {
            Err(Failure::new(Cause::HandedBack, "the shadow's state was set by somebody else").into())
        }
        Phase::Aborting(failure) => abort::wait_for_revert(inputs, attempt, failure, effects),
        Phase::Unhealthy(failure) => Ok(abort::keep_out_or_repair(inputs, attempt, failure, effects)),
        Phase::Releasing => Ok(release::after_attempt(inputs, attempt, effects)),
    };
    let mut decision = result.unwrap_or_else(|why| abort::begin(attempt, why));
    decision.due.get_or_insert(attempt.version());
    decision
}

/// Writes what a transition means for the ledger into the draft.
fn record(snapshot: &Snapshot, name: &str, transition: &Transition, draft: &mut LedgerDraft) {
    let Transition { slot, effects, .. } = transition;
    draft.extensions.slots.insert(slot.id.clone(), effects.extension.clone());
    if let Some((version, recovery)) = effects.recovery {
        recovery::record(draft, version, name, recovery);
    }
    if let Some(outcome) = effects.outcome {
        slots::free(snapshot, draft, name, slot, outcome);
    }
}
