//! Which nodes roll back. A node's history and the ledger's failures and requests go in, and the version that the node is
//! to return to comes out.
//!
//! Under `action: Rollback`, only a failure that begins within the node's *rollback window* reboots it. The window is
//! `healthTimeout` plus the soak. It counts from the node's return to service, and again from its first replica's arrival.

use models::{
    attribution,
    drain::Role,
    ledger::{Blame, Release},
    shadow::{Cause, Past},
    time::{Span, Time},
    version::Version,
};

use crate::{ledger_draft::LedgerDraft, snapshot::NodeView};

/// The key under which a release's failures hold a requested rollback. No node can have this name, so nothing but a retry
/// withdraws that failure. The failure is what keeps the halt, also under release 2.0.
pub(crate) const ROLLED_BACK: &str = "(rollback)";

/// Whether somebody has asked to roll back from a release, with no retry since.
pub fn is_rolled_back(release: &Release) -> bool {
    release.failures.contains_key(ROLLED_BACK)
}

/// Why a node cannot return to the version that it ran before.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NoWayBack<'a> {
    /// The history has no update that brought the running version.
    NoEarlierVersion,
    LockedByHost,
    /// This earlier version has failed on the node too, so two bad versions would take turns.
    HasFailed(&'a Version),
    Withdrawn(&'a Version),
    Halted(&'a Version),
    /// The node was downgraded from this version, so somebody has wanted the node off it.
    Newer(&'a Version),
    Skipped(&'a Version),
}

/// The version that a node is to return to, if a person has asked for that, or if the version that it runs has failed on
/// it within its rollback window.
pub(crate) fn target<'a>(draft: &LedgerDraft, node: &NodeView<'a>) -> Option<&'a Version> {
    if is_requested(draft, node)
        && let Ok(previous) = version_on_request(draft, node)
    {
        return Some(previous);
    }
    if !node.rolls_back_on_failure() {
        return None;
    }
    let update = node.last_update()?;
    let previous = previous_version(node).ok()?;
    let has_failed = is_node_unhealthy(draft, node, update) || failed_workload(draft, node, update).is_some();
    has_failed.then_some(previous)
}

/// The version that a requested rollback takes the node to. That is never a newer or a halted one, so that a rollback
/// cannot bring back a release that the node has fled.
pub(crate) fn version_on_request<'a>(draft: &LedgerDraft, node: &NodeView<'a>) -> Result<&'a Version, NoWayBack<'a>> {
    let previous = previous_version(node)?;
    check_requested_return(draft, node, node.running.as_ref(), previous)
}

/// Returns `previous`, if a request may take the node back to it from the version `from`.
pub(crate) fn check_requested_return<'a>(
    draft: &LedgerDraft,
    node: &NodeView,
    from: Option<&Version>,
    previous: &'a Version,
) -> Result<&'a Version, NoWayBack<'a>> {
    if draft.ledger.halt(previous).is_some() {
        return Err(NoWayBack::Halted(previous));
    }
    if from < Some(previous) {
        return Err(NoWayBack::Newer(previous));
    }
    if node.rules().skip.contains(previous) {
        return Err(NoWayBack::Skipped(previous));
    }
    Ok(previous)
}

/// Why a node stays although a person has asked it to roll back, if it does.
pub(crate) fn why_stuck<'a>(draft: &LedgerDraft, node: &NodeView<'a>) -> Option<NoWayBack<'a>> {
    if is_requested(draft, node) { version_on_request(draft, node).err() } else { None }
}

/// Whether a person has asked the node to leave the version that it runs.
pub(super) fn is_requested(draft: &LedgerDraft, node: &NodeView) -> bool {
    requested_by(draft, node).is_some()
}

/// Who has asked the node to leave the version that it runs, if anybody has. A request does not cover a later update, such
/// as an automatic rollback to that version.
pub(crate) fn requested_by<'d>(draft: &'d LedgerDraft, node: &NodeView) -> Option<&'d str> {
    let running = node.running.as_ref()?;
    let recorded = &draft.extensions.releases.get(running)?.rollbacks;
    let recorded_at = recorded.recorded_at(node.name, node.policy_name())?;
    // Release 2.0 carries out a retry without clearing the record.
    let still_stands = draft.failure(running, ROLLED_BACK).is_some();
    let covers_the_update = node.last_update().is_some_and(|update| update.started <= recorded_at);
    if !still_stands || !covers_the_update {
        return None;
    }
    Some(recorded.authors.get(&recorded_at).map_or(attribution::UNKNOWN, String::as_str))
}

