//! Which nodes have missed their policy's `version.deadline`. The cluster's state goes in, and the late nodes come out.
//!
//! Lateness is only reported. No stage reads it.

use models::{
    shadow::BottlerocketShadowStatus,
    time::Time,
    version::{self, Version},
};

use crate::{
    cluster::{ClusterState, Node, Policy},
    snapshot::NodeConditions,
};

/// A node that has been offered a newer version for longer than its policy's deadline.
pub struct LateNode<'a> {
    /// The node's name.
    pub name: &'a str,
    /// The Node.
    pub node: &'a Node,
    /// The status of its shadow.
    pub status: &'a BottlerocketShadowStatus,
    /// The node's policy.
    pub policy: &'a Policy,
    /// The newer version that it has been offered for longest.
    pub version: &'a Version,
    /// Since when it has been offered that version.
    pub offered: Time,
    /// Since when it has been late.
    pub deadline: Time,
}

/// The late nodes, in order of name.
pub fn find(cluster: &ClusterState, now: Time) -> Vec<LateNode<'_>> {
    let mut late_nodes = Vec::new();
    if cluster.policies.values().all(|policy| policy.extensions.deadline.is_none()) {
        return late_nodes;
    }
    for (name, node, shadow) in cluster.nodes_with_shadows() {
        let Some(status) = shadow.and_then(|shadow| shadow.status.as_ref()) else { continue };
        let Some(policy) = status.policy.as_ref().and_then(|name| cluster.policies.get(name)) else { continue };
        let Some(allowed) = policy.extensions.deadline else { continue };
        let Some((offered, version)) = oldest_offer(cluster, status, policy) else { continue };
        let deadline = offered + allowed;
        if deadline <= now {
            late_nodes.push(LateNode { name, node, status, policy, version, offered, deadline });
        }
    }
    late_nodes
}

/// The earliest offer of a newer version. A still newer release does not start the time again, and a version counts
/// whether or not the policy allows it. Only `version.skip` takes one out.
fn oldest_offer<'a>(
    cluster: &ClusterState,
    status: &'a BottlerocketShadowStatus,
    policy: &Policy,
) -> Option<(Time, &'a Version)> {
    let running = version::parse(&status.current_version).ok()?;
    let is_skipped = |version| policy.valid_rules().is_some_and(|rules| rules.skip.contains(version));
    let newer = status.agent.as_ref()?.available.iter().filter(|version| **version > running && !is_skipped(*version));
    let with_age = newer.filter_map(|version| Some((cluster.ledger.ledger.releases.get(version)?.first_seen, version)));
    let (first_seen, version) = with_age.min()?;
    // The ledger knows when the first host was offered the version. This one may be in a later wave, or have joined since.
    let offered_to_node = NodeConditions::read(&status.conditions).update_offered?;
    Some((first_seen.max(offered_to_node), version))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::{Cluster, DAY, HOUR};

    fn late(cluster: &Cluster) -> Vec<String> {
        find(&cluster.state, cluster.now).iter().map(|late| format!("{} {}", late.name, late.version)).collect()
    }

    #[test]
    fn a_node_is_late_from_its_deadline_until_its_update_whatever_is_released_meanwhile() {
        let mut cluster = Cluster::new(1, json!({"paused": true, "version": {"deadline": "2d"}}));
        cluster.run_until_stable();

        cluster.wait(DAY);
        cluster.offer(&["1.22.0", "1.21.0", "1.20.0"]);
        cluster.join("b", json!({}));
        cluster.run_for(HOUR.times(23));
        assert_eq!(late(&cluster), [""; 0]);
        cluster.wait(HOUR);
        assert_eq!(late(&cluster), ["a 1.21.0"]);

        cluster.hold("b");
        cluster.policy("all", json!({"version": {"deadline": "2d"}}));
        cluster.run_until_stable();
        cluster.reboot("a");
        assert_eq!(late(&cluster), [""; 0]);
    }

    #[test]
    fn a_node_in_a_late_wave_counts_from_its_own_offer() {
        let mut cluster = Cluster::new(2, json!({"paused": true, "version": {"deadline": "2d"}}));
        cluster.offer_to("b", &["1.20.0"]);
        cluster.run_for(DAY.times(3));
        cluster.offer(&["1.22.0", "1.21.0", "1.20.0"]);
        cluster.run_for(DAY);
        assert_eq!(late(&cluster), ["a 1.21.0"]);
        cluster.wait(DAY);
        assert_eq!(late(&cluster), ["a 1.21.0", "b 1.21.0"]);
    }

    #[test]
    fn a_pinned_node_is_late_and_one_that_skips_the_version_is_not() {
        for (version, expected) in [(json!({"allow": "1.20.0"}), 1), (json!({"skip": ["1.21.0"]}), 0)] {
            let mut policy = json!({"version": version});
            policy["version"]["deadline"] = json!("1d");
            let mut cluster = Cluster::new(1, policy);
            cluster.run_for(DAY);
            assert_eq!(late(&cluster).len(), expected);
        }
    }
}
