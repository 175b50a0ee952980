//! What a cleanup will do. The Nodes go in, and sentences about those that have the operator's marks come out.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};
use models::{
    marks::{Mark, Marks},
    node_conditions::MaintenanceConditions,
    operation::OperationType,
};
use service::client::list_each;

use crate::{cluster::Cluster, display::some_names};

pub(super) async fn effects(cluster: &Cluster) -> Result<Vec<String>> {
    let mut marked = Vec::new();
    let mut cordoned = Vec::new();
    let mut in_maintenance = Vec::new();
    list_each(cluster.all::<Node>(), ListParams::default(), |node| {
        let Ok(marks) = Marks::of(&node) else { return marked.push(node.name_any()) };
        let work = marks.record.claim.as_deref().and_then(OperationType::of_attempt);
        if work == Some(OperationType::Maintenance) && marks.has(Mark::Cordon) {
            return in_maintenance.push(node.name_any());
        }
        if marks != marks.without_ours() || MaintenanceConditions::of(&node).has_ours() {
            marked.push(node.name_any());
        }
        if marks.owns(Mark::Cordon) {
            cordoned.push(node.name_any());
        }
    })
    .await?;

    let mut lines =
        vec!["No further update starts, and those that have not committed to a reboot are cancelled.".into()];
    if marked.is_empty() && in_maintenance.is_empty() {
        lines.push("No node has a mark of the operator.".into());
    } else if !marked.is_empty() {
        lines.push(format!("The operator's marks are taken off: {}.", some_names(&marked)));
    }
    if !cordoned.is_empty() {
        lines.push(format!("Its cordon is lifted, once no reboot is pending: {}.", some_names(&cordoned)));
    }
    if !in_maintenance.is_empty() {
        let nodes = some_names(&in_maintenance);
        lines.push(format!(
            "A node that is drained for maintenance stays out until `kubectl brs maintenance end`: {nodes}."
        ));
    }
    Ok(lines)
}
