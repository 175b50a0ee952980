//! Hooks, which are suspended CronJobs that the controller copies into a Job for each node.
//!
//! The planner's request to start a hook goes in, and a Job comes out. The watches put each Job's state in the cache.

use k8s_openapi::api::{
    batch::v1::{CronJob, Job, JobStatus},
    core::v1::{Container, EnvVar},
};
use kube::{Api, Client, ResourceExt, runtime::watcher::Config};
use models::{
    text::one_line,
    time::{self, Span},
};
use planner::cluster::{HookRefusal, HookRun, put};
use service::client::{self, with_timeout};

use crate::{
    cache::{Cache, Cached, Change, urgent_change},
    watches::Watches,
};

const HOOK_LABEL: &str = "brupop.bottlerocket.aws/hook";
/// The annotation that says which node a Job is for.
pub(crate) const NODE_ANNOTATION: &str = "brupop.bottlerocket.aws/node";
/// A finished Job is kept long enough to read the logs of one that failed in the night.
const MIN_TTL_SECONDS: i32 = 3 * 24 * 60 * 60;
/// A refusal that has not been repeated for this long belongs to an attempt that is over.
const REFUSAL_MEMORY: Span = Span::minutes(10);

/// Watches the CronJobs that hooks may name, and the Jobs that were made from them.
pub(crate) fn watch(watches: &mut Watches, cache: &mut Cache, client: &Client, namespace: &str) {
    watches.add::<CronJob>(cache, Api::namespaced(client.clone(), namespace), Config::default());
    watches.add::<Job>(cache, Api::namespaced(client.clone(), namespace), Config::default().labels(HOOK_LABEL));
}

/// Creates the Job, and returns the change that caches it or the refusal. The planner decides when to try again
/// after a refusal.
pub(crate) async fn start(
    client: &Client,
    namespace: &str,
    job: &str,
    cron_job: &str,
    node: &str,
) -> kube::Result<Change> {
    let job_name = job.to_owned();
    match create_job(client, namespace, job, cron_job, node).await {
        Ok(created) => Ok(urgent_change(move |cache| store_created_job(cache, &job_name, created))),
        // The Job exists, and the watch is about to say so.
        Err(error) if client::has_code(&error, 409) => Err(error),
        Err(error) => {
            let refusal = HookRefusal { at: service::now(), why: service::describe(&error) };
            Ok(urgent_change(move |cache| store_refusal(cache, job_name, refusal)))
        }
    }
}

async fn create_job(client: &Client, namespace: &str, name: &str, cron_job: &str, node: &str) -> kube::Result<Job> {
    let cron_jobs = Api::<CronJob>::namespaced(client.clone(), namespace);
    let template = with_timeout(cron_jobs.get(cron_job)).await?;
    let job = job_from_template(template, name, node);
    let jobs = Api::<Job>::namespaced(client.clone(), namespace);
    with_timeout(jobs.create(&client::post_params(), &job)).await
}

fn store_created_job(cache: &mut Cache, name: &str, job: Job) -> bool {
    cache.cluster.refused_hooks.remove(name);
    // The watch may have brought a later state of the Job than this answer has.
    if cache.cluster.hooks.contains_key(name) {
        return false;
    }
    job.store(cache)
}

fn store_refusal(cache: &mut Cache, job: String, refusal: HookRefusal) -> bool {
    let refusals = &mut cache.cluster.refused_hooks;
    refusals.retain(|_, earlier| refusal.at < earlier.at + REFUSAL_MEMORY);
    let is_repeated = refusals.get(&job).is_some_and(|earlier| earlier.why == refusal.why);
    if !is_repeated {
        tracing::warn!("cannot create Job {job}, and will try again: {}", refusal.why);
    }
    put(refusals, job, refusal)
}

fn job_from_template(cron_job: CronJob, name: &str, node: &str) -> Job {
    let template = cron_job.spec.unwrap_or_default().job_template;
    let mut job = Job { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
    job.metadata.name = Some(name.into());
    job.labels_mut().insert(HOOK_LABEL.into(), "true".into());
    job.annotations_mut().insert(NODE_ANNOTATION.into(), node.into());

    let spec = job.spec.get_or_insert_default();
    // A Job that vanished on finishing would be taken for one that never ran.
    let ttl = spec.ttl_seconds_after_finished.unwrap_or_default();
    spec.ttl_seconds_after_finished = Some(ttl.max(MIN_TTL_SECONDS));

    let pod = spec.template.spec.get_or_insert_default();
    let init_containers = pod.init_containers.iter_mut().flatten();
    for container in pod.containers.iter_mut().chain(init_containers) {
        set_node_name(container, node);
    }
    job
}

/// `NODE_NAME` goes first, so that the container's other variables can refer to it.
fn set_node_name(container: &mut Container, node: &str) {
    let variables = container.env.get_or_insert_default();
    variables.retain(|variable| variable.name != "NODE_NAME");
    variables.insert(0, EnvVar { name: "NODE_NAME".into(), value: Some(node.into()), value_from: None });
}

/// The state of a hook's Job, in the planner's terms.
fn hook_run(job: &Job) -> HookRun {
    let has_pod = job.status.as_ref().is_some_and(has_had_pod);
    let conditions = job.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default();
    for condition in conditions {
        if condition.status != "True" {
            continue;
        }
        if condition.type_ == "Complete" {
            let at = condition.last_transition_time.as_ref().map(time::from_kubernetes).unwrap_or_default();
            return HookRun::Succeeded { at };
        }
        if condition.type_ == "Failed" {
            let why = one_line(condition.message.as_deref().unwrap_or_default());
            return HookRun::Failed { why, had_pod: has_pod };
        }
    }
    let since = job.metadata.creation_timestamp.as_ref().map(time::from_kubernetes).unwrap_or_default();
    let deadline_seconds = job.spec.as_ref().and_then(|spec| spec.active_deadline_seconds).unwrap_or_default();
    HookRun::Running { since, has_pod, allowed: Span::seconds(deadline_seconds.unsigned_abs()) }
}

fn has_had_pod(status: &JobStatus) -> bool {
    let counts = [status.active, status.terminating, status.failed, status.succeeded];
    let has_counted_pod = counts.into_iter().flatten().any(|count| count > 0);
    // Between a pod's end and its being counted, only its UID is listed.
    let uncounted = status.uncounted_terminated_pods.as_ref();
    let has_uncounted_pod = uncounted.is_some_and(|pods| pods.failed.is_some() || pods.succeeded.is_some());
    has_counted_pod || has_uncounted_pod
}

impl Cached for Job {
    const WHAT: &'static str = "the Jobs of hooks";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn store(self, cache: &mut Cache) -> bool {
        put(&mut cache.cluster.hooks, self.key(), hook_run(&self))
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.hooks.retain(|name, _| keep(name));
    }
}

impl Cached for CronJob {
    const WHAT: &'static str = "the CronJobs of hooks";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn store(self, cache: &mut Cache) -> bool {
        let name = self.key();
        // A CronJob that runs on a schedule of its own was not written to be a hook.
        let is_suspended = self.spec.is_some_and(|spec| spec.suspend == Some(true));
        let templates = &mut cache.cluster.hook_templates;
        if is_suspended { templates.insert(name) } else { templates.remove(&name) }
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.hook_templates.retain(keep);
    }
}
