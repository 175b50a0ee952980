//! The records of the audit trail. A shadow's status goes in, and a record comes out for each attempt in its history that
//! the trail is to have.
//!
//! The trail is only written. No stage reads it.

use models::{
    audit::{Authors, NODE_DELETED, Record, SUCCEEDED},
    ledger::{Ledger, Slot},
    linux::LinuxReport,
    operation::OperationType,
    shadow::{BottlerocketShadowStatus, Past},
    text::one_line,
    time::Time,
};

use crate::{cluster::ClusterState, snapshot::Work};

/// The records that a write of the status `new` adds. `cluster` must be as it was before the write.
pub fn new_records(cluster: &ClusterState, node: &str, new: &BottlerocketShadowStatus) -> Vec<Record> {
    let old = cluster.status(node);
    let is_new = |past: &&Past| old.is_none_or(|old| !old.history.contains(past));
    // An attempt that has ended is in the history before its node is due anything else.
    let status = old.unwrap_or(new);
    worth_keeping(&new.history).filter(is_new).map(|past| record(cluster, node, status, past)).collect()
}

/// The records that a write of the ledger `new` adds, for the slots that it frees because their Nodes are gone. A shadow
/// goes with its Node, so no history tells of those attempts.
pub fn records_of_deleted_nodes(cluster: &ClusterState, new: &Ledger, now: Time) -> Vec<Record> {
    let mut records = Vec::new();
    for (node, slot) in &cluster.ledger.ledger.slots {
        let is_freed = new.slots.get(node).is_none_or(|new_slot| new_slot.id != slot.id);
        if !is_freed || cluster.nodes.get(node).is_some_and(|object| object.uid == slot.node_uid) {
            continue;
        }
        let mut record = Record::default();
        record.attempt = present_attempt(cluster, slot).into();
        record.node = node.clone();
        record.policy = Some(slot.policy.clone());
        let version = Work::of_attempt(&slot.id, &slot.version).version();
        record.to = version.map(ToString::to_string).unwrap_or_default();
        record.finished = now;
        record.outcome = NODE_DELETED.into();
        record.authors = Some(slot_authors(cluster, slot));
        records.push(record);
    }
    records
}

/// The records of the attempts that have ended since a time, for a controller that may have missed some.
pub fn records_since(cluster: &ClusterState, since: Time) -> Vec<Record> {
    let mut records = Vec::new();
    for (name, _, shadow) in cluster.nodes_with_shadows() {
        if let Some(status) = shadow.and_then(|shadow| shadow.status.as_ref()) {
            let recent = worth_keeping(&status.history).filter(|past| since <= past.ended);
            records.extend(recent.map(|past| record(cluster, name, status, past)));
        }
    }
    records
}

/// Leaves out an attempt that failed just as the one before it did. A node that is blocked every day for months would
/// otherwise crowd the updates out of the trail.
fn worth_keeping(history: &[Past]) -> impl Iterator<Item = &Past> {
    let repeats = |earlier: &Past, later: &Past| {
        let is_same_work = earlier.to == later.to && earlier.operation() == later.operation();
        later.failure.is_some() && is_same_work && outcome(earlier) == outcome(later)
    };
    let is_first_of_its_kind = move |index: usize| index == 0 || !repeats(&history[index - 1], &history[index]);
    (0..history.len()).filter(move |index| is_first_of_its_kind(*index)).map(|index| &history[index])
}

fn outcome(past: &Past) -> String {
    past.failure.as_ref().map_or_else(|| SUCCEEDED.into(), |failure| format!("{:?}", failure.cause))
}

fn record(cluster: &ClusterState, node: &str, status: &BottlerocketShadowStatus, past: &Past) -> Record {
    let due = status.due.as_ref().filter(|due| due.version == past.to && due.since <= past.ended);
    let mut record = Record::default();
    record.attempt = past.attempt.clone();
    record.node = node.into();
    record.provider_id = cluster.nodes.get(node).and_then(|node| node.provider_id.as_deref()).map(String::from);
    record.policy = status.policy.clone();
    record.from = past.from.as_ref().map(ToString::to_string);
    record.to = past.to.to_string();
    record.offered = due.map(|due| due.since.min(past.started));
    record.finished = past.ended;
    record.outcome = outcome(past);
    record.authors = authors(cluster, node, past).or_else(|| requester(cluster, node, past));
    if past.operation().is_some() {
        record.to = record.from.clone().unwrap_or_default();
    }
    let serves_request = record.authors.as_ref().is_some_and(|authors| authors.requested_by.is_some());
    let operation = cluster.operation(node).filter(|operation| match past.operation() {
        Some(_) => operation.owns(&past.attempt),
        None => serves_request,
    });
    if let Some(operation) = operation {
        record.reason = operation.spec.reason.clone();
        record.offered = record.offered.or(operation.requested_at());
    }
    if let Some(report) = cluster.shadow(node).and_then(|shadow| shadow.linux.as_ref()) {
        add_kernels_and_packages(&mut record, report, past);
    }
    record
}

/// A Linux node has no version, so the record of its attempt has kernels instead.
fn add_kernels_and_packages(record: &mut Record, report: &LinuxReport, past: &Past) {
    let has_come_back = past.operation() == Some(OperationType::Reboot) && past.durations.health.is_some();
    let (kernel_before, packages) = match report.previous_boot.as_ref().filter(|_| has_come_back) {
        Some(previous) => (&previous.kernel, &previous.packages[..]),
        None => (&report.kernel, report.due.as_ref().map_or(&[][..], |due| &due.packages)),
    };
    record.from = Some(kernel_before.clone());
    record.to = report.kernel.clone();
    if record.reason.is_none() && !packages.is_empty() && past.operation() == Some(OperationType::Reboot) {
        record.reason = Some(one_line(&format!("needed by {}", packages.join(", "))));
    }
}

