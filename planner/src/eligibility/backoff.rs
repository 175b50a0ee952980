//! The wait after a failed attempt. A node's history goes in, and a blocker comes out until its next attempt is due.

use models::{
    shadow::{BudgetRef as PdbRef, Cause, Failure, Order, Past},
    time::Span,
};

use super::{Blocker, Eligibility, Target};
use crate::{
    cluster::Pdb,
    snapshot::{NodeView, Snapshot, Work},
    timed::Timers,
};

const LONGEST_BACKOFF: Span = Span::minutes(24 * 60);

/// Blocks a node whose last attempt has failed, until enough time has passed, the cause has gone or somebody retries it.
pub(super) fn check<'a>(
    snapshot: &Snapshot,
    node: &NodeView<'a>,
    target: Target,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let (attempt, failures) = last_try(node, target.work)?;
    let failure = attempt.failure.as_ref().filter(|failure| failure.cause.is_setback())?;
    if is_retried(node, attempt) || has_pdb_given_way(snapshot, failure) {
        return None;
    }

    let until = attempt.ended + snapshot.cluster.fleet.retry_backoff.times(1 << failures.min(32)).min(LONGEST_BACKOFF);
    if until <= snapshot.now {
        return None;
    }
    timers.wake_at(until);
    let pdb = failure.budget.as_ref().and_then(|named| find_pdb(snapshot, named));
    let is_drain_blocked = failure.cause == Cause::Blocked || pdb.is_some_and(|pdb| pdb.allowed == 0);
    Some(Blocker::BackingOff { failure, until, is_drain_blocked })
}

/// The node's last attempt at this work, and how many have failed.
fn last_try<'a>(node: &NodeView<'a>, work: Work) -> Option<(&'a Past, usize)> {
    let Work::Update(version) = work else {
        return Some((node.attempts_for_request().next()?, failures_of_request(node)));
    };
    let attempt = node.history().iter().rfind(|past| past.operation().is_none())?;
    // A back-off belongs to one version. A mistyped `expedite` must not delay the version that was meant.
    (attempt.to == *version).then_some((attempt, node.status()?.crash_count as usize))
}

/// How many attempts for the node's present request have failed.
fn failures_of_request(node: &NodeView) -> usize {
    let is_setback = |past: &&Past| past.failure.as_ref().is_some_and(|failure| failure.cause.is_setback());
    let failed = node.attempts_for_request().filter(is_setback).count();
    let remembered = node.attempts_for_request().count();
    // The history is short, so the attempts that have dropped out of it are taken to have failed too.
    let made = node.operation.map_or(0, |operation| operation.status.attempts_for_request() as usize);
    failed + made.saturating_sub(remembered)
}

/// A retry names the last attempt in the history, and covers the earlier ones, which may be of other work.
fn is_retried(node: &NodeView, attempt: &Past) -> bool {
    let Some(retried) = node.shadow.and_then(|shadow| shadow.retried.as_deref()) else { return false };
    let mut from_then_on = node.history().iter().skip_while(|past| past.attempt != attempt.attempt);
    from_then_on.any(|past| past.attempt == retried)
}

/// The eligibility of an idle node whose download has failed, given what it would be otherwise.
pub(super) fn after_failed_download<'a>(
    node: &NodeView,
    order: &'a Order,
    failure: Failure,
    otherwise: Eligibility<'a>,
) -> Eligibility<'a> {
    // The back-off is measured from the entry in the history, so nothing else happens until that is written.
    if !node.is_recorded(order) {
        return Eligibility::Blocked(Some(&order.version), Blocker::DownloadFailed(failure.into()));
    }
    match otherwise {
        Eligibility::Eligible(target) => {
            Eligibility::Blocked(target.work.version(), Blocker::DownloadToRepeat(failure.into()))
        }
        other => other,
    }
}

/// Whether the PodDisruptionBudget that failed the drain has since been deleted or edited, or allows an eviction.
fn has_pdb_given_way(snapshot: &Snapshot, failure: &Failure) -> bool {
    let Some(then) = &failure.budget else { return false };
    let Some(pdb) = find_pdb(snapshot, then) else { return true };
    // A PDB that ran out in the middle of the drain recovers because the node was uncordoned, which proves nothing.
    let has_opened = pdb.allowed > 0 && failure.cause == Cause::Blocked;
    pdb.generation != then.generation || has_opened
}

fn find_pdb<'a>(snapshot: &Snapshot<'a>, named: &PdbRef) -> Option<&'a Pdb> {
    snapshot.pdbs().get(&(named.namespace.clone(), named.name.clone()))
}
