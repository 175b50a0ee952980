//! Finishes the ledger. The last draft goes in, and the write that stores it comes out, unless nothing has changed.

use models::{
    ledger::{Ledger, Leftovers, Release},
    ledger_extensions::{FailureExtension, HealthRules, LedgerExtensions, ReleaseExtension, SlotExtension},
    shadow::Cause,
};

use super::ledger_size;
use crate::{
    analysis::ROLLED_BACK, cluster::Policy, eligibility::TriggerRecords, ledger_draft::LedgerDraft, plan::Write,
    snapshot::Snapshot,
};

pub(super) fn write(
    snapshot: &Snapshot,
    draft: LedgerDraft,
    triggers: TriggerRecords,
    leftovers: Option<Leftovers>,
) -> Option<Write> {
    let mut ledger = draft.ledger;
    let mut extensions = draft.extensions;
    ledger.leftovers = leftovers;
    ledger.schedules = triggers.schedules;
    extensions.triggers = triggers.heartbeats;
    tidy_slots(snapshot, &ledger, &mut extensions);
    extensions.releases.retain(|version, extension| {
        let Some(release) = ledger.releases.get(version) else { return false };
        tidy_release(release, extension);
        *extension != ReleaseExtension::default()
    });
    ledger_size::fit(snapshot, &mut ledger, &mut extensions);

    let stored = &snapshot.cluster.ledger;
    let has_changed = ledger != stored.ledger || extensions != stored.extensions;
    // The write also removes the annotations that ask for a retry or a rollback, so it is made even if they changed nothing.
    let has_request = stored.retry.is_some() || stored.rollback.is_some();
    (has_changed || has_request).then(|| Write::Ledger(ledger.into(), extensions.into()))
}

/// Keeps the extension of each slot that needs one, and the last valid health rules of each policy that has a slot.
fn tidy_slots(snapshot: &Snapshot, ledger: &Ledger, extensions: &mut LedgerExtensions) {
    let mut earlier_slots = std::mem::take(&mut extensions.slots);
    let mut earlier_rules = std::mem::take(&mut extensions.policies);
    for slot in ledger.slots.values() {
        if let Some((id, extension)) = earlier_slots.remove_entry(&slot.id)
            && extension != SlotExtension::default()
        {
            extensions.slots.insert(id, extension);
        }
        if extensions.policies.contains_key(&slot.policy) {
            continue;
        }
        let present_rules = snapshot.cluster.policies.get(&slot.policy).and_then(Policy::users_rules);
        if let Some(rules) = present_rules.map(HealthRules::from).or_else(|| earlier_rules.remove(&slot.policy)) {
            extensions.policies.insert(slot.policy.clone(), rules);
        }
    }
}

/// Drops the parts of a release's extension that say nothing, or whose subject has left the ledger.
fn tidy_release(release: &Release, extension: &mut ReleaseExtension) {
    extension
        .failures
        .retain(|node, failure| release.failures.contains_key(node) && *failure != FailureExtension::default());
    if !release.failures.contains_key(ROLLED_BACK) {
        extension.rollbacks = Default::default();
    }
    if release.watch.is_none() {
        extension.outages.clear();
    }
    if release.vanished == 0 {
        // A vanished node stays listed while its failure stands, so that its return can withdraw that failure.
        let has_failure =
            |node: &String| release.failures.get(node).is_some_and(|blame| blame.failure.cause == Cause::Vanished);
        extension.vanished.retain(has_failure);
    }
}
