//! The wait after a failed attempt. A node's history goes in, and a blocker comes out until its next attempt is due.

use models::{
    shadow::{BudgetRef as PdbRef, Cause, Failure, Order},
    time::Span,
};

use super::{Blocker, Eligibility, Target};
use crate::{
    cluster::Pdb,
    snapshot::{NodeView, Snapshot},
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
    let attempt = node.last_attempt()?;
    let failure = attempt.failure.as_ref().filter(|failure| failure.cause.is_setback())?;
    let is_retried = node.shadow?.retried.as_deref() == Some(&attempt.attempt);
    // A back-off belongs to one version. A mistyped `expedite` must not delay the version that was meant.
    if attempt.to != *target.version || is_retried || has_pdb_given_way(snapshot, failure) {
        return None;
    }

    let failures = node.status().map_or(0, |status| status.crash_count).min(32);
    let until = attempt.ended + snapshot.cluster.fleet.retry_backoff.times(1 << failures).min(LONGEST_BACKOFF);
    if until <= snapshot.now {
        return None;
    }
    timers.wake_at(until);
    let pdb = failure.budget.as_ref().and_then(|named| find_pdb(snapshot, named));
    let is_drain_blocked = failure.cause == Cause::Blocked || pdb.is_some_and(|pdb| pdb.allowed == 0);
    Some(Blocker::BackingOff { failure, until, is_drain_blocked })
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
            Eligibility::Blocked(Some(target.version), Blocker::DownloadToRepeat(failure.into()))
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
    snapshot.cluster.pdbs.get(&(named.namespace.clone(), named.name.clone()))
}
