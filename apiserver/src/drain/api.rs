//! What a drain needs from Kubernetes and the clock. [`Live`](super::live::Live) is the real thing, and the simulations
//! implement it too, so that they run the same loop.

use std::collections::BTreeSet;

use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use models::{
    marks::Marks,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::Time,
};

use super::{Refusal, Resident};
use crate::{Error, OwnNode};

/// The requests that the drain of one node makes. Reads are live, never from a cache.
#[expect(async_fn_in_trait, reason = "a drain stays on one thread, so its futures need not be Send")]
pub trait DrainApi {
    /// The time.
    fn now(&self) -> Time;

    /// The operator's namespace.
    fn namespace(&self) -> &str;

    /// Reads the Node.
    async fn node(&self) -> Result<OwnNode, Error>;

    /// Reads the node's shadow.
    async fn shadow(&self) -> Result<BottlerocketShadow, Error>;

    /// Lists the node's pods, and returns the list's resource version with them.
    async fn pods(&self) -> Result<(Vec<Pod>, String), Error>;

    /// Lists the PodDisruptionBudgets of a namespace.
    async fn budgets(&self, namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error>;

    /// Whether a twin of one of the operator's own pods is Ready on a node that is not being updated.
    async fn has_stand_in(&self, pod: &Pod) -> Result<bool, Error>;

    /// Whether the cluster has any other node.
    async fn has_other_node(&self) -> Result<bool, Error>;

    /// Lists the volumes that are attached to the node, except those of these claims (namespace and name).
    async fn volumes(&self, claims_in_use: &[(String, String)]) -> Result<Vec<String>, Error>;

    /// Writes the Node's marks, on condition that the Node has not changed since it was read.
    async fn write_marks(&self, node: &OwnNode, marks: &Marks) -> Result<OwnNode, Error>;

    /// Writes the shadow's status, on condition that the shadow has not changed since it was read.
    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error>;

    /// Evicts a pod, and returns why not if that is refused.
    async fn evict(&self, pod: &Resident, dry_run: bool) -> Result<Option<Refusal>, Error>;

    /// Waits until `until`. If `awaited` names the UIDs of any pods, it returns as soon as they have all ended.
    async fn wait(&self, resource_version: &str, awaited: BTreeSet<&str>, until: Time);

    /// Reports that the drain is over, with the error if it failed.
    fn report_end(&self, _shadow: &BottlerocketShadow, _error: Option<&str>) {}
}
