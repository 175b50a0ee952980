//! The report of updates, reboots and maintenance. The audit trail's records go in, and a row comes out for each attempt, the newest first.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::{Context, Result};
use models::{
    audit::{Authors, NODE_DELETED, Record},
    time::{self, Time},
};
use service::audit;

use super::table::{Column, Table};
use crate::{cluster::Cluster, display::work_name};

const COLUMNS: [Column; 14] = [
    ("node", "NODE"),
    ("providerID", "PROVIDER ID"),
    ("policy", "POLICY"),
    ("from", "FROM"),
    ("to", "TO"),
    ("offered", "OFFERED"),
    ("finished", "FINISHED"),
    ("outcome", "OUTCOME"),
    ("approvedBy", "APPROVED BY"),
    ("expeditedBy", "EXPEDITED BY"),
    ("rolledBackBy", "ROLLED BACK BY"),
    ("work", "WORK"),
    ("requestedBy", "REQUESTED BY"),
    ("reason", "REASON"),
];

/// The records by node and attempt.
type Attempts = BTreeMap<(String, String), Record>;

pub(super) async fn read(cluster: &Cluster, since: Time) -> Result<Table> {
    let mut attempts = Attempts::new();
    let gaps = audit::read_all(&cluster.namespaced(), |record| add(&mut attempts, record)).await;
    let gaps = gaps.context("cannot read the audit trail")?;

    let mut records: Vec<Record> = attempts.into_values().collect();
    records.sort_by_key(|record| Reverse(record.finished));
    let mut warnings = gaps.problems;
    if let Some(oldest) = records.last().filter(|oldest| gaps.has_wrapped && since < oldest.finished) {
        warnings.push(format!("the audit trail is full, and has nothing from before {}", time::show(oldest.finished)));
    }
    let rows = records.into_iter().filter(|record| since <= record.finished).map(row).collect();
    Ok(Table { name: "updates", columns: &COLUMNS, rows, if_empty: "No update has ended in that time.", warnings })
}

/// A later record of an attempt corrects its outcome, as when a failed node recovers. The first one knew the rest best.
fn add(attempts: &mut Attempts, record: Record) {
    let key = (record.node.clone(), record.attempt.clone());
    let Some(first) = attempts.get_mut(&key) else {
        attempts.insert(key, record);
        return;
    };
    // A Node may be deleted after its attempt has ended, while it still holds its slot.
    if record.outcome == NODE_DELETED {
        return;
    }
    first.outcome = record.outcome;
    first.finished = record.finished;
    first.offered = first.offered.or(record.offered);
    first.authors = first.authors.take().or(record.authors);
}

fn row(record: Record) -> Vec<Option<String>> {
    let work = work_name(record.operation());
    let authors = record.authors.unwrap_or_else(Authors::unknown);
    vec![
        Some(record.node),
        record.provider_id,
        record.policy,
        record.from,
        Some(record.to).filter(|to| !to.is_empty()),
        record.offered.map(time::show),
        Some(time::show(record.finished)),
        Some(record.outcome),
        authors.approved_by,
        authors.expedited_by,
        authors.rolled_back_by,
        Some(work),
        authors.requested_by,
        record.reason,
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_correction_changes_the_outcome_and_keeps_who_allowed_the_update() {
        let mut attempts = Attempts::new();
        for record in [
            json!({"node": "a", "attempt": "1", "outcome": "Succeeded", "authors": {"approvedBy": "alice"}}),
            json!({"node": "a", "attempt": "1", "outcome": "WorkloadsFailed"}),
            json!({"node": "b", "attempt": "1", "outcome": "Succeeded"}),
        ] {
            add(&mut attempts, serde_json::from_value(record).unwrap());
        }
        let endings: Vec<_> = attempts.into_values().map(|record| json!(row(record)[7..])).collect();
        let unknown = "(unknown)";
        assert_eq!(
            endings,
            [
                json!(["WorkloadsFailed", "alice", null, null, "Update", null, null]),
                json!(["Succeeded", unknown, unknown, unknown, "Update", unknown, null])
            ]
        );
    }
}
