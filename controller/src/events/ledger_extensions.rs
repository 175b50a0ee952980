//! Reports a write to the ledger's extensions. The old and the new ones go in, and reports come out of versions that wait
//! for approval, of stopped reboots and of `afterCancel` hooks that have failed.

use models::{ledger_extensions::LedgerExtensions, operation::OperationType};
use planner::{ClusterState, describe_stop};

use super::{notifications::Notification, outputs::Outputs, recorder::NodeRef};

/// Reports how `new` differs from the extensions in `cluster`.
pub(super) fn publish(outputs: &Outputs, cluster: &ClusterState, new: &LedgerExtensions) {
    report_approvals(outputs, &cluster.ledger.extensions, new);
    report_failed_hooks(outputs, cluster, new);
    report_stopped_reboots(outputs, &cluster.ledger.extensions, new);
}

fn report_stopped_reboots(outputs: &Outputs, old: &LedgerExtensions, new: &LedgerExtensions) {
    for policy in new.reboots.keys() {
        let Some(stop) = new.reboot_stop(policy).filter(|stop| old.reboot_stop(policy) != Some(stop)) else { continue };
        let message = describe_stop(policy, stop);
        tracing::warn!(policy, "{message}");
        outputs.notifier.send(Notification {
            event: "RebootsStopped",
            version: None,
            policy: Some(policy),
            node: Some(&stop.node),
            message: format!(
                "Node operations: {message}. Once that is fixed, run `kubectl brs retry --policy {policy}`."
            ),
        });
    }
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
            version: OperationType::of_attempt(&slot.id).is_none().then_some(&slot.version),
            policy: Some(&slot.policy),
            node: Some(node),
            message: format!("Bottlerocket updates: {message}"),
        });
    }
}
