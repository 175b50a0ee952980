//! A shadow's history and its count of failures. An attempt that has ended goes in, and its entry in the history comes out.

use std::borrow::Cow;

use models::{
    drain,
    shadow::{Admission, BottlerocketShadowStatus, Cause, Durations, Past},
    time::{Span, Time},
};

use crate::{
    analysis::rollback,
    cluster::Shadow,
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, download_failure},
};

/// How many past attempts a shadow keeps.
const HISTORY_LENGTH: usize = 5;

/// The node's present attempt, if it has ended or failed and is not yet in the history.
pub(super) fn unrecorded_attempt(node: &NodeView, shadow: &Shadow, now: Time) -> Option<Past> {
    let order = node.admission().map(|admission| &admission.order).or(shadow.spec.download.as_ref());
    let order = order.filter(|order| !node.is_recorded(order))?;
    let (from, durations, failure) = match node.admission() {
        Some(admission) if admission.ended || admission.failure.is_some() => {
            (admission.from_version.clone(), durations(node, admission, now), admission.failure.clone())
        }
        Some(_) => return None,
        None => {
            // The eligibility stage has set the timer for a download that is overdue.
            let failure = download_failure(node, order, now).value?;
            (node.running.clone(), Durations::default(), Some(failure))
        }
    };
    Some(Past {
        attempt: order.attempt.clone(),
        from,
        to: order.version.clone(),
        started: order.since,
        ended: now,
        durations,
        failure,
    })
}

/// Adds an attempt to the history, and brings the count of failures up to date.
pub(super) fn record(status: &mut BottlerocketShadowStatus, attempt: Past) {
    // A node that recovers, or whose failure turns out to be another, has still made only one attempt.
    let replaced = status.history.pop_if(|last| last.attempt == attempt.attempt);
    let was_counted = replaced.and_then(|last| last.failure).is_some_and(|failure| failure.cause.is_setback());
    if attempt.failure.is_none() {
        status.conditions.retain(|condition| !condition.type_.starts_with(drain::DRAINED_IN_VAIN_PREFIX));
    }
    match &attempt.failure {
        // The count is of failed updates.
        _ if attempt.operation().is_some() => {}
        None => {
            status.crash_count = 0;
            status.state_transition_failure_timestamp = None;
        }
        Some(failure) if failure.cause.is_setback() && !was_counted => {
            // A back-off belongs to one version, so the count begins again with another.
            let is_setback = |past: &&Past| past.failure.as_ref().is_some_and(|failure| failure.cause.is_setback());
            let mut updates = status.history.iter().filter(|past| past.operation().is_none());
            if updates.rfind(is_setback).is_some_and(|earlier| earlier.to != attempt.to) {
                status.crash_count = 0;
            }
            status.crash_count = status.crash_count.saturating_add(1);
            status.state_transition_failure_timestamp = Some(attempt.ended.to_rfc3339());
        }
        Some(_) => {}
    }

    status.history.push(attempt);
    while status.history.len() > HISTORY_LENGTH {
        status.history.remove(oldest_spare_attempt(status));
    }
}

/// The position of the oldest attempt in the history that no decision needs.
fn oldest_spare_attempt(status: &BottlerocketShadowStatus) -> usize {
    let history = &status.history;
    let mut needed = Vec::new();
    // The attempt that brought the running version names the version to roll back to.
    if let Some(last_update) = history.iter().rposition(|past| past.to.to_string() == status.current_version) {
        needed.push(last_update);
        // The attempt that the node has rolled back from keeps the node from getting that version again.
        let left_version = history[last_update].from.as_ref();
        let last_try = history.iter().rposition(|past| Some(&past.to) == left_version);
        needed.extend(last_try.filter(|position| rollback::has_harmed_node(&history[*position])));
    }
    // The last update tells whether the node backs off, however many operations have followed it.
    needed.extend(history.iter().rposition(|past| past.operation().is_none()));
    (0..history.len()).find(|position| !needed.contains(position)).unwrap_or(0)
}

/// Adds a workload's failure to the node's last update if it began soon after, and removes it when it is withdrawn.
pub(super) fn follow_workload_failure(
    draft: &LedgerDraft,
    node: &NodeView,
    status: &mut Cow<BottlerocketShadowStatus>,
) {
    let Some(index) = status.history.iter().rposition(|past| node.runs(&past.to)) else { return };
    let update = &status.history[index];
    let has_own_failure = update.failure.as_ref().is_some_and(|failure| failure.cause != Cause::WorkloadsFailed);
    let failure = rollback::failed_workload(draft, node, update).map(|blame| &blame.failure);
    if !has_own_failure && update.failure.as_ref() != failure {
        status.to_mut().history[index].failure = failure.cloned();
    }
}

fn durations(node: &NodeView, admission: &Admission, now: Time) -> Durations {
    let committed_at = node.commit().map(|commit| commit.at);
    // A step that has begun and not ended lasts until now.
    let between = |start: Option<Time>, end: Option<Time>| Some(Span::between(start?, end.unwrap_or(now)));
    Durations {
        prepare: between(Some(admission.order.since), admission.draining_since),
        drain: between(admission.draining_since, committed_at),
        reboot: between(committed_at, admission.rebooted_at),
        health: between(admission.rebooted_at, None),
    }
}
