//! One request to the Eviction API. A pod goes in, and the refusal comes out if there is one.
//!
//! Kubernetes charges a PodDisruptionBudget (PDB) before it deletes the pod, so a request that is cut off in between
//! leaves the PDB spent for two minutes. A request therefore runs to its end, even if the agent hangs up or the
//! apiserver is told to stop.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, PostParams, Preconditions},
    core::Status,
};
use service::client::{self, with_timeout};
use tokio::sync::RwLock;

use super::{EvictionLimiter, PodToEvict, Refusal, RefusedBy};

/// The reason that `kube` gives to an error response whose body is not a `Status`.
const NOT_A_STATUS: &str = "Failed to parse error data";

/// Each eviction holds this lock for reading while its request is under way.
static EVICTIONS_UNDER_WAY: RwLock<()> = RwLock::const_new(());

/// Starts no more evictions, and waits up to `timeout` for those under way.
pub(crate) async fn finish_evictions(timeout: Duration) {
    if EVICTIONS_UNDER_WAY.try_write().is_err() {
        tracing::info!("waiting for the evictions that are under way before stopping");
    }
    let lock = tokio::time::timeout(timeout, EVICTIONS_UNDER_WAY.write()).await;
    // The lock is never released: the process is about to exit.
    std::mem::forget(lock);
}

/// Evicts `pod`. Returns the refusal if the eviction is refused.
pub(super) async fn send(
    client: &Client,
    limiter: &EvictionLimiter,
    pod: &PodToEvict,
    dry_run: bool,
) -> kube::Result<Option<Refusal>> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let eviction = evict_in_background(pods, pod.name.clone(), evict_params(pod, dry_run));
    // A dry run writes nothing to the PDB, so it cannot collide with another eviction.
    let charged_pdb = if dry_run { None } else { pod.pdb.as_ref() };
    let Err(error) = limiter.evict(charged_pdb, eviction).await else { return Ok(None) };

    // An answer that is not a Status comes from throttling or a proxy, and says nothing about this pod.
    if let Some(status) = client::status(&error)
        && status.reason != NOT_A_STATUS
    {
        return Ok(refusal_in(status));
    }
    Err(error)
}

fn evict_params(pod: &PodToEvict, dry_run: bool) -> EvictParams {
    // The UID is a precondition because a StatefulSet's pod may have been made again elsewhere, under the same name.
    let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let delete_options = Some(DeleteParams { preconditions, dry_run, ..DeleteParams::default() });
    // A dry run is in the query too, so that audit logs tell it from an eviction.
    let post_options = PostParams { dry_run, field_manager: None };
    EvictParams { delete_options, post_options }
}

/// Sends the request from a task of its own, which carries it to its end even if this future is dropped.
async fn evict_in_background(pods: Api<Pod>, name: String, params: EvictParams) -> kube::Result<()> {
    let task = tokio::spawn(async move {
        let _under_way = EVICTIONS_UNDER_WAY.read().await;
        with_timeout(pods.evict(&name, &params)).await
    });
    match task.await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(request_error)) => Err(request_error),
        Err(task_error) => Err(kube::Error::Service(task_error.into())),
    }
}

fn refusal_in(status: &Status) -> Option<Refusal> {
    // The pod seems to be gone, or to have been replaced. The next list of pods shows whether it really is.
    if matches!(status.reason.as_str(), "NotFound" | "Conflict") {
        return None;
    }
    let by = if has_cause(status, "DisruptionBudget") {
        RefusedBy::Pdb
    } else if has_cause(status, "NamespaceTerminating") {
        RefusedBy::TerminatingNamespace
    } else {
        RefusedBy::Other
    };
    Some(Refusal { by, message: status.message.clone() })
}

fn has_cause(status: &Status, reason: &str) -> bool {
    let Some(details) = &status.details else { return false };
    details.causes.iter().any(|cause| cause.reason == reason)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_namespace_that_is_being_deleted_is_told_from_other_refusals() {
        let cause = json!({"reason": "NamespaceTerminating", "message": "", "field": "metadata.namespace"});
        for (causes, by) in [(json!([cause]), RefusedBy::TerminatingNamespace), (json!([]), RefusedBy::Other)] {
            let status = json!({"code": 403, "reason": "Forbidden", "message": "", "details": {"causes": causes}});
            let refusal = refusal_in(&serde_json::from_value(status).unwrap()).unwrap();
            assert!(refusal.by == by);
        }
    }
}
