//! `action: Rollback`: failures and the nodes' histories go in, and the version that each node returns to comes out.
//!
//! Only a failure that begins within a node's rollback window reboots it. The window is `healthTimeout` plus the soak,
//! counted from the node's return to service, and again from the arrival of its first replicas.

use models::{
    drain::Role,
    ledger::Blame,
    shadow::{Cause, Past},
    time::{Span, Time},
    version::Version,
};

use crate::{member::Member, pass::Pass, status};

/// Keeps the rollback windows, and notes the versions that some node is to be taken back from.
pub(crate) fn note(pass: &mut Pass) {
    for member in pass.members {
        let returned_at = member.returned_at().or_else(|| has_just_succeeded(member).then_some(pass.now));
        let opened = returned_at.filter(|_| member.admission().is_some() || is_open(pass, member));
        pass.conditions[member].rollback_window = opened;
        if let Some(running) = member.running.as_ref().filter(|_| target(pass, member).is_some()) {
            pass.rollbacks.entry(running).or_insert(member.name);
        }
    }
}

/// The version that a node is to return to, if the one that it runs has failed on it within its rollback window.
pub(crate) fn target<'w>(pass: &Pass, member: &Member<'w>) -> Option<&'w Version> {
    if !member.rolls_back() || member.report()?.version_lock.is_some() {
        return None;
    }
    let update = member.last_update()?;
    let slot = member.admission().and_then(|admission| pass.extensions.slots.get(&admission.id));
    let failed_late = slot.is_some_and(|slot| slot.failed_late);
    let failed_node = !failed_late && update.failure.as_ref().is_some_and(|failure| failure.cause == Cause::Unhealthy);
    let is_unhealthy = match member.admission() {
        // A retry forgets the failure in the ledger, but the node is as unhealthy as before.
        Some(admission) if admission.order.attempt == update.attempt => failed_node && admission.failure.is_some(),
        Some(admission) if admission.repair => failed_node,
        _ => failed_node && blame(pass, member, &update.to).is_some(),
    };
    // Two bad versions must not take turns.
    let from = update.from.as_ref().filter(|from| **from != update.to && !has_failed_with(member, from))?;
    (is_unhealthy || failed_workload(pass, member, update).is_some()).then_some(from)
}

/// The failure of a workload that began within the rollback window of `update`, while it stands.
pub(crate) fn failed_workload<'p>(pass: &'p Pass, member: &Member, update: &Past) -> Option<&'p Blame> {
    let early = pass.extensions.failure(&update.to, member.name)?.early;
    blame(pass, member, &update.to).filter(|blame| early && blame.revision.is_some())
}

/// Whether a node has left `version` after failing on it, and that failure stands.
pub(crate) fn has_left(pass: &Pass, member: &Member, version: &Version) -> bool {
    blame(pass, member, version).is_some() && !member.runs(version) && has_failed_with(member, version)
}

/// Whether trouble that began at `since` is within the node's rollback window.
pub(crate) fn is_in_window(member: &Member, since: Time) -> bool {
    let Some(returned_at) = member.returned_at() else { return false };
    let after_arrival = |arrival: Time| arrival <= since && since <= arrival + length(member);
    since <= returned_at + length(member) || first_arrival(member).is_some_and(after_arrival)
}

/// Whether the node's update is over and not yet in its history. The Node's record of the return may be gone by then, if
/// the writes to the status have met conflicts.
fn has_just_succeeded(member: &Member) -> bool {
    member.admission().is_some_and(|admission| {
        admission.ended && admission.failure.is_none() && !status::is_recorded(member, &admission.order)
    })
}

/// Whether the window of a node that has given up its slot is still to come or to end, or holds an open doubt.
fn is_open(pass: &mut Pass, member: &Member) -> bool {
    let Some(running) = &member.running else { return false };
    let is_watched = pass.ledger.releases.get(running).is_some_and(|release| release.watch.is_some());
    let Some(arrival) = first_arrival(member) else { return is_watched };
    let opened = arrival.max(member.returned_at().unwrap_or(arrival));
    is_watched && (!pass.is_past(opened + length(member)) || pass.doubt_on(running, member.name).is_some())
}

fn length(member: &Member) -> Span {
    member.health_timeout() + member.soak()
}

/// When the first of the node's present replicas was scheduled to it, of those that came after its reboot.
fn first_arrival(member: &Member) -> Option<Time> {
    let rebooted_at = member.rebooted_at()?.timestamp();
    let replicas = member.pods.iter().filter(|pod| pod.group.role == Role::Replica);
    replicas.map(|pod| pod.scheduled()).filter(|scheduled| scheduled.timestamp() >= rebooted_at).min()
}

fn blame<'p>(pass: &'p Pass, member: &Member, version: &Version) -> Option<&'p Blame> {
    pass.ledger.releases.get(version)?.failures.get(member.name)
}

/// Whether the node's last attempt at `version` got it there, and left it or its workloads unhealthy.
fn has_failed_with(member: &Member, version: &Version) -> bool {
    let last = member.status().and_then(|status| status.history.iter().rfind(|past| past.to == *version));
    let cause = last.and_then(|past| Some(past.failure.as_ref()?.cause));
    matches!(cause, Some(Cause::Unhealthy | Cause::WorkloadsFailed))
}
