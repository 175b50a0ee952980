//! Whether a node is in a state to be drained. The node goes in, and a blocker comes out if it is not.

use models::time::Span;

use super::{Blocker, Target, Urgency, context::Context};
use crate::{
    snapshot::{NodeView, Work},
    timed::Timers,
};

pub(super) fn check<'a>(
    context: &Context,
    node: &NodeView<'a>,
    target: Target,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let object = node.object;
    if let Err(bad) = &object.marks {
        return Some(Blocker::UnreadableMarks(bad));
    }
    if !object.is_ready() {
        return Some(Blocker::NotReady);
    }
    // People often cordon a node before they think of asking for maintenance. Their cordon outlasts it.
    if node.is_cordoned_by_another() && target.work != Work::Maintenance {
        return Some(Blocker::CordonedByAnother);
    }
    if object.boot_id.is_empty() {
        return Some(Blocker::NoBootId);
    }
    if context.has_one_ready_node_left {
        return Some(Blocker::LastReadyNode);
    }
    // A Machine that is not known cannot be protected from remediation during the reboot.
    if let Some(machines) = &context.snapshot.cluster.machines
        && let Some(name) = &object.machine
        && !machines.known.contains_key(name)
    {
        return Some(if machines.listed { Blocker::MachineNotFound(name) } else { Blocker::MachineNotReadYet(name) });
    }

    let min_age = node.rules().min_node_age;
    let old_enough_at = object.created + min_age;
    let heeds_age = match target.work {
        Work::Update(_) => target.urgency != Urgency::Rollback,
        Work::Reboot | Work::Maintenance => node.is_due_an_automatic_reboot() && target.urgency == Urgency::Ordinary,
    };
    if min_age > Span::ZERO && heeds_age && context.snapshot.now < old_enough_at {
        timers.wake_at(old_enough_at);
        return Some(Blocker::NodeTooNew { until: old_enough_at });
    }
    None
}
