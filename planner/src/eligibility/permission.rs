//! Whether the operator may update a node at all. The node goes in, and a blocker comes out if it has no valid policy, or
//! if somebody has said no.

use models::{names, pause::Pause, policy::Limit, time::Time};

use super::Blocker;
use crate::{
    snapshot::{NodeView, Snapshot},
    timed::Timers,
};

/// Blocks a node that no valid policy governs.
pub(super) fn check_policy<'a>(snapshot: &Snapshot, node: &NodeView<'a>, timers: &mut Timers) -> Option<Blocker<'a>> {
    if let Some(policy) = node.policy {
        let mistake = policy.rules.as_ref().err()?;
        return Some(Blocker::InvalidPolicy { policy: &policy.name, mistake });
    }
    if !node.object.managed {
        return Some(Blocker::Unmanaged);
    }
    let cluster = snapshot.cluster;
    let has_default = cluster.policies.get(names::DEFAULT_POLICY).is_some_and(|policy| policy.generated);
    let Some(lost_at) = node.policy_lost.filter(|_| has_default) else { return Some(Blocker::NoPolicy) };
    let adopted_at = cluster.fleet.adopt_after.map(|wait| lost_at + wait);
    if let Some(adopted_at) = adopted_at {
        timers.wake_at(adopted_at);
    }
    Some(Blocker::PolicyLost { adopted_at })
}

/// Blocks a node that is paused or held, or that somebody is removing.
pub(super) fn check_vetoes<'a>(
    snapshot: &Snapshot<'a>,
    node: &NodeView<'a>,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let cluster = snapshot.cluster;
    let rules = node.rules();
    if cluster.is_decommissioning() {
        return Some(Blocker::Decommissioned);
    }
    if let Some(pause) = in_force(&cluster.ledger.paused, snapshot.now, timers) {
        return Some(Blocker::FleetPaused(pause));
    }
    if cluster.fleet.paused {
        return Some(Blocker::FleetPausedByChart);
    }
    if let Some(policy) = node.policy {
        if let Some(pause) = in_force(&policy.paused, snapshot.now, timers) {
            return Some(Blocker::PolicyPaused { policy: &policy.name, pause });
        }
        if policy.paused_by_spec {
            return Some(Blocker::PolicyPausedBySpec(&policy.name));
        }
        if is_zero(rules.max_unavailable) {
            return Some(Blocker::PolicyLimitIsZero(&policy.name));
        }
    }
    if is_zero(cluster.fleet.max_unavailable) {
        return Some(Blocker::FleetLimitIsZero);
    }
    if let Some(hold) = in_force(&node.object.hold, snapshot.now, timers) {
        return Some(Blocker::Held(hold));
    }
    if node.object.do_not_disrupt && rules.drain.respect_do_not_disrupt {
        return Some(Blocker::DoNotDisrupt);
    }
    if let Some(remover) = node.object.remover() {
        return Some(Blocker::BeingRemoved(remover));
    }
    let machine = node.object.machine.as_ref().and_then(|name| cluster.machines.as_ref()?.known.get(name));
    if machine.is_some_and(|machine| machine.deleting) {
        return Some(Blocker::MachineBeingDeleted);
    }
    None
}

/// The pause, unless it has lapsed.
fn in_force<'a>(pause: &'a Option<Pause>, now: Time, timers: &mut Timers) -> Option<&'a Pause> {
    let pause = pause.as_ref().filter(|pause| pause.is_in_force(now))?;
    if let Some(until) = pause.until {
        timers.wake_at(until);
    }
    Some(pause)
}

/// Any percentage above zero allows at least one node, so a fleet of one tells whether a limit is zero.
fn is_zero(limit: Limit) -> bool {
    limit.of(1) == 0
}
