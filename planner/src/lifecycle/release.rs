//! The end of a slot. A slot whose attempt is over goes in. The Node's last marks come out in one pass, and the slot's
//! outcome in a later one, once those marks are written.

use models::{
    ledger::Slot,
    marks::{Mark, Marks},
    time::{Span, Time},
};

use super::{
    cancel_hooks,
    inputs::Inputs,
    machine,
    transition::{Activity, Decision, Effects, NodeRelease, Outcome},
};
use crate::snapshot::{Attempt, Holder};

/// `Releasing`: frees the slot of an attempt that has ended, once the attempt is in the shadow's history.
pub(super) fn after_attempt<'a>(inputs: &Inputs<'a>, attempt: &Attempt<'a>, effects: &mut Effects<'a>) -> Decision<'a> {
    let Attempt { node, shadow, marks, slot, admission } = *attempt;
    let outcome = if admission.failure.is_none() { Outcome::Done } else { Outcome::NotDone };
    let outcome = node.is_recorded(&admission.order).then_some(outcome);
    release(inputs, Holder { node, shadow, marks, slot }, outcome, effects)
}

/// Frees a slot whose admission is lost, and that has nothing to revert.
pub(super) fn without_admission<'a>(
    inputs: &Inputs<'a>,
    holder: Holder<'a>,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    release(inputs, holder, Some(Outcome::NotDone), effects)
}

/// Frees the slot of a Node that has been deleted, once the API server has confirmed that.
pub(super) fn of_deleted_node<'a>(
    inputs: &Inputs<'a>,
    node: &'a str,
    slot: &'a Slot,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    let is_machine_clear = machine::set_protection(inputs, slot, false, effects);
    if !is_released(inputs, slot) {
        effects.release = Some(NodeRelease::ConfirmGone);
    } else if is_machine_clear && cancel_hooks::run(inputs, node, slot, effects).is_none() {
        effects.outcome = Some(if effects.extension.down { Outcome::Vanished } else { Outcome::NotDone });
    }
    Decision::default()
}

/// Takes the marks off the Node and its Machine, and runs any `afterCancel` hooks. After that the slot ends with `outcome`, unless that is `None`.
fn release<'a>(
    inputs: &Inputs<'a>,
    holder: Holder<'a>,
    outcome: Option<Outcome>,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    let is_machine_clear = machine::set_protection(inputs, holder.slot, false, effects);
    let mut activity = if is_machine_clear { Activity::ReleasingSlot } else { Activity::UnprotectingMachine };
    if !is_released(inputs, holder.slot) {
        let marks = if owns_marks(holder) { without_update(inputs, holder.marks) } else { holder.marks.clone() };
        effects.release = Some(NodeRelease::WriteMarks(marks.into()));
    } else if outcome == Some(Outcome::NotDone)
        && let Some(wait) = cancel_hooks::run(inputs, holder.node.name, holder.slot, effects)
    {
        activity = wait;
    } else if outcome == Some(Outcome::NotDone)
        && let Some(until) = rejoining_until(inputs, holder, effects)
    {
        activity = Activity::Rejoining { until };
    } else if is_machine_clear {
        effects.outcome = outcome;
    }
    Decision { due: Some(&holder.slot.version), ..Decision::stay(activity) }
}

/// Until when a node that was not updated keeps its slot for its load balancers, if the attempt may have taken it out of
/// them. A node that was updated has waited during its soak.
fn rejoining_until(inputs: &Inputs, holder: Holder, effects: &mut Effects) -> Option<Time> {
    let wait = effects.extension.load_balancer_rejoin?;
    let node = holder.node;
    let admission = node.admission()?;
    let may_have_been_excluded = admission.draining_since.is_some() && admission.drain.load_balancer_wait > Span::ZERO;
    let may_have_rebooted = admission.repair || node.commit().is_some();
    if !(may_have_been_excluded || may_have_rebooted) || inputs.snapshot.is_leaving_management(node) {
        return None;
    }
    let until = *effects.extension.rejoining_since.get_or_insert(inputs.now) + wait;
    effects.timers.wake_at(until);
    (inputs.now < until).then_some(until)
}

fn is_released(inputs: &Inputs, slot: &Slot) -> bool {
    inputs.snapshot.cluster.released_slots.contains(&slot.id)
}

/// Whether the Node's marks are this slot's to take off. They are not if a later update has claimed or admitted the node.
fn owns_marks(holder: Holder) -> bool {
    match &holder.marks.record.claim {
        Some(claim) => *claim == holder.slot.id,
        None => holder.node.admission().is_none_or(|admission| admission.id == holder.slot.id),
    }
}

/// The marks that a Node keeps after its update.
fn without_update(inputs: &Inputs, marks: &Marks) -> Marks {
    let mut marks = marks.clone();
    let was_drained = marks.record.drain.take().is_some_and(|drain| drain.unblocked);
    marks.record.claim = None;
    marks.record.returned_at = None;
    for mark in Mark::OUT_OF_SERVICE {
        marks.remove(mark);
    }
    marks.remove(Mark::Steering);
    marks.allow_remediation();

    // A drained node looks unneeded to autoscalers until the next drain fills it again, so it stays protected for a while.
    let grace = inputs.snapshot.cluster.fleet.autoscaler_grace;
    if was_drained && grace > Span::ZERO {
        marks.record.protected_until = Some(inputs.now + grace);
    } else {
        marks.record.protected_until = None;
        for mark in Mark::PROTECTION {
            marks.remove(mark);
        }
    }
    marks
}
