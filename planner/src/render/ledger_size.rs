//! Keeps the ledger within the size of a ConfigMap. The ledger as it is to be goes in, and one that fits comes out.
//!
//! Slots and halts are never dropped, so there is always room to free a slot and to store a halt.

use std::collections::BTreeSet;

use models::{
    ledger::{Ledger, Release},
    ledger_extensions::LedgerExtensions,
};

use crate::{ledger_draft::FULL_FOR_SLOTS, snapshot::Snapshot};

/// Beyond this many bytes, even records that are in use are dropped. A ConfigMap holds 1 MiB.
const FULL: usize = 960 << 10;
/// How many revisions, and how many pre-existing failures, a release's baseline keeps when the ledger is full.
const KEPT_IN_BASELINE: usize = 5000;

/// Drops what can be spared from a ledger that is too large, the least useful first.
pub(super) fn fit(snapshot: &Snapshot, ledger: &mut Ledger, extensions: &mut LedgerExtensions) {
    let stored = &snapshot.cluster.ledger;
    // Measuring means serializing, which an idle pass is spared.
    let is_unchanged = *ledger == stored.ledger && *extensions == stored.extensions;
    if (is_unchanged && stored.bytes < FULL_FOR_SLOTS) || size(ledger, extensions) < FULL_FOR_SLOTS {
        return;
    }
    forget_past_rollouts(snapshot, ledger, extensions);
    if size(ledger, extensions) >= FULL {
        keep_one_failure_for_each_halt(ledger, extensions);
    }
    if size(ledger, extensions) >= FULL {
        shorten_baselines(ledger, extensions);
    }
}

/// The bytes of both keys, to within the few of the ledger's `format`. `to_json` would build a tree of each first.
fn size(ledger: &Ledger, extensions: &LedgerExtensions) -> usize {
    serde_json::to_vec(&(ledger, extensions)).map_or(0, |bytes| bytes.len())
}

/// A policy that comes back to a version whose rollout is forgotten begins with a canary again.
fn forget_past_rollouts(snapshot: &Snapshot, ledger: &mut Ledger, extensions: &mut LedgerExtensions) {
    let mut in_use: BTreeSet<_> = ledger.slots.values().map(|slot| &slot.version).collect();
    in_use.extend(snapshot.nodes.iter().filter_map(|node| node.running.as_ref()));
    in_use.extend(snapshot.nodes.iter().filter_map(|node| node.due()));
    for (version, release) in &mut ledger.releases {
        if !in_use.contains(version) && release.failures.is_empty() {
            *release = Release { first_seen: release.first_seen, ..Release::default() };
            extensions.releases.remove(version);
        }
    }
}

fn keep_one_failure_for_each_halt(ledger: &mut Ledger, extensions: &mut LedgerExtensions) {
    for (version, release) in ledger.releases.iter_mut().filter(|(_, release)| release.halt.is_some()) {
        // A node's own failure is preferred. A workload's is withdrawn when the workload recovers, and that must not lift
        // a halt that a node has caused.
        let failures = std::mem::take(&mut release.failures);
        if let Some((node, blame)) = failures.into_iter().min_by_key(|(_, blame)| blame.revision.is_some()) {
            release.failures.insert(node, blame);
        }
        if let Some(extension) = extensions.releases.get_mut(version) {
            extension.failures.retain(|node, _| release.failures.contains_key(node));
        }
    }
}

/// The workloads that a baseline loses are then analyzed by their present pods alone.
fn shorten_baselines(ledger: &mut Ledger, extensions: &mut LedgerExtensions) {
    for baseline in ledger.releases.values_mut().filter_map(|release| release.watch.as_mut()) {
        baseline.well = baseline.well.iter().copied().take(KEPT_IN_BASELINE).collect();
        baseline.excused = baseline.excused.iter().copied().take(KEPT_IN_BASELINE).collect();
    }
    for extension in extensions.releases.values_mut() {
        extension.outages.clear();
    }
}
