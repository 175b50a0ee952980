//! What a node's NodeOperation asks of it. The node goes in. A [`Target`] comes out, or the reason why it has none.

use models::time::Span;

use super::{Blocker, Eligibility, Idle, Target, Urgency, context::Context};
use crate::{
    rollout::RolloutState,
    snapshot::{NodeView, Work},
    timed::Timers,
};

/// An agent that runs, and knows operations, answers within a second.
const ANSWER_TIMEOUT: Span = Span::seconds(15);

/// Selects the requested work. `Eligible` here means only that the node's agent can carry it out.
pub(super) fn select<'a>(context: &Context, node: &NodeView<'a>, timers: &mut Timers) -> Eligibility<'a> {
    let Some(operation) = node.operation.filter(|operation| !operation.deleting) else {
        return Eligibility::Idle(Idle::RequestWithdrawn);
    };
    let Some(work) = node.requested_work() else { return Eligibility::Idle(Idle::OtherBoot) };

    let now = context.snapshot.now;
    let requested_at = operation.requested_at();
    // The agent reports its progress in the shadow, so it needs that too.
    if requested_at.is_none() || !operation.status.is_answered_by(&node.object.uid) || node.report().is_none() {
        let overdue_at = requested_at.unwrap_or(now) + ANSWER_TIMEOUT;
        timers.wake_at(overdue_at);
        return Eligibility::Blocked(None, Blocker::AgentHasNotAnswered { is_overdue: overdue_at <= now });
    }
    let is_urgent = work == Work::Maintenance || operation.spec.now;
    Eligibility::Eligible(Target { work, urgency: if is_urgent { Urgency::Expedited } else { Urgency::Ordinary } })
}

/// Blocks a requested reboot while the policy's reboots are stopped. An ordinary update of the node waits too, since it would
/// be that reboot.
pub(super) fn check_stopped_reboots<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    target: Target,
) -> Option<Blocker<'a>> {
    let policy = node.policy_name();
    let stop = context.rollouts.draft.extensions.reboot_stop(policy)?;
    let is_urgent_update = target.work.is_update() && target.urgency != Urgency::Ordinary;
    (node.is_due_a_reboot() && !is_urgent_update).then_some(Blocker::RebootsStopped { policy, stop })
}

/// Picks the work that goes first, for a node whose update and operation could both begin.
pub(super) fn first_of<'a>(
    context: &Context,
    node: &NodeView,
    update: Target<'a>,
    operation: Target<'a>,
) -> Target<'a> {
    if operation.work == Work::Maintenance {
        return operation;
    }
    // An update is a reboot too, so the node reboots once for both. But the soak of a canary can take days.
    let rollout = RolloutState::of(&context.rollouts.draft.ledger, update.work.stored_version(), node.policy_name());
    let canary_soaks = matches!(rollout, RolloutState::Canary { last_updated: Some(_), .. });
    if canary_soaks && operation.urgency == Urgency::Expedited && update.urgency != Urgency::Rollback {
        return operation;
    }
    update
}
