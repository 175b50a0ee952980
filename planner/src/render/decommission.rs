//! What is left to revert before the operator can be removed. The nodes go in, and the ledger's `leftovers` come out.
//!
//! The earlier stages treat decommissioning as a pause that waits for no soak and leaves no mark behind.

use models::{
    ledger::Leftovers,
    marks::{Mark, Record},
    shadow::BottlerocketShadowSpec,
};

use super::{leftovers::detached_pods, status::NodeStatus};
use crate::snapshot::{NodeView, PerNode, Snapshot};

/// How many nodes are named. That is enough to say what the wait is for, however large the fleet.
const MOST_EXAMPLES: usize = 5;

/// The leftovers, while the operator is being decommissioned. They are counted by what is stored, and never by what this
/// pass is about to write.
pub(super) fn leftovers(snapshot: &Snapshot, statuses: &PerNode<Option<NodeStatus>>) -> Option<Leftovers> {
    if !snapshot.cluster.is_decommissioning() {
        return None;
    }
    let mut left = Vec::new();
    for node in &snapshot.nodes {
        if let Some(what) = leftover(node, statuses[node].as_ref()) {
            left.push((node.name, what));
        }
    }
    for name in snapshot.cluster.ledger.ledger.slots.keys() {
        if snapshot.node(name).is_none() {
            left.push((name, "its slot is being released"));
        }
    }
    for (name, operation) in snapshot.cluster.readable_operations() {
        if operation.has_finalizer() && !snapshot.cluster.ledger.ledger.slots.contains_key(name) {
            left.push((name, "its NodeOperation's finalizer is being removed"));
        } else if operation.is_automatic
            && snapshot.cluster.fleet.linux_enabled
            && snapshot.node(name).is_some_and(NodeView::is_idle)
        {
            left.push((name, "its automatic NodeOperation is being deleted"));
        }
    }
    left.extend(snapshot.cluster.placeholders.keys().map(|job| (job.as_str(), "this Job is being deleted")));
    let examples = left.iter().take(MOST_EXAMPLES).map(|(node, what)| format!("{node}: {what}")).collect();
    Some(Leftovers { nodes: left.len(), examples })
}

fn leftover<'s>(node: &NodeView, status: Option<&'s NodeStatus>) -> Option<&'s str> {
    if node.is_in_maintenance() {
        return Some("it is in maintenance, and stays out until you end that with `kubectl brs maintenance end`");
    }
    if node.is_busy() {
        return Some(match status {
            Some(status) => &status.message,
            None if node.shadow.is_some() => "it holds a slot",
            None => "it holds a slot, and has no readable shadow",
        });
    }
    if detached_pods(node).next().is_some() {
        return Some(
            "a pod that was detached for a surge is being put back, which needs the chart's surge.enabled; \
             if its Deployment is gone, delete the pod",
        );
    }
    let Some(marks) = node.marks() else { return Some("its record of marks cannot be read") };
    if marks.record.host_settings.is_some() {
        Some("its agent has yet to put the host's settings back")
    } else if marks.record != Record::default()
        || marks.has(Mark::Steering)
        || marks.has_excluded_from_remediation()
        || node.object.conditions.has_ours()
    {
        Some("its marks are being taken off")
    } else if node.shadow.is_some_and(|shadow| shadow.spec != BottlerocketShadowSpec::default()) {
        Some("its order is being withdrawn")
    } else {
        None
    }
}
