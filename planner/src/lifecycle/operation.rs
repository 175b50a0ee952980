//! The steps that only a NodeOperation has. Its attempt goes in, or its slot if the operation is gone, and the next step
//! comes out.

use models::{
    marks::Mark,
    shadow::{Cause, Commit, Failure, Step},
};

use super::{
    health,
    inputs::Inputs,
    release,
    transition::{Abort, Activity, Decision, Effects, Next},
};
use crate::snapshot::{Attempt, Holder, NodeView, Work};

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
        // Pods may have landed on the node. The request still stands, so the node is drained again later.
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

/// Frees the slot of an operation whose finalizer somebody has removed. The commit and the baseline of the pods went with
/// it, so a node whose drain had begun stays out until its agent has let go of the attempt and the Node is Ready.
pub(super) fn release_when_safe<'a>(
    inputs: &Inputs<'a>,
    holder: Holder<'a>,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    let record = &holder.marks.record;
    let is_out =
        record.drain.as_ref().is_some_and(|drain| drain.attempt == holder.slot.id) && record.returned_at.is_none();
    let Some(problem) = remaining_problem(inputs, holder).filter(|_| is_out) else {
        return release::without_admission(inputs, holder, effects);
    };
    let deadline = *effects.extension.unhealthy_since.get_or_insert(inputs.now) + holder.node.health_timeout();
    effects.timers.wake_at(deadline);
    Decision::stay(Activity::OperationLost { problem, needs_a_person: deadline <= inputs.now })
}

fn remaining_problem(inputs: &Inputs, holder: Holder) -> Option<String> {
    let node = holder.node;
    let progress = node.status().and_then(|status| status.progress(&holder.slot.id));
    if progress.is_some_and(|progress| !matches!(progress.step, Step::Undone | Step::Rebooted)) {
        return Some("the agent has not confirmed that the host is up and will stay up".into());
    }
    if inputs.snapshot.is_leaving_management(node) {
        return None;
    }
    if !node.object.is_ready() {
        return Some("the Node is not Ready".into());
    }
    let shortfall = health::check_resources_and_drivers(inputs, node, holder.slot).err()?;
    Some(shortfall.message)
}
