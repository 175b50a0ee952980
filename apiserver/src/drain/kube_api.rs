//! [`DrainApi`] for a real cluster. The calls of the drain's loop go in, and requests to kube-apiserver come out.

use std::collections::BTreeSet;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    core::{PartialObjectMeta, Request},
};
use models::{
    drain,
    marks::Marks,
    names,
    operation::{NodeOperation, NodeOperationStatus},
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::{Span, Time},
};
use service::{Checked, client, now, traces::Trace};

use super::{DrainApi, EvictionLimiter, PodList, PodToEvict, PvcRef, Refusal, eviction_request};
use crate::{AgentNode, Error, node_client::NodeClient};

/// When the watch of a node's pods fails, listing them again after this long does as well.
const RELIST_WITHOUT_WATCH: Span = Span::seconds(1);

/// The requests for the drain of one node.
pub(crate) struct KubeDrainApi<'a> {
    node_client: &'a NodeClient,
    limiter: &'a EvictionLimiter,
}

impl<'a> KubeDrainApi<'a> {
    pub fn new(node_client: &'a NodeClient, limiter: &'a EvictionLimiter) -> Self {
        Self { node_client, limiter }
    }

    fn client(&self) -> Client {
        self.node_client.client.clone()
    }

    fn node_name(&self) -> &str {
        &self.node_client.caller.node_name
    }

    /// The field selector for the node's pods.
    fn pod_selector(&self) -> String {
        format!("spec.nodeName={}", self.node_name())
    }

    /// Returns when the awaited pods have all been deleted or have finished, or with an error when the watch fails.
    async fn watch_until_ended(&self, resource_version: &str, mut awaited_uids: BTreeSet<&str>) -> anyhow::Result<()> {
        let params = WatchParams::default().fields(&self.pod_selector());
        let request = Request::new("/api/v1/pods").watch(&params, resource_version)?;
        let client = self.client();
        let mut events = client.request_events::<Checked<Pod>>(request).await?.boxed();
        while !awaited_uids.is_empty() {
            let event = events.next().await.context("the watch has ended")?;
            let ended_pod = match event? {
                WatchEvent::Deleted(pod) => pod.readable_part().map_err(anyhow::Error::msg)?,
                WatchEvent::Modified(pod) => match pod.readable_part() {
                    Ok(pod) if drain::is_finished(&pod) => pod,
                    _ => continue,
                },
                WatchEvent::Error(_) => anyhow::bail!("the watch has failed"),
                _ => continue,
            };
            let uid = ended_pod.uid().context("a pod has no UID")?;
            awaited_uids.remove(uid.as_str());
        }
        Ok(())
    }
}

