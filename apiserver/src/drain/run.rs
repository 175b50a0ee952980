//! Carrying out the moves of a drain.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, PostParams, Preconditions, WatchEvent, WatchParams},
};
use models::{
    protocol::DrainProgress,
    shadow::{BottlerocketShadow, Commit, Step},
    time::{Span, Time},
};
use service::{
    client::{self, timely},
    now,
    traces::Trace,
};

use super::{Leave, Move, Refusal, Resident, Scene, observe};
use crate::{
    auth::Caller,
    cluster::{Cluster, until_won},
    error::Error,
};

/// How long one request carries a drain before the agent is told where it stands.
const TURN: Span = Span::seconds(20);
/// A wait that is over before this is not worth a report.
const WORTH_TELLING: Span = Span::seconds(1);
const CONCURRENT_EVICTIONS: usize = 32;

/// How one look at the node ended.
enum Look {
    Answer(DrainProgress),
    Again,
}

/// Carries the caller's drain forward until it is over, has news, or has had its turn.
pub(crate) async fn advance(cluster: &Cluster, caller: &Caller, attempt: Option<&str>) -> Result<DrainProgress, Error> {
    let started = now();
    loop {
        if let Look::Answer(progress) = until_won(async || look(cluster, caller, attempt, started).await).await? {
            return Ok(progress);
        }
    }
}

async fn look(cluster: &Cluster, caller: &Caller, attempt: Option<&str>, started: Time) -> Result<Look, Error> {
    let mut node = cluster.node(caller).await?;
    let shadow = cluster.shadow(caller).await?;
    let Some(leave) = Leave::of(&shadow.spec, shadow.status.as_ref(), &node.marks, attempt) else {
        return Ok(Look::Answer(DrainProgress::NotAdmitted));
    };
    if let Some(commit) = shadow.status.as_ref().and_then(|status| status.commit(&leave.attempt)) {
        return Ok(Look::Answer(DrainProgress::Committed(commit.clone())));
    }
    let listed_at = now();
    let census = observe::pods(cluster, &caller.node, &leave.rules).await?;
    let (marks, pods) = (node.marks.clone(), census.leaving);
    let mut scene = Scene { leave, marks, listed_at, pods, dry_run: None, refused: BTreeMap::new(), volumes: None };

    loop {
        match scene.next(now()) {
            Move::Mark(marks) => {
                node = cluster.write_marks(&node, &marks).await?;
                scene.marks = node.marks.clone();
            }
            Move::DryRun(pods) => scene.dry_run = Some(evict_all(cluster, &scene, &pods, true).await?),
            Move::Evict(pods) => {
                let refused = evict_all(cluster, &scene, &pods, false).await?;
                for index in pods.into_iter().filter(|index| !refused.contains_key(index)) {
                    let pod = &mut scene.pods[index];
                    tracing::info!(node = caller.node, "evicted pod {}/{}", pod.namespace, pod.name);
                    // The next list will say how long its grace period is.
                    pod.stops_by = Some(now());
                }
                scene.refused.extend(refused);
            }
            Move::ListVolumes => {
                scene.volumes = Some(observe::volumes(cluster, &caller.node, &census.claims_in_use).await?)
            }
            Move::Wait { step, detail, until, awaited } => {
                let news = is_news(&shadow, step, &detail);
                if started + TURN <= now() || (news && started + WORTH_TELLING <= now()) {
                    return Ok(Look::Answer(DrainProgress::Waiting { step, detail }));
                }
                let awaited = awaited.iter().map(|index| scene.pods[*index].uid.as_str()).collect();
                let until = until.min(started + if news { WORTH_TELLING } else { TURN });
                wait(cluster, &caller.node, &census.resource_version, awaited, until).await;
                return Ok(Look::Again);
            }
            Move::Fail(failure) => {
                trace_drain(caller, &shadow, Some(&failure.message));
                return Ok(Look::Answer(DrainProgress::Failed(failure)));
            }
            Move::Commit => {
                let commit = Commit { attempt: scene.leave.attempt, boot_id: node.boot_id, at: now() };
                // Under Brupop's controller there is no hand-back to race with.
                if let Some(mut status) = shadow.status.clone().filter(|_| shadow.spec.admission.is_some()) {
                    status.commit = Some(commit.clone());
                    cluster.write_status(&shadow, &status).await?;
                }
                tracing::info!(node = caller.node, "drained");
                trace_drain(caller, &shadow, None);
                return Ok(Look::Answer(DrainProgress::Committed(commit)));
            }
        }
    }
}

