//! Keeps the ledger within the size of a ConfigMap: the ledger as it is to be goes in, and one that fits comes out.
//!
//! Slots and halts are never dropped, so there is always room to free a slot and to store a halt.

use std::collections::BTreeSet;

use models::ledger::Release;

use crate::pass::Pass;

/// A ConfigMap holds 1 MiB. No slot is given once the ledger has this size, which leaves room for failures.
const FULL_FOR_SLOTS: usize = 640 << 10;
/// No more failures are recorded once it has this size. The next one halts its release, whatever is tolerated.
const FULL_FOR_FAILURES: usize = 896 << 10;
/// What a slot or a failure takes beside its names and its message, rounded up.
pub(crate) const ENTRY_BYTES: usize = 200;
/// Beyond this size even notes that are in use are dropped.
const FULL: usize = 960 << 10;
/// So many versions are noted as offered. A variant gets about fifty in its life.
pub(crate) const MOST_RELEASES: usize = 1000;

impl Pass<'_> {
    pub fn has_room_for_a_slot(&self) -> bool {
        self.ledger_bytes < FULL_FOR_SLOTS
    }

    /// Takes the room for a failure whose names and message have so many bytes. Returns false if there is none.
    pub fn take_room_for_a_failure(&mut self, bytes: usize) -> bool {
        self.ledger_bytes += ENTRY_BYTES + bytes;
        self.ledger_bytes < FULL_FOR_FAILURES
    }
}

/// Drops what can be spared from a ledger that is too large, the least useful first.
pub(crate) fn fit(pass: &mut Pass) {
    let stored = &pass.world.ledger;
    let is_unchanged = pass.ledger == stored.ledger && pass.extensions == stored.extensions;
    if (is_unchanged && stored.bytes < FULL_FOR_SLOTS) || size(pass) < FULL_FOR_SLOTS {
        return;
    }
    forget_past_rollouts(pass);
    if size(pass) >= FULL {
        keep_one_failure_for_each_halt(pass);
    }
    if size(pass) >= FULL {
        forget_workloads(pass);
    }
}

fn size(pass: &Pass) -> usize {
    pass.ledger.to_json().len() + pass.extensions.to_json().map_or(0, |text| text.len())
}

/// A policy that comes back to a version whose rollout is forgotten begins with a canary again.
fn forget_past_rollouts(pass: &mut Pass) {
    let mut in_use = BTreeSet::from_iter(pass.ledger.slots.values().map(|slot| slot.version.clone()));
    for member in pass.members {
        in_use.extend(member.running.clone());
        in_use.extend(member.status().and_then(|status| Some(status.due.as_ref()?.version.clone())));
    }
    for (version, release) in &mut pass.ledger.releases {
        if !in_use.contains(version) && release.failures.is_empty() {
            *release = Release { first_seen: release.first_seen, ..Release::default() };
            pass.extensions.releases.remove(version);
        }
    }
}

fn keep_one_failure_for_each_halt(pass: &mut Pass) {
    for (version, release) in pass.ledger.releases.iter_mut().filter(|(_, release)| release.halt.is_some()) {
        // A workload's failure is withdrawn when the workload recovers, which must not lift a halt that a node caused.
        let failures = std::mem::take(&mut release.failures);
        release.failures.extend(failures.into_iter().min_by_key(|(_, blame)| blame.revision.is_some()));
        if let Some(extension) = pass.extensions.releases.get_mut(version) {
            extension.failures.retain(|node, _| release.failures.contains_key(node));
        }
    }
}

/// Keeps the notes on so many workloads for each release. Other workloads are then judged by their present pods alone.
fn forget_workloads(pass: &mut Pass) {
    const KEPT: usize = 5000;
    for watch in pass.ledger.releases.values_mut().filter_map(|release| release.watch.as_mut()) {
        watch.well = watch.well.iter().copied().take(KEPT).collect();
        watch.excused = watch.excused.iter().copied().take(KEPT).collect();
    }
    for extension in pass.extensions.releases.values_mut() {
        extension.outages.clear();
    }
}
