//! The requests of a drain, made to the real API server.

use std::{collections::BTreeSet, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, PostParams, Preconditions, WatchEvent, WatchParams},
    core::{PartialObjectMeta, Request},
};
use models::{
    drain,
    marks::Marks,
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus},
    time::{Span, Time},
};
use service::{
    Checked,
    client::{self, list, list_some, with_timeout},
    now,
    traces::Trace,
};

use tokio::sync::RwLock;

use super::{DrainApi, Refusal, Refuser, Resident};
use crate::{Error, OwnNode, auth::Caller, cluster::Cluster};

/// Each eviction holds this for reading while its request is under way.
static EVICTIONS: RwLock<()> = RwLock::const_new(());

/// Starts no more evictions, and waits for those under way. Kubernetes charges a budget before it deletes the pod, so
/// a request that is cut off in between leaves the budget spent for two minutes.
pub(crate) async fn finish_evictions(patience: Duration) {
    if EVICTIONS.try_write().is_err() {
        tracing::info!("waiting for the evictions that are under way before stopping");
    }
    // The lock is never released: the process is about to exit.
    std::mem::forget(tokio::time::timeout(patience, EVICTIONS.write()).await);
}

/// The drain of the caller's node.
pub(crate) struct Live<'a> {
    pub cluster: &'a Cluster,
    pub caller: &'a Caller,
}

