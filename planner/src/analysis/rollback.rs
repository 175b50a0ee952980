//! Which failures lead to a rollback. A node's history and the ledger's failures go in, and the version that the node is
//! to return to comes out.
//!
//! Under `action: Rollback`, only a failure that begins within the node's *rollback window* reboots it. The window is
//! `healthTimeout` plus the soak. It counts from the node's return to service, and again from its first replica's arrival.

use models::{
    drain::Role,
    ledger::Blame,
    shadow::{Cause, Past},
    time::{Span, Time},
    version::Version,
};

use crate::{ledger_draft::LedgerDraft, snapshot::NodeView};

/// The version that a node is to return to, if the one that it runs has failed on it within its rollback window.
pub(crate) fn target<'a>(draft: &LedgerDraft, node: &NodeView<'a>) -> Option<&'a Version> {
    if !node.rolls_back_on_failure() || node.report()?.version_lock.is_some() {
        return None;
    }
    let update = node.last_update()?;
    let previous = update.from.as_ref()?;
    // The node does not return to a version that has failed on it too, or two bad versions would take turns.
    if *previous == update.to || has_failed_with(node, previous) {
        return None;
    }
    if is_withdrawn(node, previous) {
        return None;
    }
    let has_failed = is_node_unhealthy(draft, node, update) || failed_workload(draft, node, update).is_some();
    has_failed.then_some(previous)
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
    let replicas = node.pods.iter().filter(|pod| pod.group.role == Role::Replica);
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