fn previous_version<'a>(node: &NodeView<'a>) -> Result<&'a Version, NoWayBack<'a>> {
    let update = node.last_update().ok_or(NoWayBack::NoEarlierVersion)?;
    let previous = update.from.as_ref().filter(|from| **from != update.to).ok_or(NoWayBack::NoEarlierVersion)?;
    if node.report().is_none_or(|report| report.version_lock.is_some()) {
        return Err(NoWayBack::LockedByHost);
    }
    if has_failed_with(node, previous) {
        return Err(NoWayBack::HasFailed(previous));
    }
    if is_withdrawn(node, previous) {
        return Err(NoWayBack::Withdrawn(previous));
    }
    Ok(previous)
}

/// The failure of a workload that began within the rollback window of `update`, while that failure stands.
pub(crate) fn failed_workload<'d>(draft: &'d LedgerDraft, node: &NodeView, update: &Past) -> Option<&'d Blame> {
    let is_in_window = draft.extensions.failure(&update.to, node.name)?.early;
    draft.failure(&update.to, node.name).filter(|blame| is_in_window && blame.revision.is_some())
}

/// Whether a node has left `version` after failing on it, and that failure stands.
pub(crate) fn has_left(draft: &LedgerDraft, node: &NodeView, version: &Version) -> bool {
    draft.failure(version, node.name).is_some() && !node.runs(version) && has_failed_with(node, version)
}

/// Whether a problem that began at `since` is within the node's rollback window.
pub(super) fn is_in_window(node: &NodeView, since: Time) -> bool {
    let Some(returned_at) = node.returned_at() else { return false };
    let length = window_length(node);
    let follows_arrival = first_arrival(node).is_some_and(|arrival| arrival <= since && since <= arrival + length);
    since <= returned_at + length || follows_arrival
}

/// When the node's rollback window closes. That is not known until a replica has arrived on the node.
pub(crate) fn window_end(node: &NodeView) -> Option<Time> {
    let arrival = first_arrival(node)?;
    let opened = arrival.max(node.returned_at().unwrap_or(arrival));
    Some(opened + window_length(node))
}

fn window_length(node: &NodeView) -> Span {
    node.health_timeout() + node.soak()
}

/// When the first of the node's present replicas was scheduled to it, of those that came after its reboot.
fn first_arrival(node: &NodeView) -> Option<Time> {
    let rebooted_at = node.rebooted_at()?.timestamp();
    let replicas = node.pods().iter().filter(|pod| pod.group.role == Role::Replica);
    replicas.map(|pod| pod.scheduled()).filter(|scheduled| scheduled.timestamp() >= rebooted_at).min()
}

/// Whether `update` has left the node itself unhealthy within its rollback window, and the node still is.
fn is_node_unhealthy(draft: &LedgerDraft, node: &NodeView, update: &Past) -> bool {
    let has_failed = update.failure.as_ref().is_some_and(|failure| failure.cause == Cause::Unhealthy);
    let slot = node.admission().and_then(|admission| draft.extensions.slots.get(&admission.id));
    if !has_failed || slot.is_some_and(|slot| slot.failed_late) {
        return false;
    }
    match node.admission() {
        // A retry withdraws the failure from the ledger, but the node is as unhealthy as before.
        Some(admission) if admission.order.attempt == update.attempt => admission.failure.is_some(),
        Some(admission) if admission.repair => true,
        _ => draft.failure(&update.to, node.name).is_some(),
    }
}

/// Whether the node's last attempt at `version` left it or its workloads unhealthy.
fn has_failed_with(node: &NodeView, version: &Version) -> bool {
    last_attempt_at(node, version).is_some_and(has_harmed_node)
}

/// Whether an attempt left the node or its workloads unhealthy.
pub(crate) fn has_harmed_node(attempt: &Past) -> bool {
    attempt.failure.as_ref().is_some_and(|failure| matches!(failure.cause, Cause::Unhealthy | Cause::WorkloadsFailed))
}

/// Whether the host can no longer get `version`, so that a rollback to it would fail for ever. That the host does not
/// list the version is not enough, since Bottlerocket's waves may only be hiding it.
fn is_withdrawn(node: &NodeView, version: &Version) -> bool {
    let is_listed = node.report().is_some_and(|report| report.available.contains(version));
    let failure = last_attempt_at(node, version).and_then(|past| past.failure.as_ref());
    !is_listed && failure.is_some_and(|failure| matches!(failure.cause, Cause::DownloadFailed | Cause::Superseded))
}

fn last_attempt_at<'a>(node: &NodeView<'a>, version: &Version) -> Option<&'a Past> {
    node.status()?.history.iter().rfind(|past| past.to == *version)
}
