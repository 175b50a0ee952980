//! Reports a write to the ledger's extensions. The old and the new ones go in, and reports come out of versions that wait
//! for approval and of `afterCancel` hooks that have failed.

use models::ledger_extensions::LedgerExtensions;
use planner::ClusterState;

use super::{notifications::Notification, outputs::Outputs, recorder::NodeRef};

/// Reports how `new` differs from the extensions in `cluster`.
pub(super) fn publish(outputs: &Outputs, cluster: &ClusterState, new: &LedgerExtensions) {
    report_approvals(outputs, &cluster.ledger.extensions, new);
    report_failed_hooks(outputs, cluster, new);
}

fn report_approvals(outputs: &Outputs, old: &LedgerExtensions, new: &LedgerExtensions) {
    for (version, release) in &new.releases {
        for policy in &release.awaits_approval {
            if old.releases.get(version).is_some_and(|old| old.awaits_approval.contains(policy)) {
                continue;
            }
            tracing::info!(%version, policy, "waiting for approval");
            outputs.notifier.send(Notification {
                event: "ApprovalNeeded",
                version: Some(version),
                policy: Some(policy),
                node: None,
                message: format!(
                    "Bottlerocket {version} waits for approval. Run `kubectl brs approve {version} --policy {policy}`."
                ),
            });
        }
    }
}

fn report_failed_hooks(outputs: &Outputs, cluster: &ClusterState, new: &LedgerExtensions) {
    for (node, slot) in &cluster.ledger.ledger.slots {
        let failure_in =
            |extensions: &LedgerExtensions| extensions.slots.get(&slot.id)?.cancel_hooks.as_ref()?.failure.clone();
        if failure_in(&cluster.ledger.extensions).is_some() {
            continue;
        }
        let Some(failure) = failure_in(new) else { continue };
        let message = format!("{failure}; undo by hand what the beforeDrain hooks did for {node}");
        tracing::warn!(node, "{message}");
        outputs.recorder.warning(NodeRef { name: node, uid: &slot.node_uid }, "AfterCancelFailed", &message);
        outputs.notifier.send(Notification {
            event: "AfterCancelFailed",
            version: Some(&slot.version),
            policy: Some(&slot.policy),
            node: Some(node),
            message: format!("Bottlerocket updates: {message}"),
        });
    }
}