/// One span for the whole drain, however many requests and replicas it took.
fn trace_drain(caller: &Caller, shadow: &BottlerocketShadow, error: Option<&str>) {
    if let Some((admission, since)) = shadow.spec.admission.as_ref().and_then(|own| Some((own, own.draining_since?))) {
        Trace::of(&caller.node, &caller.node_uid, &admission.order.version).span(
            "cordon and evict",
            since,
            now(),
            error,
        );
    }
}

/// Pods that are stopping are what a drain is expected to wait for. Anything else is told once.
fn is_news(shadow: &BottlerocketShadow, step: Step, detail: &str) -> bool {
    let Some(known) = shadow.status.as_ref().and_then(|status| status.agent.as_ref()?.progress.as_ref()) else {
        return false;
    };
    match step {
        Step::Draining => known.detail.is_some() && known.step != step,
        _ => known.detail.as_deref() != Some(detail),
    }
}

async fn evict_all(
    cluster: &Cluster,
    scene: &Scene,
    pods: &[usize],
    dry_run: bool,
) -> kube::Result<BTreeMap<usize, Refusal>> {
    let evictions = stream::iter(pods)
        .map(async |index| Ok(evict(cluster, &scene.pods[*index], dry_run).await?.map(|refusal| (*index, refusal))));
    evictions.buffer_unordered(CONCURRENT_EVICTIONS).try_filter_map(async |refusal| Ok(refusal)).try_collect().await
}

async fn evict(cluster: &Cluster, pod: &Resident, dry_run: bool) -> kube::Result<Option<Refusal>> {
    // A StatefulSet's pod may have been made again elsewhere, under the same name.
    let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let delete_options = Some(DeleteParams { preconditions, dry_run, ..DeleteParams::default() });
    // A dry run is in the query too, so that audit logs tell it from an eviction.
    let params = EvictParams { delete_options, post_options: PostParams { dry_run, field_manager: None } };
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), &pod.namespace);
    let budget = pod.budget.as_ref().filter(|_| !dry_run);
    let eviction = async { timely(pods.evict(&pod.name, &params)).await };
    let Err(error) = cluster.turns.evict(budget, eviction).await else { return Ok(None) };
    // An answer that is no Status comes from throttling or a proxy, and says nothing about this pod.
    let Some(status) = client::status(&error).filter(|status| status.reason != "Failed to parse error data") else {
        return Err(error);
    };
    let caused_by =
        |reason| status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == reason);
    // Whether such a pod is really gone, the next list shows.
    if matches!(status.reason.as_str(), "NotFound" | "Conflict") || caused_by("NamespaceTerminating") {
        return Ok(None);
    }
    Ok(Some(Refusal { by_budget: caused_by("DisruptionBudget"), message: status.message.clone() }))
}

/// Waits until the awaited pods have all ended, but no longer than `until`.
async fn wait(cluster: &Cluster, node: &str, resource_version: &str, mut awaited: BTreeSet<&str>, until: Time) {
    let ended = async {
        if !awaited.is_empty() {
            let on_node = WatchParams::default().fields(&format!("spec.nodeName={node}"));
            let mut events =
                Api::<Pod>::all(cluster.client.clone()).watch(&on_node, resource_version).await.ok()?.boxed();
            while !awaited.is_empty() {
                let ended = match events.next().await?.ok()? {
                    WatchEvent::Deleted(pod) => pod,
                    WatchEvent::Modified(pod) if models::drain::is_finished(&pod) => pod,
                    WatchEvent::Error(_) => return None,
                    _ => continue,
                };
                awaited.remove(ended.uid()?.as_str());
            }
            return Some(());
        }
        std::future::pending().await
    };
    tokio::select! {
        () = service::sleep_until(Some(until)) => {}
        // Without a watch, looking again soon does as well.
        outcome = ended => if outcome.is_none() { service::sleep_until(Some(until.min(now() + Span::seconds(1)))).await },
    }
}
