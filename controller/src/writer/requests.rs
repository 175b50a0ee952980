//! The request for each kind of write: a planned write goes in, and a [`Change`] comes out that puts the API server's
//! answer into the cache. The next plan therefore sees the write without waiting for the watch.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use models::{
    ledger::Ledger,
    ledger_extensions::LedgerExtensions,
    linux::LinuxReport,
    marks::Marks,
    names,
    operation::{AttemptId, NodeOperation},
    shadow::BottlerocketShadow,
};
use planner::{ClusterState, Write, cluster::MachineName};
use serde::de::DeserializeOwned;
use serde_json::json;
use service::{
    Checked,
    client::{self, with_timeout},
    policy::StoredPolicy,
    surge,
};

use super::target::Target;
use crate::{
    cache::{Cached, Change, no_change, urgent_change},
    hooks,
    machines::ManagementCluster,
    placeholders,
};

pub(super) struct Requests {
    pub client: Client,
    pub namespace: String,
    /// The name of this controller's pod, which is empty outside one.
    pub own_pod: String,
    /// `None` unless the Cluster API integration is on.
    pub management: Option<ManagementCluster>,
}

impl Requests {
    /// Sends one write. A spec or a status goes as a merge patch of the fields that differ from the cached ones.
    pub async fn send(&self, cluster: &ClusterState, write: &Write, target: &Target) -> kube::Result<Change> {
        let name = target.name.as_str();
        let version = target.resource_version.as_str();
        match write {
            Write::Ledger(ledger, extensions) => self.write_ledger(cluster, ledger, extensions, version).await,
            Write::CreateShadow(node) => {
                let mut shadow = BottlerocketShadow::for_node(node, &cluster.nodes[node].uid);
                if cluster.nodes[node].is_linux {
                    shadow.metadata.annotations = Some(LinuxReport::annotations_before_first_report());
                }
                let created = with_timeout(self.shadows().create(&client::post_params(), &shadow)).await?;
                Ok(store(Checked::from(created)))
            }
            Write::DeleteShadow(_) => delete_if_unchanged(&self.shadows(), target).await,
            Write::Spec(_, spec) => {
                let cached = cluster.shadows.get(name).and_then(|shadow| shadow.as_ref().ok());
                let old = cached.map(|shadow| &shadow.spec);
                let written = client::update(&self.shadows(), name, version, "spec", old, spec).await?;
                Ok(store(Checked::from(written)))
            }
            Write::Status(node, status) => {
                let old = cluster.status(node);
                let written = client::update(&self.shadows(), name, version, "status", old, status).await?;
                Ok(store(Checked::from(written)))
            }
            Write::Marks(node, marks) => {
                let written = self.patch_marks(cluster, node, marks).await?;
                Ok(store(written))
            }
            Write::ReleaseNode { node, marks, slot } => self.release_node(cluster, node, marks, slot.clone()).await,
            Write::ConfirmGone { node, uid, slot } => self.confirm_gone(node, uid, slot.clone()).await,
            Write::NodeConditions(_, conditions) => {
                let patch = cluster.nodes[name].conditions.patch(*conditions, version, service::now());
                Ok(store(client::merge_status_items(&Api::<Node>::all(self.client.clone()), name, &patch).await?))
            }
            Write::RequestReboot { installed, .. } => {
                let node = &cluster.nodes[name];
                let operation = NodeOperation::for_due_reboot(name, &node.uid, &node.boot_id, installed);
                let created = with_timeout(self.operations().create(&client::post_params(), &operation)).await?;
                Ok(store(Checked::from(created)))
            }
            Write::DeleteOperation(_) => delete_if_unchanged(&self.operations(), target).await,
            Write::OperationStatus(_, status) => {
                let old = cluster.operation(name).map(|operation| &operation.status);
                let written = client::update(&self.operations(), name, version, "status", old, status).await?;
                Ok(store(Checked::from(written)))
            }
            Write::OperationFinalizer(_, is_wanted) => {
                let finalizers = cluster.operation(name).map(|operation| operation.finalizers_with_ours(*is_wanted));
                let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
                Ok(store(Checked::from(client::merge(&self.operations(), name, &patch).await?)))
            }
            Write::ConfirmOperationGone { node, slot } => self.confirm_operation_gone(node, slot.clone()).await,
            Write::PolicyStatus(_, status) => {
                let policies = Api::<StoredPolicy>::all(self.client.clone());
                let old = cluster.policies.get(name).and_then(|policy| policy.status.as_ref());
                let written = client::update(&policies, name, version, "status", old, status).await?;
                Ok(store(Checked::from(written)))
            }
            Write::StartHook { job, cron_job, node } => {
                hooks::start(&self.client, &self.namespace, job, cron_job, node).await
            }
            Write::CreatePlaceholders(spec) => {
                placeholders::create(&self.client, &self.namespace, &self.own_pod, &cluster.installation, spec).await
            }
            Write::DeletePlaceholders(job) => placeholders::delete(&self.client, &self.namespace, job).await,
            Write::DetachPod(pod) => {
                let patched = surge::detach(&self.client, &pod.namespace, &pod.name).await?;
                if patched.is_some() {
                    tracing::info!(node = pod.node, "detached pod {}, so that it gets a replacement", pod.path());
                }
                Ok(self.store_pod(patched))
            }
            Write::ReattachPod(pod) => {
                Ok(self.store_pod(surge::reattach(&self.client, &pod.namespace, &pod.name).await?))
            }
            Write::SkipRemediation(machine, skip) => Ok(self.skip_remediation(machine.clone(), *skip)),
        }
    }

