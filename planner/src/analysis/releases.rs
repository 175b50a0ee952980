//! Which releases the ledger knows. The hosts' offers and a request to retry go in, and the draft's releases change.

use models::version;

use crate::{ledger_draft::LedgerDraft, snapshot::Snapshot};

/// The most releases that the ledger records. A Bottlerocket variant gets about fifty in its life.
const MOST_RELEASES: usize = 1000;

/// Records when each version was first offered, and forgets the versions that nothing refers to any more.
pub(super) fn record_offers(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    let mut offered = snapshot.offers.all();
    // With no report from any agent, nothing tells which versions are gone.
    if offered.is_empty() {
        return;
    }
    for slot in snapshot.cluster.ledger.ledger.slots.values() {
        offered.insert(&slot.version);
    }
    draft.ledger.releases.retain(|version, release| {
        let is_analyzed = !release.failures.is_empty() || release.watch.is_some();
        offered.contains(version) || is_analyzed || snapshot.is_running(version)
    });
    for version in offered {
        if draft.ledger.releases.len() < MOST_RELEASES {
            draft.release_mut(version);
        }
    }
}

/// Withdraws the failures and the halt of a release that somebody has asked to retry. It begins with a canary again.
pub(super) fn apply_retry(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    let Some(asked) = &snapshot.cluster.ledger.retry else { return };
    let Ok(version) = version::parse(asked) else { return };
    let Some(release) = draft.ledger.releases.get_mut(&version) else { return };
    if release.halt.is_none() {
        return;
    }

    // Whoever asks has seen these workloads fail. Counting them against the release would halt it again at once.
    if let Some(baseline) = &mut release.watch {
        baseline.overruled.extend(release.failures.values().filter_map(|blame| blame.revision));
    }
    release.failures.clear();
    release.vanished = 0;
    release.halt = None;
    for rollout in release.rollouts.values_mut() {
        rollout.canaries.clear();
        rollout.canary_passed = false;
    }
}
