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
use planner::world::{HookRun, put};
use service::client::{self, timely};

use crate::cache::{Cache, Cached, Watches};

const HOOK_LABEL: &str = "brupop.bottlerocket.aws/hook";
const NODE_ANNOTATION: &str = "brupop.bottlerocket.aws/node";
/// Long enough to read the logs of one that failed in the night.
const KEEP_SECONDS: i32 = 3 * 24 * 60 * 60;

pub(crate) fn watch(watches: &mut Watches, cache: &mut Cache, client: &Client, namespace: &str) {
    watches.add::<CronJob>(cache, Api::namespaced(client.clone(), namespace), Config::default());
    watches.add::<Job>(cache, Api::namespaced(client.clone(), namespace), Config::default().labels(HOOK_LABEL));
}

/// Creates the Job. If Kubernetes refuses it, the hook has failed.
pub(crate) async fn start(
    client: &Client,
    namespace: &str,
    job: &str,
    cron_job: &str,
    node: &str,
) -> kube::Result<HookRun> {
    let created = async {
        let template = timely(Api::<CronJob>::namespaced(client.clone(), namespace).get(cron_job)).await?;
        timely(
            Api::namespaced(client.clone(), namespace)
                .create(&client::post_params(), &instantiate(template, job, node)),
        )
        .await
    };
    match created.await {
        Ok(job) => Ok(run_of(&job)),
        Err(error) if [400, 403, 404, 422].iter().any(|code| client::has_code(&error, *code)) => {
            Ok(HookRun::Failed(service::describe(&error)))
        }
        Err(error) => Err(error),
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
    let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ending = conditions.filter(|condition| condition.status == "True").find_map(|condition| {
        match condition.type_.as_str() {
            "Complete" => Some(HookRun::Succeeded),
            "Failed" => Some(HookRun::Failed(one_line(condition.message.as_deref().unwrap_or_default()))),
            _ => None,
        }
    });
    ending.unwrap_or_else(|| HookRun::Running {
        since: job.metadata.creation_timestamp.as_ref().map(time::from_kubernetes).unwrap_or_default(),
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
