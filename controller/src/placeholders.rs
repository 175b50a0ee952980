//! Jobs of placeholder pods. The planner's spec goes in, and a Job comes out whose pods run this very program, asleep. The
//! watch puts each Job's state in the cache.

use k8s_openapi::api::{
    batch::v1::{Job, JobStatus},
    core::v1::{Pod, PodSpec},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta},
    runtime::watcher::Config,
};
use models::names;
use planner::{
    PlaceholderSpec,
    cluster::{PlaceholderJob, put},
};
use serde::Deserialize;
use serde_json::{Value, json};
use service::client::{self, with_timeout};

use crate::{
    cache::{Cache, Cached, Change, no_change},
    hooks::NODE_ANNOTATION,
    watches::Watches,
};

/// The name of the operator's container in the chart. A mesh may have added others.
const CONTAINER: &str = "brupop";
/// An expired Job is kept for this long, in case somebody wants to see why room was held.
const TTL_SECONDS: u32 = 600;

/// A Job without its spec. It is a type of its own, because the Jobs of hooks are cached differently.
#[derive(Clone, Debug, Resource, Deserialize)]
#[resource(inherit = Job)]
struct JobState {
    metadata: ObjectMeta,
    status: Option<JobStatus>,
}

pub(crate) fn watch(watches: &mut Watches, cache: &mut Cache, client: &Client, namespace: &str) {
    let config = Config::default().labels(&format!("{}={}", names::COMPONENT_LABEL, names::PLACEHOLDER));
    watches.add::<JobState>(cache, Api::namespaced(client.clone(), namespace), config);
}

/// Creates the Job. `own_pod` names this controller's pod, and `installation` is the UID of its ServiceAccount.
pub(crate) async fn create(
    client: &Client,
    namespace: &str,
    own_pod: &str,
    installation: &str,
    spec: &PlaceholderSpec,
) -> kube::Result<Change> {
    // The pod is read, and not the chart's values, so that an image which kustomize or a webhook has rewritten is kept.
    let own_pod = with_timeout(Api::<Pod>::namespaced(client.clone(), namespace).get(own_pod)).await?;
    let job = job(spec, &own_pod.spec.unwrap_or_default(), installation);
    let job: Job = serde_json::from_value(job).map_err(kube::Error::SerdeError)?;
    with_timeout(Api::namespaced(client.clone(), namespace).create(&client::post_params(), &job)).await?;
    tracing::info!(node = spec.node, "created Job {}, with {} placeholder pods", spec.job, spec.count);
    Ok(no_change())
}

pub(crate) async fn delete(client: &Client, namespace: &str, job: &str) -> kube::Result<Change> {
    // By default a Job's pods outlive it.
    with_timeout(Api::<Job>::namespaced(client.clone(), namespace).delete(job, &DeleteParams::background())).await?;
    Ok(no_change())
}

fn job(spec: &PlaceholderSpec, own_pod: &PodSpec, installation: &str) -> Value {
    let own_container =
        own_pod.containers.iter().find(|container| container.name == CONTAINER).or(own_pod.containers.first());
    let mut pod = spec.pod.clone();
    let container = &mut pod["containers"][0];
    container["name"] = json!(names::PLACEHOLDER);
    container["image"] = json!(own_container.map(|own| &own.image));
    container["imagePullPolicy"] = json!(own_container.map(|own| &own.image_pull_policy));
    container["securityContext"] = json!(own_container.map(|own| &own.security_context));
    container["command"] = json!(["/usr/bin/brupop-controller", "--placeholder"]);
    pod["imagePullSecrets"] = json!(own_pod.image_pull_secrets);
    pod["securityContext"] = json!(own_pod.security_context);
    pod["priorityClassName"] = json!(format!("brupop-{}", names::PLACEHOLDER));
    pod["restartPolicy"] = json!("Never");
    pod["terminationGracePeriodSeconds"] = json!(0);
    pod["automountServiceAccountToken"] = json!(false);
    pod["enableServiceLinks"] = json!(false);

    let labels = json!({names::COMPONENT_LABEL: names::PLACEHOLDER});
    // With this owner, an uninstall takes the Job along.
    let owner =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": names::CONTROLLER_ACCOUNT, "uid": installation});
    let owners = if installation.is_empty() { json!([]) } else { json!([owner]) };
    json!({
        "metadata": {
            "name": spec.job,
            "labels": labels,
            "annotations": {NODE_ANNOTATION: spec.node},
            "ownerReferences": owners,
        },
        "spec": {
            // A preempted pod is not replaced, or the autoscaler would add room a second time. The others stay.
            "completionMode": "Indexed",
            "backoffLimitPerIndex": 0,
            "completions": spec.count,
            "parallelism": spec.count,
            "activeDeadlineSeconds": spec.expires_after.duration().as_secs().max(1),
            "ttlSecondsAfterFinished": TTL_SECONDS,
            // An evicted placeholder is not replaced either, so the autoscaler must leave its node alone.
            "template": {
                "metadata": {"labels": labels, "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
                "spec": pod,
            },
        },
    })
}

impl Cached for JobState {
    const WHAT: &'static str = "the Jobs of placeholder pods";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn store(self, cache: &mut Cache) -> bool {
        let ended = self.status.iter().flat_map(|status| [status.failed, status.succeeded]);
        let has_lost_pod = ended.flatten().any(|count| count > 0);
        let state = if has_lost_pod { PlaceholderJob::HasLostPod } else { PlaceholderJob::Whole };
        put(&mut cache.cluster.placeholders, self.key(), state)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.placeholders.retain(|name, _| keep(name));
    }
}
