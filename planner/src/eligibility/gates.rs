//! The last checks before a node is eligible. The node's pods and the readings of its gates go in, and the first closed
//! gate comes out.

use models::policy::Capacity;

use super::{Blocker, Eligibility, Target, Urgency, context::Context};
use crate::{
    cluster::{Gate, Pod, PodHealth},
    snapshot::NodeView,
    timed::Timers,
};

pub(super) fn check<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    target: Target,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let rules = node.rules();
    if let Some(blocker) = check_protected_pods(context, node, timers) {
        return Some(blocker);
    }
    let policy = node.policy?;
    let cluster = context.snapshot.cluster;
    for hook in policy.hooks() {
        if !cluster.fleet.hooks_enabled {
            return Some(Blocker::HooksDisabled(hook));
        }
        if !cluster.hook_templates.contains(hook) {
            return Some(Blocker::MissingHook(hook));
        }
    }
    let availability = node.availability();
    if availability.surge.is_some() && !cluster.fleet.surge_enabled {
        return Some(Blocker::SurgeDisabled);
    }
    if availability.capacity == Capacity::Provision && !cluster.fleet.hooks_enabled {
        return Some(Blocker::PlaceholdersDisabled);
    }

    // A rollback and expedited work skip the policy's own gates.
    if target.urgency != Urgency::Ordinary {
        return None;
    }
    let is_blocking = |pod: &&Pod| rules.blocking_pods.iter().any(|selector| selector.matches(&pod.group.labels));
    if let Some(pod) = node.pods().iter().find(is_blocking) {
        return Some(Blocker::BlockingPod(pod));
    }
    check_readings(context, node, target, timers)
}

/// Adds the gates that must be read for an idle node, because it has passed every check before them.
pub(super) fn add_those_to_read<'a>(gates: &mut Vec<&'a Gate>, node: &NodeView<'a>, eligibility: &Eligibility) {
    let has_reached_gates = matches!(
        eligibility,
        Eligibility::Eligible(Target { urgency: Urgency::Ordinary, .. })
            | Eligibility::Blocked(_, Blocker::ClosedGate { .. })
    );
    let Some(policy) = node.policy.filter(|_| has_reached_gates) else { return };
    for gate in &policy.gates {
        if !gates.contains(&gate) {
            gates.push(gate);
        }
    }
}

/// A pod that stays on the node goes down with the reboot, so its protection counts as much as an evicted pod's.
fn check_protected_pods<'a>(context: &Context, node: &NodeView<'a>, timers: &mut Timers) -> Option<Blocker<'a>> {
    let drain = &node.rules().drain;
    // Nearly every pod is ruled out here, without a look at its group.
    let may_be_protected = |pod: &&Pod| pod.protected_until.is_some() || drain.block_on_unmanaged;
    for pod in node.pods().iter().filter(may_be_protected) {
        if pod.health == PodHealth::Terminating || drain.skips(&pod.group.labels) {
            continue;
        }
        if let Some(why) = drain.protection(pod.group.role, pod.protected_until, context.snapshot.now) {
            if let Some(until) = pod.protected_until {
                timers.wake_at(until);
            }
            return Some(Blocker::ProtectedPod { pod, why });
        }
    }
    None
}

fn check_readings<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    target: Target,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let snapshot = context.snapshot;
    for gate in &node.policy?.gates {
        // A reading from before the firing does not count. Another policy may have had the same gate read just then.
        let firing = timers.take(context.triggers.firing(&context.calendar, node, Some(target.work)));
        let reading = snapshot.cluster.gates.get(gate).filter(|reading| Some(reading.at) >= firing);
        let Some(closed) = reading.and_then(|reading| reading.fresh(snapshot.now)) else {
            return Some(Blocker::ClosedGate { gate, why: None });
        };
        if let Some(why) = closed {
            return Some(Blocker::ClosedGate { gate, why: Some(why) });
        }
    }
    None
}
