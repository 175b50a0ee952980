//! Counts failed attempts against their releases. The admissions in the shadows go in, and the draft gains a failure for
//! each attempt that the release is to blame for.

use models::{
    ledger::{Blame, Slot},
    ledger_extensions::FailureExtension,
    shadow::{Admission, Cause},
    version::Version,
};

use super::{baseline::record_admission, reboots, rollback};
use crate::{
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot},
    timed::Timers,
};

pub(super) fn record(snapshot: &Snapshot, draft: &mut LedgerDraft, timers: &mut Timers) {
    for (name, stored) in &snapshot.cluster.ledger.ledger.slots {
        let Some(node) = snapshot.node(name) else { continue };
        let Some(admission) = node.admission().filter(|admission| admission.id == stored.id) else { continue };
        let version = &admission.order.version;
        let Some(slot) = draft.ledger.slots.get_mut(name) else { continue };
        follow_admission(slot, node, admission);
        let policy = slot.policy.clone();
        let is_new_failure = slot.blamed != stored.blamed;

        let is_new_version = stored.version != *version;
        if is_new_version && rollback::target(draft, node) != Some(version) {
            timers.take(record_admission(snapshot, draft, &policy, version));
        }

        let Some(failure) = admission.failure.as_ref().filter(|failure| failure.cause.blames_release()) else {
            continue;
        };
        if is_new_failure && failure.cause == Cause::Unhealthy {
            reboots::stop(snapshot, draft, name, stored, &failure.message);
        }
        // A node that was unhealthy before its repair proves nothing by staying so. An image that does not boot does.
        let is_evidence = !admission.repair || failure.cause == Cause::FellBack;
        if is_new_failure && is_evidence && !node.has_operation_slot() {
            let blame = Blame { failure: failure.clone(), policy, revision: None };
            add_node_failure(snapshot, draft, version, name, blame);
        }
    }
}

/// Counts the failure of a node itself against `version`.
pub(crate) fn add_node_failure(
    snapshot: &Snapshot,
    draft: &mut LedgerDraft,
    version: &Version,
    name: &str,
    blame: Blame,
) {
    let mut extension = FailureExtension::default();
    if let Some(node) = snapshot.node(name) {
        // The hooks are kept so that removing one from the policy does not pass for a recovery.
        extension.hooks = node.after_reboot_hooks().to_vec();
    }
    draft.add_failure(version, name, blame, extension);
}

/// Brings a slot up to date with its admission.
fn follow_admission(slot: &mut Slot, node: &NodeView, admission: &Admission) {
    // The slot remembers which attempt has been counted, so that a retry is not undone by the same failure.
    let blames_release = admission.failure.as_ref().is_some_and(|failure| failure.cause.blames_release());
    slot.blamed = blames_release.then(|| admission.order.attempt.clone());

    // A repair is a new attempt in the old slot, under the policy that the node has by then.
    if slot.version != admission.order.version {
        slot.version = admission.order.version.clone();
        if let Some(policy) = node.policy {
            slot.policy = policy.name.clone();
        }
    }
}