    fn store_pod(&self, pod: Option<Pod>) -> Change {
        let operator_namespace = self.namespace.clone();
        urgent_change(move |cache| pod.is_some_and(|pod| cache.cluster.pods.apply(&pod, &operator_namespace)))
    }

    fn shadows(&self) -> Api<BottlerocketShadow> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn operations(&self) -> Api<NodeOperation> {
        Api::all(self.client.clone())
    }

    /// The same patch removes the annotations that ask for a retry or a rollback, since the plan has acted on them.
    async fn write_ledger(
        &self,
        cluster: &ClusterState,
        ledger: &Ledger,
        extensions: &LedgerExtensions,
        version: &str,
    ) -> kube::Result<Change> {
        let mut requests = json!({names::RETRY_ANNOTATION: null, names::ROLLBACK_ANNOTATION: null});
        for key in &cluster.ledger.attributions {
            requests[key] = json!(null);
        }
        let patch = json!({
            "metadata": {"resourceVersion": version, "annotations": requests},
            "data": cluster.ledger.data(ledger, extensions),
        });
        let config_maps = Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace);
        let written = client::merge(&config_maps, names::LEDGER, &patch).await?;
        Ok(store(written))
    }

    async fn patch_marks(&self, cluster: &ClusterState, name: &str, marks: &Marks) -> kube::Result<Node> {
        let node = &cluster.nodes[name];
        let old_marks = node.marks.clone().unwrap_or_default();
        let patch = old_marks.patch(marks, &node.resource_version);
        client::merge(&Api::all(self.client.clone()), name, &patch).await
    }

    async fn release_node(
        &self,
        cluster: &ClusterState,
        name: &str,
        marks: &Marks,
        slot: String,
    ) -> kube::Result<Change> {
        let node = self.patch_marks(cluster, name, marks).await?;
        Ok(urgent_change(move |cache| {
            let is_node_changed = node.store_if_newer(cache);
            let is_newly_released = cache.cluster.released_slots.insert(slot);
            is_node_changed || is_newly_released
        }))
    }

    /// Releases the slot if its Node is gone, or has been replaced by another of the same name.
    async fn confirm_gone(&self, name: &str, uid: &str, slot: String) -> kube::Result<Change> {
        let node = client::get(&Api::<Node>::all(self.client.clone()), name).await?;
        let still_exists = node.is_some_and(|node| node.uid().as_deref() == Some(uid));
        if still_exists {
            return Ok(no_change());
        }
        Ok(urgent_change(move |cache| cache.cluster.released_slots.insert(slot)))
    }

    /// Notes that the slot's operation is gone, or has been replaced by another of the same name.
    async fn confirm_operation_gone(&self, name: &str, slot: String) -> kube::Result<Change> {
        let stored = with_timeout(self.operations().get_metadata_opt(name)).await?;
        let uid = stored.and_then(|operation| operation.uid());
        if uid.is_some_and(|uid| AttemptId::parse(&slot).is_some_and(|id| id.belongs_to(&uid))) {
            return Ok(no_change());
        }
        Ok(urgent_change(move |cache| cache.cluster.gone_operations.insert(slot)))
    }

    /// Sends nothing itself: the change starts a task that writes to the management cluster.
    fn skip_remediation(&self, machine: MachineName, skip: bool) -> Change {
        let Some(management) = self.management.clone() else { return no_change() };
        urgent_change(move |cache| {
            management.start_marking(cache, machine, skip);
            true
        })
    }
}

/// The watch removes the object from the cache.
async fn delete_if_unchanged<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    target: &Target,
) -> kube::Result<Change> {
    let unchanged = Preconditions { resource_version: Some(target.resource_version.clone()), uid: None };
    with_timeout(api.delete(&target.name, &DeleteParams::default().preconditions(unchanged))).await?;
    Ok(no_change())
}

fn store(object: impl Cached) -> Change {
    urgent_change(move |cache| object.store_if_newer(cache))
}
