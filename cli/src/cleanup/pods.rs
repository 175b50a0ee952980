//! The part of a cleanup that concerns pods. A cluster goes in. Its placeholder Jobs are deleted, and the pods that were
//! detached for a surge are put back. What could not be done comes out.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use models::{
    drain, names,
    surge::{self, DETACHED_FROM},
};
use planner::PodRef;
use service::client::{self, has_code, with_timeout};
use tokio::time::{sleep, timeout};

use super::remaining::Remaining;
use crate::cluster::Cluster;

/// How long a ReplicaSet gets to adopt its pod.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// This cannot fail, because `remaining` may by now be the only record of a host's settings.
pub(super) async fn clean(cluster: &Cluster, remaining: &mut Remaining) {
    if let Err(error) = reattach_all(cluster, remaining).await {
        remaining.add_failure("any node", format!("{}; run this again", service::describe(error.as_ref())));
    }
    if let Err(error) = delete_placeholders(cluster).await {
        eprintln!("warning: {}; placeholder pods expire by themselves", service::describe(error.as_ref()));
    }
}

async fn delete_placeholders(cluster: &Cluster) -> Result<()> {
    let jobs = cluster.namespaced::<Job>();
    let placeholders = ListParams::default().labels(&format!("{}={}", names::COMPONENT_LABEL, names::PLACEHOLDER));
    for job in unless_forbidden(client::list(jobs.clone(), placeholders).await, "placeholder Jobs")? {
        match with_timeout(jobs.delete(&job.name_any(), &DeleteParams::background())).await {
            Err(error) if !has_code(&error, 404) => return Err(error).context("cannot delete a placeholder Job"),
            _ => {}
        }
    }
    Ok(())
}

/// A user whose role was written for the last release may not list these objects, and must still be able to clean up.
fn unless_forbidden<T>(listed: kube::Result<Vec<T>>, what: &str) -> Result<Vec<T>> {
    match listed {
        Err(error) if has_code(&error, 403) => {
            eprintln!("warning: you may not look for {what}, so any that exist stay");
            Ok(Vec::new())
        }
        listed => listed.with_context(|| format!("cannot look for {what}")),
    }
}

async fn reattach_all(cluster: &Cluster, remaining: &mut Remaining) -> Result<()> {
    let detached =
        client::list_some(cluster.all::<Pod>(), ListParams::default(), |pod| is_detached(&pod).then(|| reference(pod)));
    for pod in unless_forbidden(detached.await, "detached pods")? {
        let why = match timeout(ADOPTION_TIMEOUT, reattach(cluster, &pod)).await {
            Ok(Ok(())) => continue,
            Ok(Err(error)) if has_code(&error, 429) => format!(
                "its Deployment is gone, and a PodDisruptionBudget refuses its eviction; run `kubectl -n {} delete pod {}`",
                pod.namespace, pod.name
            ),
            Ok(Err(error)) => service::describe(&error),
            Err(_) => "its ReplicaSet has not adopted it".into(),
        };
        remaining.add_failure(&pod.node, format!("pod {} still has the annotation {DETACHED_FROM}: {why}", pod.path()));
    }
    Ok(())
}

async fn reattach(cluster: &Cluster, pod: &PodRef) -> kube::Result<()> {
    let pods = kube::Api::<Pod>::namespaced(cluster.client.clone(), &pod.namespace);
    while client::get(&pods, &pod.name).await?.is_some_and(|pod| is_detached(&pod)) {
        match service::surge::reattach(&cluster.client, &pod.namespace, &pod.name).await {
            // The ReplicaSet writes to the pod too.
            Err(error) if !has_code(&error, 409) && !has_code(&error, 404) => return Err(error),
            _ => sleep(POLL_INTERVAL).await,
        }
    }
    Ok(())
}

fn is_detached(pod: &Pod) -> bool {
    let is_marked = surge::Replica::of(pod).is_some_and(|replica| replica.attachment != surge::Attachment::Attached);
    is_marked && pod.metadata.deletion_timestamp.is_none() && !drain::is_finished(pod)
}

fn reference(pod: Pod) -> PodRef {
    PodRef {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        node: pod.spec.and_then(|spec| spec.node_name).unwrap_or_default(),
    }
}
