//! The report of late nodes. The fleet goes in, and a row comes out for each node that has missed its deadline,
//! the most overdue first.

use anyhow::Result;
use models::time::{self, Time};
use planner::lateness::{self, LateNode};

use super::table::{Column, Table};
use crate::{cluster::Cluster, fleet::Fleet};

const COLUMNS: [Column; 9] = [
    ("node", "NODE"),
    ("providerID", "PROVIDER ID"),
    ("policy", "POLICY"),
    ("from", "FROM"),
    ("to", "TO"),
    ("offered", "OFFERED"),
    ("deadline", "DEADLINE"),
    ("reason", "REASON"),
    ("message", "MESSAGE"),
];

pub(super) async fn read(cluster: &Cluster, now: Time) -> Result<Table> {
    let state = Fleet::read(cluster).await?.with_nodes(cluster).await?;
    let mut late = lateness::find(&state, now);
    late.sort_by_key(|late| late.deadline);

    let mut warnings = Vec::new();
    if state.policies.values().all(|policy| policy.extensions.deadline.is_none()) {
        warnings.push("no policy has a version.deadline, so no node can be late".into());
    }
    let rows = late.iter().map(row).collect();
    Ok(Table { name: "late", columns: &COLUMNS, rows, if_empty: "No node is late.", warnings })
}

fn row(late: &LateNode) -> Vec<Option<String>> {
    vec![
        Some(late.name.into()),
        late.node.provider_id.as_deref().map(String::from),
        Some(late.policy.name.clone()),
        Some(late.status.current_version.clone()),
        Some(late.version.to_string()),
        Some(time::show(late.offered)),
        Some(time::show(late.deadline)),
        late.status.reason.map(|reason| format!("{reason:?}")),
        late.status.message.clone(),
    ]
}
