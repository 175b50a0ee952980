//! Stops a policy's requested reboots at a node that does not come back healthy. Failures and retries go in, and the draft's
//! record of each policy's reboots changes.
//!
//! A reboot has no version to blame. What has changed is most likely a setting that the policy's nodes share.

use models::{ledger::Slot, ledger_extensions::RebootStop};

use crate::{
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot},
};

/// Stops the reboots of the slot's policy, if the slot is for a requested reboot.
pub(crate) fn stop(snapshot: &Snapshot, draft: &mut LedgerDraft, node: &str, slot: &Slot, message: &str) {
    if !draft.is_for_requested_reboot(slot) {
        return;
    }
    let mut stop = RebootStop::default();
    stop.since = snapshot.now;
    stop.node = node.into();
    stop.message = message.into();

    let reboots = draft.extensions.reboots.entry(slot.policy.clone()).or_default();
    // After a retry the reboots begin with one node again.
    reboots.proven_until = None;
    reboots.stop.get_or_insert(stop);
}

/// Ends the stops that somebody has retried, and forgets the policies that have nothing left to remember.
pub(super) fn update(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    draft.extensions.reboots.retain(|name, reboots| {
        let Some(policy) = snapshot.cluster.policies.get(name) else {
            // A GitOps tool may be about to create the policy again.
            return snapshot.nodes.iter().any(NodeView::is_due_a_reboot);
        };
        reboots.stop.take_if(|stop| policy.retried == Some(stop.id()));
        reboots.stop.is_some() || snapshot.nodes_in(name).any(NodeView::is_due_a_reboot)
    });
}
