//! The questions that begin with "what if". A copy of the cluster's state goes in, and is changed to fit the assumption.

use std::sync::Arc;

use models::{
    operation::SeenRequest,
    time::Time,
    version::{self, Version},
};

use crate::cluster::{ClusterState, Policy, Reading};

/// Has every host be offered `version`, and choose it if it is the newest.
pub fn assume_offered(cluster: &mut ClusterState, version: &Version) {
    for shadow in cluster.shadows.values_mut().flatten() {
        let Some(status) = &mut shadow.status else { continue };
        let running = version::parse(&status.current_version).ok();
        let Some(report) = &mut status.agent else { continue };
        if !report.available.contains(version) {
            let mut available = report.available.to_vec();
            available.push(version.clone());
            report.available = Arc::from(available);
        }
        let is_newest = running.as_ref() < Some(version) && report.chosen.as_ref() < Some(version);
        if is_newest && report.version_lock.is_none() {
            report.chosen = Some(version.clone());
        }
    }
}

/// Has the controller see the operation of a node, and the node's agent answer it.
pub fn assume_answered(cluster: &mut ClusterState, node: &str, now: Time) {
    if let Some(Ok(operation)) = cluster.operations.get_mut(node) {
        operation.status.request = Some(SeenRequest::new(&operation.spec, now, operation.status.attempts));
        operation.status.node_uid = cluster.nodes.get(node).map(|node| node.uid.clone());
    }
}

/// Ends every pause of the fleet and of its policies. Holds stay.
pub fn assume_resumed(cluster: &mut ClusterState) {
    cluster.fleet.paused = false;
    cluster.ledger.paused = None;
    for policy in cluster.policies.values_mut() {
        policy.paused = None;
        policy.paused_by_spec = false;
    }
}

/// Takes every hook that a policy names to exist, for a caller that has not read the CronJobs.
pub fn assume_hooks_exist(cluster: &mut ClusterState) {
    cluster.hook_templates = cluster.policies.values().flat_map(Policy::hooks).cloned().collect();
}

/// Takes the gates and the policies of other clusters to stay as the controller last read them. A gate that it has not
/// read is taken to be open.
pub fn assume_last_readings(cluster: &mut ClusterState) {
    for gate in cluster.policies.values().flat_map(|policy| &policy.gates) {
        let why_closed = cluster.ledger.extensions.closed_gates.get(&gate.key()).cloned();
        cluster.gates.insert(gate.clone(), Reading { at: Time::MAX_UTC, value: why_closed });
    }
    for spec in cluster.policies.values().flat_map(|policy| &policy.extensions.after_clusters) {
        if let Some(remote) = cluster.ledger.extensions.clusters.get(&spec.key()) {
            cluster.clusters.insert(spec.clone(), Reading { at: Time::MAX_UTC, value: remote.clone() });
        }
    }
}
