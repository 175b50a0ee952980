//! Reports a write to a shadow's status. The old and the new status go in, and reports of new steps, blocked nodes,
//! lost policies and ended attempts come out.

use std::collections::HashMap;

use models::{
    operation::OperationType,
    shadow::{BottlerocketShadowStatus, Cause, Past, Reason, Step},
    time::{Span, Time},
    version::Version,
};
use planner::{ClusterState, POLICY_LOST};
use service::traces::Trace;

use super::{notifications::Notification, outputs::Outputs, recorder::NodeRef};

/// All the nodes of a deleted policy lose it together. One notification stands for those that do within this time.
const POLICY_LOST_INTERVAL: Span = Span::minutes(10);

/// Remembers what has been reported, where the old status does not show it.
#[derive(Default)]
pub(super) struct StatusReporter {
    /// For each node, the version for which it was last reported as blocked before any attempt.
    blocked: HashMap<String, Version>,
    /// For each policy that nodes have lately lost, when the notification was sent.
    lost_policies: HashMap<String, Time>,
}

struct StatusChange<'a> {
    node: NodeRef<'a>,
    old: Option<&'a BottlerocketShadowStatus>,
    new: &'a BottlerocketShadowStatus,
}

impl StatusReporter {
    /// Reports how `new` differs from the node's status in `cluster`.
    pub fn publish(&mut self, outputs: &Outputs, cluster: &ClusterState, node: &str, new: &BottlerocketShadowStatus) {
        let change = StatusChange { node: NodeRef::find(cluster, node), old: cluster.status(node), new };
        report_step(outputs, cluster, &change);
        self.report_blocked(outputs, cluster, &change);
        self.report_lost_policy(outputs, &change);
        report_ended_attempt(outputs, &change);
    }

    /// A node whose policy forbids an eviction is never tried, so no failed attempt would report that it is blocked.
    fn report_blocked(&mut self, outputs: &Outputs, cluster: &ClusterState, change: &StatusChange) {
        let StatusChange { node, new, .. } = *change;
        let Some(due) = &new.due else { return };
        let is_blocked = new.reason == Some(Reason::Blocked) && new.step.is_none();
        let was_tried = new.history.last().is_some_and(|attempt| attempt.to == due.version);
        let was_reported = self.blocked.get(node.name) == Some(&due.version);
        if !is_blocked || was_tried || was_reported {
            return;
        }
        self.blocked.insert(node.name.to_owned(), due.version.clone());
        self.blocked.retain(|name, _| cluster.nodes.contains_key(name));

        let message = new.message.as_deref().unwrap_or_default();
        outputs.recorder.warning(node, "UpdateBlocked", message);
        outputs.notify_blocked(node, new.policy.as_deref(), &due.version, message);
    }

    fn report_lost_policy(&mut self, outputs: &Outputs, change: &StatusChange) {
        let StatusChange { node, old, new } = *change;
        if !has_lost_its_policy(new) || old.is_some_and(has_lost_its_policy) {
            return;
        }
        let policy = old.and_then(|old| old.policy.as_deref()).unwrap_or_default();
        let consequence = match &new.message {
            Some(message) if new.reason == Some(Reason::NoPolicy) => message.as_str(),
            _ => "it starts no new update",
        };
        let message = format!("policy {policy} no longer governs {}: {consequence}", node.name);
        tracing::warn!(node = node.name, "{message}");
        outputs.recorder.warning(node, POLICY_LOST, &message);

        let now = service::now();
        self.lost_policies.retain(|_, sent_at| now < *sent_at + POLICY_LOST_INTERVAL);
        if self.lost_policies.contains_key(policy) {
            return;
        }
        self.lost_policies.insert(policy.to_owned(), now);
        outputs.notifier.send(Notification {
            event: POLICY_LOST,
            version: None,
            policy: Some(policy),
            node: Some(node.name),
            message: format!("Bottlerocket updates: {message}"),
        });
    }
}

fn report_step(outputs: &Outputs, cluster: &ClusterState, change: &StatusChange) {
    let Some(step) = change.new.step else { return };
    let old_step = change.old.and_then(|old| old.step);
    if old_step != Some(step) {
        let message = change.new.message.as_deref().unwrap_or_default();
        let slot = cluster.ledger.ledger.slots.get(change.node.name);
        match slot.and_then(|slot| OperationType::of_attempt(&slot.id)) {
            None => outputs.recorder.normal(change.node, &format!("Update{step:?}"), message),
            // An operation downloads nothing, and the Event of its admission has said that it begins.
            Some(_) if step == Step::Downloaded => {}
            Some(type_) => outputs.recorder.normal(change.node, &format!("{type_}{step:?}"), message),
        }
    }
}

fn report_ended_attempt(outputs: &Outputs, change: &StatusChange) {
    let StatusChange { node, old, new } = *change;
    let Some(attempt) = new.history.last() else { return };
    if let Some(reported) = old.and_then(|old| old.history.last())
        && (reported == attempt || differs_by_failed_workload(reported, attempt))
    {
        return;
    }

    if let Some(type_) = attempt.operation() {
        outputs.operation_ended(node, new.policy.as_deref(), type_, attempt.failure.as_ref());
        return;
    }
    let trace = Trace::of(node.name, node.uid, &attempt.to);
    outputs.record_steps(&trace, attempt);
    match &attempt.failure {
        // A workload's failure is reported with the write to the ledger.
        Some(failure) if failure.cause == Cause::WorkloadsFailed => {}
        Some(failure) => outputs.update_failed(node, new.policy.as_deref(), &attempt.to, failure),
        None => {
            outputs.update_succeeded(node, new.policy.as_deref(), &attempt.to);
            // The trace covers the wait for the node's turn too.
            let start = match &new.due {
                Some(due) => due.since.min(attempt.started),
                None => attempt.started,
            };
            trace.finish(start, attempt.ended);
        }
    }
}

fn has_lost_its_policy(status: &BottlerocketShadowStatus) -> bool {
    status.conditions.iter().any(|condition| condition.type_ == POLICY_LOST && condition.status == "True")
}

/// Whether an attempt has only gained or lost the failure of a workload, which the write to the ledger reports.
fn differs_by_failed_workload(before: &Past, after: &Past) -> bool {
    before.attempt == after.attempt && (has_failed_workload(before) || has_failed_workload(after))
}

fn has_failed_workload(attempt: &Past) -> bool {
    attempt.failure.as_ref().is_some_and(|failure| failure.cause == Cause::WorkloadsFailed)
}
