//! The gauges of NodeOperations. The cached cluster goes in, and the series of each gauge come out.

use std::collections::BTreeMap;

use models::{ledger::Slot, operation::OperationType, shadow::Reason};
use planner::ClusterState;

/// The values of a series' labels, and its count.
type Series = (Vec<String>, u64);

/// The series of `brupop_operations`: how many there are of each type in each phase.
pub(super) fn by_phase(cluster: &ClusterState) -> BTreeMap<Vec<String>, u64> {
    let mut counts = BTreeMap::new();
    for (_, operation) in cluster.readable_operations() {
        if let Some(phase) = &operation.status.phase {
            *counts.entry(vec![operation.spec.type_.to_string(), phase.to_string()]).or_default() += 1;
        }
    }
    counts
}

/// The series of `brupop_reboots_stopped`: for each stopped policy, how many requested reboots wait.
pub(super) fn stopped_reboots(cluster: &ClusterState) -> Vec<Series> {
    let extensions = &cluster.ledger.extensions;
    let mut series = Vec::new();
    for policy in extensions.reboots.keys().filter(|policy| extensions.reboot_stop(policy).is_some()) {
        let waiting = cluster.readable_operations().filter(|(name, operation)| {
            let is_due = cluster.nodes.get(*name).is_some_and(|node| operation.spec.is_due(&node.boot_id));
            let waits = is_due && operation.status.admission.is_none();
            waits && operation.spec.type_ == OperationType::Reboot && operation.status.policy.as_ref() == Some(policy)
        });
        series.push((vec![policy.clone()], waiting.count() as u64));
    }
    series
}

/// The series of `brupop_maintenance_held_updates`: for each node in maintenance, how many updates wait for it.
pub(super) fn held_updates(cluster: &ClusterState) -> Vec<Series> {
    let slots = &cluster.ledger.ledger.slots;
    let is_maintenance = |slot: &Slot| OperationType::of_attempt(&slot.id) == Some(OperationType::Maintenance);
    if !slots.values().any(is_maintenance) {
        return Vec::new();
    }
    let mut queued_by_policy = BTreeMap::<&str, u64>::new();
    for status in cluster.statuses().filter(|status| status.reason == Some(Reason::Queued) && status.due.is_some()) {
        *queued_by_policy.entry(status.policy.as_deref().unwrap_or_default()).or_default() += 1;
    }
    let managed_nodes = cluster.nodes.values().filter(|node| node.managed).count();
    let is_fleet_full = slots.len() >= cluster.fleet.max_unavailable.of(managed_nodes);

    let mut series = Vec::new();
    for (node, slot) in slots.iter().filter(|(_, slot)| is_maintenance(slot)) {
        let queued = if is_fleet_full {
            queued_by_policy.values().sum()
        } else if is_policy_full(cluster, &slot.policy) {
            queued_by_policy.get(slot.policy.as_str()).copied().unwrap_or_default()
        } else {
            0
        };
        let is_due_itself = cluster.status(node).is_some_and(|status| status.due.is_some());
        series.push((vec![node.clone()], queued + u64::from(is_due_itself)));
    }
    series
}

/// Whether a policy has no slot left. While it has one, its nodes wait for something else, such as a canary.
fn is_policy_full(cluster: &ClusterState, name: &str) -> bool {
    let Some(Ok(rules)) = cluster.policies.get(name).map(|policy| &policy.rules) else { return false };
    let size = cluster.statuses().filter(|status| status.policy.as_deref() == Some(name)).count();
    let taken = cluster.ledger.ledger.slots.values().filter(|slot| slot.policy == name).count();
    taken >= rules.max_unavailable.of(size)
}
