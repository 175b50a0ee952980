//! The records of the audit trail. A shadow's status goes in, and a record comes out for each attempt in its history that
//! the trail is to have.
//!
//! The trail is only written. No stage reads it.

use models::{
    audit::{Authors, Record, SUCCEEDED},
    names,
    shadow::{BottlerocketShadowStatus, Past},
    time::Time,
};

use crate::cluster::ClusterState;

/// The records that a write of the status `new` adds. `cluster` must be as it was before the write.
pub fn new_records(cluster: &ClusterState, node: &str, new: &BottlerocketShadowStatus) -> Vec<Record> {
    let old = cluster.status(node);
    let is_new = |past: &&Past| old.is_none_or(|old| !old.history.contains(past));
    // An attempt that has ended is in the history before its node is due anything else.
    let status = old.unwrap_or(new);
    worth_keeping(&new.history).filter(is_new).map(|past| record(cluster, node, status, past)).collect()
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
        later.failure.is_some() && earlier.to == later.to && outcome(earlier) == outcome(later)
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
    record.authors = authors(cluster, node, past);
    record
}

/// The authors are in the node's slot, and go with it.
fn authors(cluster: &ClusterState, node: &str, past: &Past) -> Option<Authors> {
    let was_never_admitted = past.durations.prepare.is_none();
    if was_never_admitted {
        return Some(Authors::default());
    }
    let slot = cluster.ledger.ledger.slots.get(node)?;
    let shadow = cluster.shadows.get(&names::shadow_name(node))?.as_ref().ok()?;
    if shadow.spec.order()?.attempt != past.attempt {
        return None;
    }
    Some(cluster.ledger.extensions.slots.get(&slot.id).map(|extension| extension.authors.clone()).unwrap_or_default())
}
