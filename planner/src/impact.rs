//! How much planning a change needs. A changed object goes in, and its [`Impact`] comes out.
//!
//! Only [`Impact::None`] has to be exact. The others decide how soon a pass runs, and every pass sees every change.

use k8s_openapi::api::core::v1::Pod;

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
        if is_in_operator_namespace || cluster.pods.has_detached_pod() {
            return Self::Urgent;
        }
        if cluster.ledger.ledger.slots.contains_key(node_of(pod)) || is_of_evicted_workload(cluster, pod) {
            return Self::Urgent;
        }
        Self::of_workload(reads_workloads)
    }
}

/// Whether the pod's workload had a pod on some node with a slot when its drain began. That node waits for the replacement.
fn is_of_evicted_workload(cluster: &ClusterState, pod: &Pod) -> bool {
    let Some(workload) = workload_of_controller(pod) else { return false };
    cluster.ledger.ledger.slots.keys().any(|node| {
        let of_update = cluster.shadow(node).and_then(|shadow| shadow.spec.admission.as_deref());
        let of_operation = cluster.operation(node).and_then(|operation| operation.status.admission.as_deref());
        of_update.into_iter().chain(of_operation).any(|admission| admission.baseline.workloads.contains_key(&workload))
    })
}
