//! Hooks: suspended CronJobs, copied into a Job for each node.

use k8s_openapi::api::{
    batch::v1::{CronJob, Job},
    core::v1::EnvVar,
};
use kube::{Api, Client, ResourceExt, runtime::watcher::Config};
use models::{
    text::one_line,
    time::{self, Span},
};
use planner::cluster::{HookRefusal, HookRun, put};
use service::client::{self, with_timeout};

use crate::cache::{Cache, Cached, Change, Watches};

const HOOK_LABEL: &str = "brupop.bottlerocket.aws/hook";
const NODE_ANNOTATION: &str = "brupop.bottlerocket.aws/node";
/// Long enough to read the logs of one that failed in the night.
const KEEP_SECONDS: i32 = 3 * 24 * 60 * 60;
/// A refusal that has not been repeated for this long belongs to an attempt that is over.
const REFUSAL_MEMORY: Span = Span::minutes(10);

pub(crate) fn watch(watches: &mut Watches, cache: &mut Cache, client: &Client, namespace: &str) {
    watches.add::<CronJob>(cache, Api::namespaced(client.clone(), namespace), Config::default());
    watches.add::<Job>(cache, Api::namespaced(client.clone(), namespace), Config::default().labels(HOOK_LABEL));
}

/// Creates the Job, and returns what came of that. The planner decides when to try again after a refusal.
pub(crate) async fn start(
    client: &Client,
    namespace: &str,
    job: &str,
    cron_job: &str,
    node: &str,
) -> kube::Result<Change> {
    let created = async {
        let template = with_timeout(Api::<CronJob>::namespaced(client.clone(), namespace).get(cron_job)).await?;
        with_timeout(
            Api::namespaced(client.clone(), namespace)
                .create(&client::post_params(), &instantiate(template, job, node)),
        )
        .await
    };
    let job = job.to_owned();
    match created.await {
        Ok(created) => Ok(Box::new(move |cache| {
            cache.world.refused_hooks.remove(&job);
            // The watch may be ahead of this answer.
            !cache.world.hooks.contains_key(&job) && created.store(cache)
        })),
        // The Job exists, and the watch is about to say so.
        Err(error) if client::has_code(&error, 409) => Err(error),
        Err(error) => {
            let refusal = HookRefusal { at: service::now(), why: service::describe(&error) };
            Ok(Box::new(move |cache| {
                let refusals = &mut cache.world.refused_hooks;
                refusals.retain(|_, earlier| refusal.at < earlier.at + REFUSAL_MEMORY);
                if refusals.get(&job).is_none_or(|earlier| earlier.why != refusal.why) {
                    tracing::warn!("cannot create Job {job}, and will try again: {}", refusal.why);
                }
                put(refusals, job, refusal)
            }))
        }
    }
}

fn instantiate(cron_job: CronJob, name: &str, node: &str) -> Job {
    let template = cron_job.spec.unwrap_or_default().job_template;
    let mut job = Job { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
    job.metadata.name = Some(name.into());
    job.labels_mut().insert(HOOK_LABEL.into(), "true".into());
    job.annotations_mut().insert(NODE_ANNOTATION.into(), node.into());
    let spec = job.spec.get_or_insert_default();
    // A Job that vanished on finishing would be taken for one that never ran.
    spec.ttl_seconds_after_finished = spec.ttl_seconds_after_finished.max(Some(KEEP_SECONDS));
    let pod = spec.template.spec.get_or_insert_default();
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        // First, so that the container's own variables can refer to it.
        let variables = container.env.get_or_insert_default();
        variables.retain(|variable| variable.name != "NODE_NAME");
        variables.insert(0, EnvVar { name: "NODE_NAME".into(), value: Some(node.into()), value_from: None });
    }
    job
}

fn run_of(job: &Job) -> HookRun {
    let pods =
        job.status.iter().flat_map(|status| [status.active, status.terminating, status.failed, status.succeeded]);
    // Between a pod's end and its being counted, only its UID is listed.
    let mut uncounted = job.status.iter().filter_map(|status| status.uncounted_terminated_pods.as_ref());
    let has_pod = pods.flatten().any(|count| count > 0)
        || uncounted.any(|pods| pods.failed.is_some() || pods.succeeded.is_some());
    let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ending = conditions.filter(|condition| condition.status == "True").find_map(|condition| {
        match condition.type_.as_str() {
            "Complete" => Some(HookRun::Succeeded {
                at: condition.last_transition_time.as_ref().map(time::from_kubernetes).unwrap_or_default(),
            }),
            "Failed" => Some(HookRun::Failed {
                why: one_line(condition.message.as_deref().unwrap_or_default()),
                had_pod: has_pod,
            }),
            _ => None,
        }
    });
    ending.unwrap_or_else(|| HookRun::Running {
        since: job.metadata.creation_timestamp.as_ref().map(time::from_kubernetes).unwrap_or_default(),
        has_pod,
        allowed: Span::seconds(
            job.spec.as_ref().and_then(|spec| spec.active_deadline_seconds).unwrap_or_default().unsigned_abs(),
        ),
    })
}

impl Cached for Job {
    const WHAT: &'static str = "the Jobs of hooks";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn store(self, cache: &mut Cache) -> bool {
        put(&mut cache.world.hooks, self.key(), run_of(&self))
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.world.hooks.retain(|name, _| keep(name));
    }
}

impl Cached for CronJob {
    const WHAT: &'static str = "the CronJobs of hooks";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn store(self, cache: &mut Cache) -> bool {
        // One that runs on a schedule of its own was not written to be a hook.
        let (name, templates) = (self.key(), &mut cache.world.hook_templates);
        let suspended = self.spec.is_some_and(|spec| spec.suspend == Some(true));
        if suspended { templates.insert(name) } else { templates.remove(&name) }
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.world.hook_templates.retain(keep);
    }
}
