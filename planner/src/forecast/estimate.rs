//! The estimate of how long queued nodes will take. A policy's limits and its count of nodes go in, and a time comes out.
//!
//! `kubectl brs status` shows this estimate. The forecast uses it for the nodes that it had no time to play forward.

use models::{
    shadow::Reason,
    time::{Span, Time},
};

use crate::{cluster::ClusterState, rollout::RolloutState};

/// How long the policy's updating and queued nodes will take, if its window stays open. It is `None` if it has none.
///
/// This reads only the cluster's policies, shadows, ledger and settings.
pub fn time_left(cluster: &ClusterState, policy: &str, per_node: Span, now: Time) -> Option<Span> {
    let stored = cluster.policies.get(policy)?;
    let rules = stored.valid_rules()?;
    let version = stored.status.as_ref()?.target_version.as_ref()?;

    let mut policy_size = 0;
    let mut nodes_left = 0;
    let mut updated = 0;
    let version_text = version.to_string();
    for status in cluster.statuses().filter(|status| status.policy.as_deref() == Some(policy)) {
        policy_size += 1;
        if matches!(status.reason, Some(Reason::Updating | Reason::Downloading | Reason::Queued)) {
            nodes_left += 1;
        } else if status.current_version == version_text {
            updated += 1;
        }
    }
    if nodes_left == 0 {
        return None;
    }

    let mut canaries_left = 0;
    let mut soak_left = Span::ZERO;
    if let RolloutState::Canary { updated, last_updated } = RolloutState::of(&cluster.ledger.ledger, version, policy) {
        canaries_left = rules.canary_nodes.of(policy_size).saturating_sub(updated).min(nodes_left);
        if canaries_left > 0 {
            soak_left = rules.canary_soak;
        } else if let Some(last_updated) = last_updated {
            soak_left = Span::between(now, last_updated + rules.canary_soak);
        }
    }

    let batch_size = rules.max_unavailable.of(policy_size).min(fleet_limit(cluster)).max(1);
    let mut batches = canaries_left.div_ceil(batch_size);
    updated += canaries_left;
    nodes_left -= canaries_left;
    while nodes_left > 0 {
        let size =
            stored.extensions.batch_size(rules.canary_nodes.of(policy_size), updated).min(batch_size).min(nodes_left);
        updated += size;
        nodes_left -= size;
        batches += 1;
    }
    Some(per_node.times(batches as u64) + soak_left)
}

/// How long the `nodes_left` of all policies will take. Policies roll out side by side, within the fleet's limit.
pub(super) fn fleet_time_left(cluster: &ClusterState, nodes_left: usize, per_node: Span, now: Time) -> Span {
    let slowest_policy = cluster.policies.keys().filter_map(|policy| time_left(cluster, policy, per_node, now)).max();
    let batches = nodes_left.div_ceil(fleet_limit(cluster).max(1));
    per_node.times(batches as u64).max(slowest_policy.unwrap_or_default())
}

fn fleet_limit(cluster: &ClusterState) -> usize {
    cluster.fleet.max_unavailable.of(cluster.shadows.len())
}
