//! A change to one annotation. An [`Edit`] is first made in a copy of the cluster's state, to find its effects, and then
//! in the cluster.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use models::{
    attribution::author,
    names,
    pause::Pause,
    policy::UpdatePolicy,
    rollback::RollbackRequests,
    shadow::BottlerocketShadow,
    time::{self, Time},
    version::Version,
};
use planner::{ClusterState, cluster::Policy};
use serde_json::{Value, json};
use service::client::{self, has_code, with_timeout};

use super::attribution;
use crate::{cluster::Cluster, display::object_reference};

/// How often a request is added to those of the ledger. The controller writes the ledger too, but not all the time.
const MAX_TRIES: usize = 20;

pub(super) struct Edit {
    pub object: Object,
    pub annotation: Annotation,
    /// The sentence to print once the edit is made.
    pub outcome: String,
}

pub(super) enum Object {
    Node(String),
    Policy(String),
    Shadow(String),
    Ledger,
}

/// An annotation's new value. `None` removes the annotation.
pub(super) enum Annotation {
    /// The hold of a node, or the pause of a policy or of the fleet.
    Pause(Option<Pause>),
    /// The policy as it is with its new `expedite` annotation.
    Expedite(Box<Policy>, Option<String>),
    /// The approval of a version, with its time.
    Approval(Version, Option<Time>),
    Retry(Version),
    /// The end of the back-off after the attempt with this ID, or of the stop of a policy's reboots that has it.
    RetryAttempt(String),
    /// These requests are added to any that the controller has yet to record.
    Rollback(RollbackRequests),
    NoDecommission,
}

impl Object {
    pub fn reference(&self) -> Value {
        match self {
            Self::Node(name) => object_reference::<Node>(name),
            Self::Policy(name) => object_reference::<UpdatePolicy>(name),
            Self::Shadow(name) => object_reference::<BottlerocketShadow>(name),
            Self::Ledger => object_reference::<ConfigMap>(names::LEDGER),
        }
    }
}

impl Edit {
    /// Makes the edit in a copy of the cluster's state.
    pub fn apply_to(&self, state: &mut ClusterState) {
        match (&self.annotation, &self.object) {
            (Annotation::Pause(pause), Object::Node(name)) => {
                if let Some(node) = state.nodes.get_mut(name) {
                    node.hold = pause.clone();
                }
            }
            (Annotation::Pause(pause), Object::Policy(name)) => {
                if let Some(policy) = state.policies.get_mut(name) {
                    policy.paused = pause.clone();
                }
            }
            (Annotation::Pause(pause), Object::Ledger) => state.ledger.paused = pause.clone(),
            (Annotation::Expedite(policy, _), _) => {
                state.policies.insert(policy.name.clone(), (**policy).clone());
            }
            (Annotation::Approval(version, at), Object::Policy(name)) => {
                if let Some(policy) = state.policies.get_mut(name) {
                    match at {
                        Some(_) => policy.approvals.insert(version.clone(), String::new()),
                        None => policy.approvals.remove(version),
                    };
                }
            }
            (Annotation::RetryAttempt(attempt), Object::Shadow(name)) => {
                if let Some(Ok(shadow)) = state.shadows.get_mut(name) {
                    shadow.retried = Some(attempt.as_str().into());
                }
            }
            (Annotation::RetryAttempt(stop), Object::Policy(name)) => {
                if let Some(policy) = state.policies.get_mut(name) {
                    policy.retried = Some(stop.clone());
                }
            }
            (Annotation::Pause(_) | Annotation::Approval(..) | Annotation::RetryAttempt(_), _) => {}
            (Annotation::Retry(version), _) => state.ledger.retry = Some(version.to_string()),
            (Annotation::Rollback(requests), _) => {
                let pending = state.ledger.rollback.take().and_then(Result::ok).unwrap_or_default();
                state.ledger.rollback = Some(Ok(merged(pending, requests)));
            }
            (Annotation::NoDecommission, _) => state.ledger.decommission = None,
        }
    }