impl DrainApi for KubeDrainApi<'_> {
    fn now(&self) -> Time {
        now()
    }

    fn namespace(&self) -> &str {
        &self.node_client.namespace
    }

    async fn node(&self) -> Result<AgentNode, Error> {
        self.node_client.node().await
    }

    async fn shadow(&self) -> Result<BottlerocketShadow, Error> {
        self.node_client.shadow().await
    }

    async fn operation(&self) -> Result<Option<NodeOperation>, Error> {
        self.node_client.operation().await
    }

    async fn pods(&self) -> Result<PodList, Error> {
        let params = ListParams::default().fields(&self.pod_selector());
        // `list_all` fails rather than skip a pod that cannot be read, which would go down with its host.
        let list = client::list_all(Api::<Pod>::all(self.client()), params);
        let (pods, resource_version) = self.limiter.list_pods(list).await?;
        Ok(PodList { pods, resource_version })
    }

    async fn pdbs(&self, namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error> {
        let pdbs = Api::<PodDisruptionBudget>::namespaced(self.client(), namespace);
        Ok(client::list(pdbs, ListParams::default()).await?)
    }

    async fn has_ready_replica_elsewhere(&self, pod: &Pod) -> Result<bool, Error> {
        let component = pod.labels().get(names::COMPONENT_LABEL).cloned().unwrap_or_default();
        let same_component = ListParams::default().labels(&format!("{}={component}", names::COMPONENT_LABEL));
        let replicas = client::list(Api::<Pod>::namespaced(self.client(), self.namespace()), same_component).await?;

        let nodes = Api::<Node>::all(self.client());
        for replica in replicas.into_iter().filter(drain::is_ready) {
            let Some(node_name) = replica.spec.and_then(|spec| spec.node_name) else { continue };
            if node_name == self.node_name() {
                continue;
            }
            let Some(node) = client::get(&nodes, &node_name).await? else { continue };
            let is_unclaimed = Marks::of(&node).is_ok_and(|marks| marks.record.claim.is_none());
            if is_unclaimed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn has_other_node(&self) -> Result<bool, Error> {
        let nodes = Api::<PartialObjectMeta<Node>>::all(self.client());
        let first_two = client::list_first(&nodes, 2).await?;
        Ok(first_two.len() > 1)
    }

    async fn unused_volumes(&self, pvcs_in_use: &[PvcRef]) -> Result<Vec<String>, Error> {
        // VolumeAttachments cannot be selected by node, so all are read, a page at a time.
        let attachments = Api::<VolumeAttachment>::all(self.client());
        let volume_on_this_node = |attachment: VolumeAttachment| {
            let spec = attachment.spec;
            if spec.node_name == self.node_name() { spec.source.persistent_volume_name } else { None }
        };
        let mut volumes = client::list_some(attachments, ListParams::default(), volume_on_this_node).await?;

        for in_use in pvcs_in_use {
            if volumes.is_empty() {
                break;
            }
            let pvcs = Api::<PersistentVolumeClaim>::namespaced(self.client(), &in_use.namespace);
            let pvc = client::get(&pvcs, &in_use.name).await?;
            if let Some(volume_in_use) = pvc.and_then(|pvc| pvc.spec?.volume_name) {
                volumes.retain(|volume| *volume != volume_in_use);
            }
        }
        Ok(volumes)
    }

    async fn write_marks(&self, node: &AgentNode, marks: &Marks) -> Result<AgentNode, Error> {
        self.node_client.write_marks(node, marks).await
    }

    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error> {
        self.node_client.write_status(shadow, status).await
    }

    async fn write_operation_status(
        &self,
        operation: &NodeOperation,
        status: &NodeOperationStatus,
    ) -> Result<(), Error> {
        self.node_client.write_operation_status(operation, status).await
    }

    async fn evict(&self, pod: &PodToEvict, dry_run: bool) -> Result<Option<Refusal>, Error> {
        let refusal = eviction_request::send(&self.node_client.client, self.limiter, pod, dry_run).await?;
        if refusal.is_none() && !dry_run {
            tracing::info!(node = self.node_name(), "evicted pod {}/{}", pod.namespace, pod.name);
        }
        Ok(refusal)
    }

    async fn wait(&self, resource_version: &str, awaited_uids: BTreeSet<&str>, until: Time) {
        if awaited_uids.is_empty() {
            service::sleep_until(Some(until)).await;
            return;
        }
        let watch_failed = tokio::select! {
            () = service::sleep_until(Some(until)) => false,
            outcome = self.watch_until_ended(resource_version, awaited_uids) => outcome.is_err(),
        };
        if watch_failed {
            let relist_at = until.min(now() + RELIST_WITHOUT_WATCH);
            service::sleep_until(Some(relist_at)).await;
        }
    }

    /// Sends one trace span for the whole drain, however many requests and replicas it took.
    fn report_end(&self, shadow: &BottlerocketShadow, error: Option<&str>) {
        if error.is_none() {
            tracing::info!(node = self.node_name(), "drained");
        }
        if let Some(admission) = &shadow.spec.admission
            && let Some(draining_since) = admission.draining_since
        {
            let caller = &self.node_client.caller;
            let trace = Trace::of(&caller.node_name, &caller.node_uid, &admission.order.version);
            trace.span("cordon and evict", draining_since, now(), error);
        }
    }
}
