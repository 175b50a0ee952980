//! How much planning a change needs. A changed object goes in, and its [`Impact`] comes out.
//!
//! Only [`Impact::None`] has to be exact. The others decide how soon a pass runs, and every pass sees every change.

use k8s_openapi::api::core::v1::Pod;
use models::shadow::{Admission, State};

use crate::cluster::{ClusterState, node_of, workload_of_controller};

/// What a change to the cluster means for the last plan. A later variant includes the earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Impact {
    /// A new plan would be the same.
    #[default]
    None,
    /// A new plan may differ, but it can wait its turn.
    Routine,
    /// A node that holds a slot may be waiting for this change.
    Urgent,
}

impl Impact {
    /// This impact if the object has changed, and otherwise none.
    pub fn if_changed(self, has_changed: bool) -> Self {
        if has_changed { self } else { Self::None }
    }

    /// The impact of a change to a Node or its shadow.
    pub fn of_node(cluster: &ClusterState, node: &str) -> Self {
        if cluster.ledger.ledger.slots.contains_key(node) { Self::Urgent } else { Self::Routine }
    }

    /// The impact of a change to a PodDisruptionBudget, a Deployment, a DaemonSet or a volume. `reads_workloads` is that of
    /// the last plan.
    pub fn of_workload(reads_workloads: bool) -> Self {
        if reads_workloads { Self::Routine } else { Self::None }
    }

    /// The impact of a change to a pod, once `cluster` has that change.
    pub fn of_pod(cluster: &ClusterState, pod: &Pod, operator_namespace: &str, reads_workloads: bool) -> Self {
        // Every plan looks for Brupop 1.4's controller and for the pods of a surge, whatever else it reads.
        let is_in_operator_namespace = pod.metadata.namespace.as_deref() == Some(operator_namespace);
        if is_in_operator_namespace || is_awaited(cluster, pod) {
            return Self::Urgent;
        }
        Self::of_workload(reads_workloads || cluster.pods.has_detached_pod())
    }
}

/// Whether the pod is on a node with a slot, or may replace one that such a node has evicted. A node that drains or reboots
/// waits for no pod: the apiserver follows its evictions.
fn is_awaited(cluster: &ClusterState, pod: &Pod) -> bool {
    let workload = workload_of_controller(pod).unwrap_or_default();
    cluster.ledger.ledger.slots.keys().any(|node| match admission_of(cluster, node) {
        Some((State::RebootedIntoUpdate, _)) => false,
        Some((_, admission)) => node == node_of(pod) || admission.baseline.workloads.contains_key(&workload),
        None => node == node_of(pod),
    })
}

fn admission_of<'c>(cluster: &'c ClusterState, node: &str) -> Option<(State, &'c Admission)> {
    if let Some(operation) = cluster.operation(node)
        && let Some(admission) = &operation.status.admission
    {
        return Some((operation.status.state(), admission));
    }
    let spec = &cluster.shadow(node)?.spec;
    Some((spec.state, spec.admission.as_ref()?))
}