    /// Makes the edit in the cluster. In a dry run Kubernetes checks it, the user's rights included, and stores nothing.
    pub async fn write(&self, cluster: &Cluster, dry_run: bool) -> Result<()> {
        let approval_key;
        let (key, value) = match &self.annotation {
            Annotation::Pause(pause) => {
                let is_hold = matches!(self.object, Object::Node(_));
                let key = if is_hold { names::HOLD_ANNOTATION } else { names::PAUSE_ANNOTATION };
                (key, pause.as_ref().map(Pause::to_annotation))
            }
            Annotation::Expedite(_, value) => (names::EXPEDITE_ANNOTATION, value.clone()),
            Annotation::Approval(version, at) => {
                approval_key = format!("{}{version}", names::APPROVAL_PREFIX);
                (approval_key.as_str(), at.map(time::show))
            }
            Annotation::Retry(version) => (names::RETRY_ANNOTATION, Some(version.to_string())),
            Annotation::RetryAttempt(attempt) => (names::RETRY_ANNOTATION, Some(attempt.clone())),
            Annotation::Rollback(requests) => return add_rollback(cluster, requests, dry_run).await,
            Annotation::NoDecommission => (names::DECOMMISSION_ANNOTATION, None),
        };
        let metadata = json!({"annotations": {key: value}});
        match &self.object {
            Object::Node(name) => patch(&cluster.all::<Node>(), name, metadata, dry_run).await?,
            Object::Policy(name) if matches!(self.annotation, Annotation::Expedite(..) | Annotation::Approval(..)) => {
                let policies = cluster.all::<UpdatePolicy>();
                let stored = with_timeout(policies.get_metadata(name)).await?.metadata;
                let user = attribution::own_name(cluster).await;
                let annotations = attribution::annotations(&stored, key, value.as_deref(), user.as_deref());
                patch(&policies, name, json!({"annotations": annotations}), dry_run).await?;
            }
            Object::Policy(name) => patch(&cluster.all::<UpdatePolicy>(), name, metadata, dry_run).await?,
            Object::Shadow(name) => patch(&cluster.namespaced::<BottlerocketShadow>(), name, metadata, dry_run).await?,
            Object::Ledger => patch(&cluster.namespaced::<ConfigMap>(), names::LEDGER, metadata, dry_run).await?,
        }
        Ok(())
    }
}

/// Adds requests to the ledger's annotation. The write is conditional, so that it loses no request of somebody else's.
async fn add_rollback(cluster: &Cluster, requests: &RollbackRequests, dry_run: bool) -> Result<()> {
    let config_maps = cluster.namespaced::<ConfigMap>();
    let user = attribution::own_name(cluster).await;
    for _ in 0..MAX_TRIES {
        let ledger = with_timeout(config_maps.get_metadata(names::LEDGER)).await?;
        let stored = ledger.annotations().get(names::ROLLBACK_ANNOTATION);
        let pending = stored.and_then(|text| RollbackRequests::parse(text).ok()).unwrap_or_default();
        let value = merged(pending, requests).to_annotation();
        // The controller would drop a request that is beyond its limits.
        RollbackRequests::parse(&value).map_err(|mistake| anyhow!(mistake)).context("cannot ask for this rollback")?;

        // One name would stand for somebody else's request too, so then there is none.
        let is_own = stored.is_none() || Some(author(&ledger.metadata, names::ROLLBACK_ANNOTATION)) == user;
        let user = user.as_deref().filter(|_| is_own);
        let annotations = attribution::annotations(&ledger.metadata, names::ROLLBACK_ANNOTATION, Some(&value), user);
        let metadata = json!({"resourceVersion": ledger.resource_version(), "annotations": annotations});
        match patch(&config_maps, names::LEDGER, metadata, dry_run).await {
            Err(error) if has_code(&error, 409) => {}
            result => return Ok(result?),
        }
    }
    Err(anyhow!("the ledger kept changing, so nothing was rolled back; run this again"))
}

fn merged(mut pending: RollbackRequests, more: &RollbackRequests) -> RollbackRequests {
    for (version, scope) in &more.by_version {
        let pending_scope = pending.by_version.entry(version.clone()).or_default();
        pending_scope.nodes.extend(scope.nodes.iter().cloned());
        pending_scope.policies.extend(scope.policies.iter().cloned());
    }
    pending
}

/// Only the metadata is read back, so an object that is otherwise unreadable can still be paused or held.
async fn patch<K: client::Object>(api: &Api<K>, name: &str, metadata: Value, dry_run: bool) -> kube::Result<()> {
    let params = PatchParams { field_manager: Some("kubectl-brs".into()), dry_run, ..PatchParams::default() };
    with_timeout(api.patch_metadata(name, &params, &Patch::Merge(json!({"metadata": metadata})))).await?;
    Ok(())
}
