//! Whether a node may be cordoned at this time. The node goes in, and a blocker comes out if a window or a freeze says no.

use super::{Blocker, Target, Urgency, WindowState, context::Context, target::active_expedite};
use crate::{snapshot::NodeView, timed::Timers};

pub(super) fn check<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    target: Target,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let now = context.snapshot.now;
    if let Some(standstill) = context.snapshot.standstill {
        return Some(Blocker::Standstill(standstill));
    }
    let crosses_freezes = if target.work.is_update() {
        active_expedite(node.rules(), now).is_some_and(|expedite| expedite.cross_freezes)
    } else {
        target.urgency == Urgency::Expedited && node.operation.is_some_and(|operation| operation.spec.cross_freezes)
    };
    if target.urgency == Urgency::Rollback || crosses_freezes {
        return None;
    }

    let policy = node.policy?;
    let window = if target.urgency == Urgency::Expedited {
        context.calendar.freezes_only(policy)
    } else {
        let eligible_since = context.triggers.eligible_since(node, Some(target.work));
        context.calendar.window(policy, eligible_since.unwrap_or(now))
    };
    match timers.take(window) {
        WindowState::Open => None,
        WindowState::Closed { opens } => Some(Blocker::OutsideWindow { opens }),
        WindowState::Frozen { reason, ends, opens } => Some(Blocker::Frozen { reason, ends, opens }),
    }
}
