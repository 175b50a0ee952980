//! Whether a Linux node is due a reboot, and whether its host can take one. The agent's report goes in. `RebootDue` comes out
//! for a node that is to have an automatic request, or else the reason why it has none.
//!
//! A Linux node is never eligible for an update. Its reboot is assessed as any other operation is.

use models::{linux::RebootNeed, time::Span};

use super::{Blocker, Eligibility, Idle, Target};
use crate::{
    snapshot::{NodeView, Snapshot, Work},
    timed::Timers,
};

/// An agent that runs has checked this long after its node is Ready. Its command may take a minute of that.
const CHECK_TIMEOUT: Span = Span::minutes(3);

pub(super) fn select<'a>(snapshot: &Snapshot, node: &NodeView<'a>, timers: &mut Timers) -> Eligibility<'a> {
    find_need(snapshot, node, timers).map_or_else(|blocker| Eligibility::Blocked(None, blocker), Eligibility::Idle)
}

fn find_need<'a>(snapshot: &Snapshot, node: &NodeView<'a>, timers: &mut Timers) -> Result<Idle<'a>, Blocker<'a>> {
    let agent = node.report().ok_or(Blocker::NoAgent)?;
    if let Some(fault) = node.host_fault() {
        return Err(Blocker::CheckFailed(fault));
    }
    let report = node.linux_report().ok_or_else(|| not_checked(snapshot, node, timers))?;
    let due = match report.need() {
        RebootNeed::Unchecked => return Err(not_checked(snapshot, node, timers)),
        RebootNeed::CheckFailed(error) => return Err(Blocker::CheckFailed(error)),
        RebootNeed::NotDue => return Ok(Idle::NoRebootDue { report, checked_at: agent.checked_at }),
        RebootNeed::StillDue(due) if !is_retried(node) => return Err(Blocker::StillDue(due)),
        RebootNeed::StillDue(due) | RebootNeed::Due(due) => due,
    };
    if snapshot.cluster.is_decommissioning() {
        return Err(Blocker::Decommissioned);
    }
    if is_request_in_the_way(snapshot, node) {
        return Err(Blocker::RequestInTheWay);
    }
    Ok(Idle::RebootDue(due))
}

fn not_checked<'a>(snapshot: &Snapshot, node: &NodeView, timers: &mut Timers) -> Blocker<'a> {
    let Some(ready_since) = node.object.ready_since else { return Blocker::NotReady };
    let overdue_at = ready_since + CHECK_TIMEOUT;
    timers.wake_at(overdue_at);
    Blocker::RebootNotChecked { is_overdue: overdue_at <= snapshot.now }
}

/// Whether somebody wants the node rebooted once more in this boot. A later retry of a failed attempt overwrites the
/// annotation, so the request counts too.
fn is_retried(node: &NodeView) -> bool {
    let retried = node.shadow.and_then(|shadow| shadow.retried.as_deref());
    retried == Some(&node.object.boot_id) || node.is_due_a_reboot()
}

/// A request that keeps overwriting the controller's is not replaced, or the two would take turns for ever.
fn is_request_in_the_way(snapshot: &Snapshot, node: &NodeView) -> bool {
    match snapshot.cluster.operations.get(node.name) {
        None => false,
        Some(Err(_)) => true,
        Some(Ok(operation)) if operation.deleting => !operation.finalizers_with_ours(false).is_empty(),
        Some(Ok(operation)) => {
            let was_never_due = node.requested_work().is_none() && operation.status.attempts_for_request() == 0;
            operation.is_overwritten && was_never_due
        }
    }
}

/// Blocks any reboot of a Linux node whose host is busy or cannot be rebooted. Maintenance reboots nothing.
pub(super) fn check_host<'a>(node: &NodeView<'a>, target: Target) -> Option<Blocker<'a>> {
    if target.work != Work::Reboot {
        return None;
    }
    node.host_fault().map(Blocker::CheckFailed).or(node.host_obstacle().map(Blocker::HostBusy))
}
