//! What a drain needs from Kubernetes and the clock. `kube_api.rs` implements [`DrainApi`] for a real cluster. The
//! simulations implement it too, so that they run the same loop.

use std::collections::BTreeSet;

use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use models::{
    marks::Marks,
    operation::{NodeOperation, NodeOperationStatus},
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::Time,
};

use super::{PodToEvict, Refusal};
use crate::{AgentNode, Error};

/// All the pods of one node.
pub struct PodList {
    /// The pods, including those that a drain leaves alone.
    pub pods: Vec<Pod>,
    /// The resource version at which a watch of these pods can begin.
    pub resource_version: String,
}

/// Names a PersistentVolumeClaim (PVC).
pub struct PvcRef {
    /// The PVC's namespace.
    pub namespace: String,
    /// The PVC's name.
    pub name: String,
}

/// The requests that the drain of one node makes. Reads are live, never from a cache.
#[expect(async_fn_in_trait, reason = "a drain stays on one thread, so its futures need not be Send")]
pub trait DrainApi {
    /// The current time.
    fn now(&self) -> Time;

    /// The operator's namespace.
    fn namespace(&self) -> &str;

    /// Reads the Node.
    async fn node(&self) -> Result<AgentNode, Error>;

    /// Reads the node's shadow.
    async fn shadow(&self) -> Result<BottlerocketShadow, Error>;

    /// Reads the node's operation, if it has one.
    async fn operation(&self) -> Result<Option<NodeOperation>, Error>;

    /// Lists the node's pods.
    async fn pods(&self) -> Result<PodList, Error>;

    /// Lists the PodDisruptionBudgets of a namespace.
    async fn pdbs(&self, namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error>;

    /// Whether another replica of this controller or apiserver pod is Ready on a node that is not being updated.
    async fn has_ready_replica_elsewhere(&self, pod: &Pod) -> Result<bool, Error>;

    /// Whether the cluster has any other node.
    async fn has_other_node(&self) -> Result<bool, Error>;

    /// Lists the volumes that are attached to the node, except those of `pvcs_in_use`.
    async fn unused_volumes(&self, pvcs_in_use: &[PvcRef]) -> Result<Vec<String>, Error>;

    /// Writes the Node's marks, on condition that the Node has not changed since it was read.
    async fn write_marks(&self, node: &AgentNode, marks: &Marks) -> Result<AgentNode, Error>;

    /// Writes the shadow's status, on condition that the shadow has not changed since it was read.
    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error>;

    /// Writes the operation's status, on condition that the operation has not changed since it was read.
    async fn write_operation_status(
        &self,
        operation: &NodeOperation,
        status: &NodeOperationStatus,
    ) -> Result<(), Error>;

    /// Evicts a pod. Returns the refusal if the eviction is refused.
    async fn evict(&self, pod: &PodToEvict, dry_run: bool) -> Result<Option<Refusal>, Error>;

    /// Waits until `until`. If `awaited_uids` names any pods, it returns as soon as they have all ended.
    async fn wait(&self, resource_version: &str, awaited_uids: BTreeSet<&str>, until: Time);

    /// Reports that the drain is over, with the error if it failed.
    fn report_end(&self, _shadow: &BottlerocketShadow, _error: Option<&str>) {}
}
