//! The ledger as a pass is about to write it. The stored ledger goes in, and an edited copy comes out.
//!
//! A stage that changes the ledger takes or copies the draft of the stage before it, and returns its own.
//! The draft may never be written, so no stage may claim or admit a node because of a slot that is only in the draft.

use std::collections::BTreeSet;

use models::{
    ledger::{Blame, Halt, Ledger, Release, Slot},
    ledger_extensions::{FailureExtension, LedgerExtensions, ReleaseExtension, SlotExtension},
    operation::OperationType,
    time::Time,
    version::Version,
};

use crate::cluster::StoredLedger;

/// No slot is given once the ledger has this many bytes. A ConfigMap holds 1 MiB, and the rest is kept for failures.
pub(crate) const FULL_FOR_SLOTS: usize = 640 << 10;
/// No failure is recorded once the ledger has this many bytes. The next failure halts its release instead.
const FULL_FOR_FAILURES: usize = 896 << 10;
/// The bytes that a slot or a failure takes apart from its names and its message, rounded up.
const ENTRY_BYTES: usize = 200;
/// The bytes that a slot's resource or CSI driver takes apart from its name, rounded up.
const ITEM_BYTES: usize = 32;
/// The most bytes that a slot takes to name whoever allowed its update.
const AUTHOR_BYTES: usize = 250;

#[derive(Clone)]
pub(crate) struct LedgerDraft {
    pub ledger: Ledger,
    pub extensions: LedgerExtensions,
    /// The releases whose analysis baseline this pass has renewed.
    pub renewed_baselines: BTreeSet<Version>,
    /// An estimate of the size of both, which is never too small by more than the notes of one pass.
    bytes: usize,
    now: Time,
}

impl LedgerDraft {
    pub fn new(stored: &StoredLedger, now: Time) -> Self {
        Self {
            ledger: stored.ledger.clone(),
            extensions: stored.extensions.clone(),
            renewed_baselines: BTreeSet::new(),
            bytes: stored.bytes,
            now,
        }
    }

    pub fn release(&self, version: &Version) -> Option<&Release> {
        self.ledger.releases.get(version)
    }

    /// The entry of a release. A release that has none yet is recorded as first seen now.
    pub fn release_mut(&mut self, version: &Version) -> &mut Release {
        let first_seen = self.now;
        self.ledger.releases.entry(version.clone()).or_insert_with(|| Release { first_seen, ..Release::default() })
    }

    pub fn release_extension_mut(&mut self, version: &Version) -> &mut ReleaseExtension {
        self.extensions.releases.entry(version.clone()).or_default()
    }

    /// The failure of `version` on `node`, while it stands.
    pub fn failure(&self, version: &Version, node: &str) -> Option<&Blame> {
        self.release(version)?.failures.get(node)
    }

    /// Whether some node holds a slot in order to get `version`.
    pub fn has_slot_for(&self, version: &Version) -> bool {
        self.ledger.slots.values().any(|slot| slot.version == *version)
    }

    /// Whether the slot's node reboots because a NodeOperation asks for it, with or without an update.
    pub fn is_for_requested_reboot(&self, slot: &Slot) -> bool {
        OperationType::of_attempt(&slot.id) == Some(OperationType::Reboot)
            || self.extensions.slots.get(&slot.id).is_some_and(|extension| extension.serves_reboot)
    }

    pub fn has_room_for_a_slot(&self) -> bool {
        self.bytes < FULL_FOR_SLOTS
    }

    /// Counts bytes that a later pass will write.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub fn add_slot(&mut self, node: &str, slot: Slot, extension: SlotExtension) {
        self.bytes += ENTRY_BYTES + node.len() + slot.policy.len();
        if let Some((namespace, name)) = &slot.machine {
            self.bytes += namespace.len() + name.len();
        }
        if extension.load_balancer_rejoin.is_some() {
            self.bytes += 3 * ITEM_BYTES;
        }
        if !extension.authors.is_empty() {
            self.bytes += AUTHOR_BYTES;
        }
        for name in extension.resources.keys().chain(&extension.drivers) {
            self.bytes += ITEM_BYTES + name.len();
        }
        // A node that gets its slot back in the middle of an update keeps the extension that it had at first.
        self.extensions.slots.entry(slot.id.clone()).or_insert(extension);
        self.ledger.slots.insert(node.into(), slot);
    }

    /// Counts a failure on `node` against `version`.
    pub fn add_failure(&mut self, version: &Version, node: &str, blame: Blame, extension: FailureExtension) {
        let hook_bytes: usize = extension.hooks.iter().map(String::len).sum();
        self.bytes += ENTRY_BYTES + 2 * node.len() + hook_bytes + blame.policy.len() + blame.failure.message.len();
        if self.bytes >= FULL_FOR_FAILURES {
            let halt = Halt { since: self.now, message: halt_message(node, &blame) };
            let release = self.release_mut(version);
            release.halt.get_or_insert(halt);
            // A halt with no failure would be lifted in the next pass, so the first failure is stored in any case.
            if !release.failures.is_empty() {
                return;
            }
        }
        self.release_mut(version).failures.insert(node.into(), blame);
        self.release_extension_mut(version).failures.insert(node.into(), extension);
    }
}

/// The message that the ledger stores with a halt that this failure has caused.
pub(crate) fn halt_message(node: &str, blame: &Blame) -> String {
    format!("{node}: {}", blame.failure.message)
}