/// The authors are in the node's slot, and go with it.
fn authors(cluster: &ClusterState, node: &str, past: &Past) -> Option<Authors> {
    let was_never_admitted = past.durations.prepare.is_none();
    if was_never_admitted {
        return Some(Authors::default());
    }
    let slot = cluster.ledger.ledger.slots.get(node)?;
    (present_attempt(cluster, slot) == past.attempt).then(|| slot_authors(cluster, slot))
}

/// A request outlives its slot, so a leader that rebuilds the record still finds who made it.
fn requester(cluster: &ClusterState, node: &str, past: &Past) -> Option<Authors> {
    let operation = cluster.operation(node).filter(|operation| operation.owns(&past.attempt))?;
    let mut authors = Authors::default();
    authors.requested_by = Some(operation.author.clone());
    (operation.requested_at()? <= past.started).then_some(authors)
}

fn present_attempt<'c>(cluster: &'c ClusterState, slot: &'c Slot) -> &'c str {
    let extension = cluster.ledger.extensions.slots.get(&slot.id);
    extension.and_then(|extension| extension.attempt.as_ref()).unwrap_or(&slot.id)
}

fn slot_authors(cluster: &ClusterState, slot: &Slot) -> Authors {
    cluster.ledger.extensions.slots.get(&slot.id).map(|extension| extension.authors.clone()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use models::{attribution, shadow::Cause, time::Span};
    use serde_json::json;

    use super::*;
    use crate::{
        Write,
        fixture::{Cluster, DAY},
    };

    /// Runs the planner until it is stable, and returns the outcome and the approver of each record that its writes add.
    fn recorded(cluster: &mut Cluster) -> Vec<(String, Option<String>)> {
        let mut records = Vec::new();
        for _ in 0..20 {
            let plan = cluster.plan();
            for write in &plan.writes {
                match write {
                    Write::Status(node, new) => records.extend(new_records(&cluster.state, node, new)),
                    Write::Ledger(new, _) => records.extend(records_of_deleted_nodes(&cluster.state, new, cluster.now)),
                    _ => {}
                }
            }
            cluster.apply(plan);
        }
        records.into_iter().map(|record| (record.outcome, record.authors.unwrap().approved_by)).collect()
    }

    fn draining() -> Cluster {
        let mut cluster = Cluster::new(1, json!({"version": {"approval": "Required", "approved": ["1.21.0"]}}));
        assert_eq!(recorded(&mut cluster), []);
        cluster
    }

    fn approved(outcome: &str) -> [(String, Option<String>); 1] {
        [(outcome.into(), Some(attribution::UNKNOWN.into()))]
    }

    #[test]
    fn an_update_keeps_its_approval_although_that_is_revoked_after_the_commit() {
        let mut cluster = draining();
        cluster.finish_reboot("a");
        cluster.policy("all", json!({"version": {"approval": "Required"}}));
        assert_eq!(recorded(&mut cluster), approved(SUCCEEDED));
    }

    #[test]
    fn an_expedite_that_lapses_during_the_drain_is_still_recorded() {
        let mut cluster = Cluster::new(1, json!({"expedite": {"version": "1.21.0", "until": "2026-06-01T12:01:00Z"}}));
        cluster.run_until_stable();
        cluster.cordon("a");
        assert_eq!(cluster.wait(Span::minutes(2)), "a");
        let slot = &cluster.ledger().slots["a"];
        assert!(slot_authors(&cluster.state, slot).expedited_by.is_some());
    }

    #[test]
    fn a_node_that_is_deleted_during_its_update_has_a_record() {
        let mut cluster = draining();
        cluster.state.nodes.remove("a");
        assert_eq!(recorded(&mut cluster), approved(NODE_DELETED));
    }

    #[test]
    fn a_rollback_in_the_same_slot_names_no_approver_even_if_a_write_to_the_ledger_is_lost() {
        let version = json!({"approval": "Required", "approved": ["1.21.0"]});
        let mut cluster = Cluster::new(1, json!({"version": version, "failure": {"action": "Rollback"}}));
        cluster.run_until_stable();
        cluster.set_not_ready("a");
        cluster.reboot("a");
        cluster.run_for(DAY);
        cluster.report_reverted("a");
        let mut plan = cluster.plan();
        plan.writes.retain(|write| !matches!(write, Write::Ledger(..)));
        cluster.apply(plan);
        assert_eq!(cluster.ordered_version("a").unwrap(), "1.20.0");

        let attempt = cluster.shadow("a").spec.order().unwrap().attempt.clone();
        cluster.state.nodes.remove("a");
        let records = records_of_deleted_nodes(&cluster.state, &Ledger::default(), cluster.now);
        assert_eq!((&records[0].attempt, records[0].to.as_str()), (&attempt, "1.20.0"));
        assert_eq!(json!(records[0].authors), json!({"rolledBackBy": attribution::OPERATOR}));
    }

    #[test]
    fn a_failure_that_repeats_has_one_record() {
        let mut cluster = draining();
        cluster.report_failure("a", Cause::DrainTimedOut, "too slow");
        assert_eq!(recorded(&mut cluster), approved("DrainTimedOut"));
        assert_eq!(cluster.wait(DAY), "a");
        cluster.report_failure("a", Cause::DrainTimedOut, "too slow");
        assert_eq!(recorded(&mut cluster), []);
        assert_eq!(cluster.status("a").history.len(), 2);
    }
}
