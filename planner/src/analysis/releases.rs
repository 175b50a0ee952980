//! Which releases the ledger knows. The hosts' offers go in, and the draft's releases change.

use crate::{
    ledger_draft::LedgerDraft,
    snapshot::{Snapshot, Work},
};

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
        offered.extend(Work::of_attempt(&slot.id, &slot.version).version());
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
