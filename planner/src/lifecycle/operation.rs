//! The steps that only a NodeOperation has. Its attempt goes in, or its slot if the operation is gone, and the next step
//! comes out.

use models::{
    marks::Mark,
    shadow::{Cause, Commit, Failure, Step},
    time::Span,
};

use super::{
    inputs::Inputs,
    release,
    transition::{Abort, Activity, Decision, Effects, Next},
};
use crate::{
    eligibility::{Checkpoint, Eligibility},
    snapshot::{Attempt, Holder, NodeView, Origin, Work},
};

/// A tool that uncordons the node each time causes no more than one drain in this time.
const REPEATED_DRAIN_INTERVAL: Span = Span::minutes(1);

/// Whether the node's operation is still the request that `work` was admitted for.
pub(super) fn still_asks_for(node: &NodeView, work: Work) -> bool {
    node.requested_at().is_some() && node.requested_work() == Some(work)
}

/// `InMaintenance`: keeps the node out of service, whatever its state, until its request is withdrawn. This wait has no
/// deadline, because only the person at the hardware knows when it is over.
pub(super) fn keep_in_maintenance<'a>(
    attempt: &Attempt<'a>,
    commit: &Commit,
    effects: &mut Effects,
) -> Result<Decision<'a>, Abort<'a>> {
    let node = attempt.node;
    if !still_asks_for(node, Work::Maintenance) {
        return Ok(Decision::enter(Next::Verify, Activity::Back));
    }
    if !attempt.marks.has(Mark::Cordon) {
        // Pods may have landed on the node. The request still stands, so `drain_again` follows.
        if node.object.is_ready() {
            return Err(Failure::new(Cause::Interrupted, "somebody uncordoned the node during its maintenance").into());
        }
        let mut marks = attempt.marks.clone();
        marks.add(Mark::Cordon);
        effects.set_marks(attempt, marks);
    }
    let reason = node.operation.and_then(|operation| operation.spec.reason.as_deref());
    Ok(Decision::stay(Activity::InMaintenance { since: commit.at, reason }))
}

/// Drains a node again, in the slot that it has, after somebody has uncordoned it during its maintenance. The person at
/// the hardware may switch it off at any moment, so no other node may have the slot meanwhile.
///
/// Returns `None` if that does not apply, or if no drain is allowed now.
pub(super) fn drain_again<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    failure: &Failure,
    effects: &mut Effects,
) -> Option<Decision<'a>> {
    let node = attempt.node;
    let was_interrupted = attempt.work() == Work::Maintenance && failure.cause == Cause::Interrupted;
    if !was_interrupted || !still_asks_for(node, Work::Maintenance) || !attempt.is_reverted() || !node.object.is_ready()
    {
        return None;
    }
    let assessment = effects.timers.take(inputs.eligibility.operation_at(node, Checkpoint::Cordon));
    if !matches!(assessment.eligibility, Eligibility::Eligible(_)) {
        return None;
    }
    let not_before = attempt.admission.order.since + REPEATED_DRAIN_INTERVAL;
    if attempt.origin() == Origin::Repair && inputs.now < not_before {
        effects.timers.wake_at(not_before);
        return Some(Decision::stay(Activity::Aborting(failure.clone().into())));
    }
    let order = inputs.eligibility.order(node, node.operation?.next_attempt(), Work::Maintenance);
    Some(Decision::enter(Next::Repair(order), Activity::AwaitingAgent))
}

/// Frees the slot of an operation whose finalizer somebody has removed. The commit and the baseline of the pods went with
/// it, so a node whose drain had begun stays out until its agent has let go of the attempt and the Node is Ready.
pub(super) fn release_when_safe<'a>(
    inputs: &Inputs<'a>,
    holder: Holder<'a>,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    let record = &holder.marks.record;
    let is_out = record.claim.as_ref() == Some(&holder.slot.id) && record.returned_at.is_none();
    let drain = record.drain.as_ref().filter(|_| is_out);
    let Some(problem) = drain.and_then(|drain| remaining_problem(inputs, holder.node, &drain.attempt)) else {
        return release::without_admission(inputs, holder, effects);
    };
    let deadline = *effects.extension.unhealthy_since.get_or_insert(inputs.now) + holder.node.health_timeout();
    effects.timers.wake_at(deadline);
    Decision::stay(Activity::OperationLost { problem, needs_a_person: deadline <= inputs.now })
}

fn remaining_problem(inputs: &Inputs, node: &NodeView, attempt: &str) -> Option<String> {
    let progress = node.status().and_then(|status| status.progress(attempt));
    if progress.is_some_and(|progress| !matches!(progress.step, Step::Undone | Step::Rebooted)) {
        return Some("the agent has not confirmed that the host is up and will stay up".into());
    }
    let must_be_ready = !inputs.snapshot.is_leaving_management(node);
    (must_be_ready && !node.object.is_ready()).then(|| "the Node is not Ready".into())
}