impl DrainApi for Live<'_> {
    fn now(&self) -> Time {
        now()
    }

    fn namespace(&self) -> &str {
        &self.cluster.namespace
    }

    async fn node(&self) -> Result<OwnNode, Error> {
        self.cluster.node(self.caller).await
    }

    async fn shadow(&self) -> Result<BottlerocketShadow, Error> {
        self.cluster.shadow(self.caller).await
    }

    async fn pods(&self) -> Result<(Vec<Pod>, String), Error> {
        let on_node = ListParams::default().fields(&self.on_node());
        let pods = Api::<Pod>::all(self.cluster.client.clone());
        // A pod that was left out would go down with its host.
        Ok(self.cluster.turns.list(client::list_all(pods, on_node)).await?)
    }

    async fn budgets(&self, namespace: &str) -> Result<Vec<PodDisruptionBudget>, Error> {
        let budgets = Api::namespaced(self.cluster.client.clone(), namespace);
        Ok(list(budgets, ListParams::default()).await?)
    }

    async fn has_stand_in(&self, pod: &Pod) -> Result<bool, Error> {
        let component = pod.labels().get(names::COMPONENT_LABEL).cloned().unwrap_or_default();
        let twins = ListParams::default().labels(&format!("{}={component}", names::COMPONENT_LABEL));
        let twins = list(Api::<Pod>::namespaced(self.cluster.client.clone(), self.namespace()), twins).await?;
        let nodes = twins.into_iter().filter(drain::is_ready).filter_map(|twin| twin.spec?.node_name);
        for other in nodes.filter(|other| *other != self.caller.node) {
            let other = client::get(&self.cluster.nodes(), &other).await?;
            if other.is_some_and(|other| Marks::of(&other).is_ok_and(|marks| marks.record.claim.is_none())) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn has_other_node(&self) -> Result<bool, Error> {
        let nodes = Api::<PartialObjectMeta<Node>>::all(self.cluster.client.clone());
        Ok(client::list_first(&nodes, 2).await?.len() > 1)
    }

    async fn volumes(&self, claims_in_use: &[(String, String)]) -> Result<Vec<String>, Error> {
        let (client, node) = (&self.cluster.client, &self.caller.node);
        // VolumeAttachments cannot be selected by node, so all are read, a page at a time.
        let here =
            |VolumeAttachment { spec, .. }| spec.source.persistent_volume_name.filter(|_| spec.node_name == *node);
        let mut volumes = list_some(Api::all(client.clone()), ListParams::default(), here).await?;
        for (namespace, name) in claims_in_use {
            if !volumes.is_empty() {
                let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
                let kept = client::get(&claims, name).await?.and_then(|claim| claim.spec?.volume_name);
                volumes.retain(|volume| Some(volume) != kept.as_ref());
            }
        }
        Ok(volumes)
    }

    async fn write_marks(&self, node: &OwnNode, marks: &Marks) -> Result<OwnNode, Error> {
        self.cluster.write_marks(node, marks).await
    }

    async fn write_status(&self, shadow: &BottlerocketShadow, status: &BottlerocketShadowStatus) -> Result<(), Error> {
        self.cluster.write_status(shadow, status).await
    }

    async fn evict(&self, pod: &Resident, dry_run: bool) -> Result<Option<Refusal>, Error> {
        let refusal = self.request_eviction(pod, dry_run).await?;
        if refusal.is_none() && !dry_run {
            tracing::info!(node = self.caller.node, "evicted pod {}/{}", pod.namespace, pod.name);
        }
        Ok(refusal)
    }

    async fn wait(&self, resource_version: &str, awaited: BTreeSet<&str>, until: Time) {
        if awaited.is_empty() {
            return service::sleep_until(Some(until)).await;
        }
        tokio::select! {
            () = service::sleep_until(Some(until)) => {}
            // Without a watch, looking again soon does as well.
            outcome = self.pods_end(resource_version, awaited) => if outcome.is_none() {
                service::sleep_until(Some(until.min(now() + Span::seconds(1)))).await;
            },
        }
    }

    /// Sends one span for the whole drain, however many requests and replicas it took.
    fn report_end(&self, shadow: &BottlerocketShadow, error: Option<&str>) {
        if error.is_none() {
            tracing::info!(node = self.caller.node, "drained");
        }
        if let Some(admission) = &shadow.spec.admission
            && let Some(since) = admission.draining_since
        {
            let trace = Trace::of(&self.caller.node, &self.caller.node_uid, &admission.order.version);
            trace.span("cordon and evict", since, now(), error);
        }
    }
}

impl Live<'_> {
    fn on_node(&self) -> String {
        format!("spec.nodeName={}", self.caller.node)
    }

    async fn request_eviction(&self, pod: &Resident, dry_run: bool) -> kube::Result<Option<Refusal>> {
        // A StatefulSet's pod may have been made again elsewhere, under the same name.
        let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
        let delete_options = Some(DeleteParams { preconditions, dry_run, ..DeleteParams::default() });
        // A dry run is in the query too, so that audit logs tell it from an eviction.
        let params = EvictParams { delete_options, post_options: PostParams { dry_run, field_manager: None } };
        let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), &pod.namespace);
        let budget = pod.budget.as_ref().filter(|_| !dry_run);
        let name = pod.name.clone();
        let request = async move {
            let _under_way = EVICTIONS.read().await;
            with_timeout(pods.evict(&name, &params)).await
        };
        // A task of its own carries the request to its end, even if the agent hangs up.
        let eviction = async { tokio::spawn(request).await.map_err(|error| kube::Error::Service(error.into()))? };
        let Err(error) = self.cluster.turns.evict(budget, eviction).await else { return Ok(None) };
        // An answer that is no Status comes from throttling or a proxy, and says nothing about this pod.
        let Some(status) = client::status(&error).filter(|status| status.reason != "Failed to parse error data") else {
            return Err(error);
        };
        let caused_by =
            |reason| status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == reason);
        // Whether such a pod is really gone, the next list shows.
        if matches!(status.reason.as_str(), "NotFound" | "Conflict") {
            return Ok(None);
        }
        let by = if caused_by("DisruptionBudget") {
            Refuser::Budget
        } else if caused_by("NamespaceTerminating") {
            Refuser::TerminatingNamespace
        } else {
            Refuser::Other
        };
        Ok(Some(Refusal { by, message: status.message.clone() }))
    }

    /// Completes when the awaited pods have all ended, or with `None` when the watch fails.
    async fn pods_end(&self, resource_version: &str, mut awaited: BTreeSet<&str>) -> Option<()> {
        let on_node = WatchParams::default().fields(&self.on_node());
        let request = Request::new("/api/v1/pods").watch(&on_node, resource_version).ok()?;
        let mut events = self.cluster.client.request_events::<Checked<Pod>>(request).await.ok()?.boxed();
        while !awaited.is_empty() {
            let ended = match events.next().await?.ok()? {
                WatchEvent::Deleted(pod) => pod.readable_part().ok()?,
                WatchEvent::Modified(pod) => match pod.readable_part() {
                    Ok(pod) if drain::is_finished(&pod) => pod,
                    _ => continue,
                },
                WatchEvent::Error(_) => return None,
                _ => continue,
            };
            awaited.remove(ended.uid()?.as_str());
        }
        Some(())
    }
}
