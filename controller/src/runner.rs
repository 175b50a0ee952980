//! The controller's start and end: the settings go in, and the watches, the election, the HTTP port and the control
//! loop run until the process is asked to stop.

use std::{cell::Cell, rc::Rc};

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, runtime::watcher::Config};
use models::policy::UpdatePolicySpec;
use planner::ClusterState;
use service::{
    client,
    http::{self, Page},
    metrics::Metrics,
};

use crate::{
    audit::AuditTrail, cache::Cache, clusters, control_loop::ControlLoop, default_policy, events::Reporter, gates,
    hooks, lease::Election, machines::ManagementCluster, metrics_page::MetricsPage, placeholders, poller::Poller,
    pre_delete, prerequisites::Prerequisites, settings::Settings, silences::Silences, steady_errors::SteadyErrors,
    watches::Watches, writer::Writer,
};

/// Runs the controller until it is asked to stop.
pub async fn run(mut settings: Settings) -> anyhow::Result<()> {
    if settings.placeholder {
        return service::terminated().await;
    }
    let default_policy = wanted_default_policy(&mut settings)?;
    for mistake in &settings.mistakes {
        tracing::error!("no update starts until this setting is corrected: {mistake}");
    }
    let client = client::connect(settings.common.kubeconfig.as_deref()).await?;
    match &settings.pre_delete_job {
        Some(job) => run_pre_delete_hook(&client, &settings.common.namespace, job).await,
        None => run_controller(&client, &settings, default_policy).await,
    }
}

/// The spec of the default policy. In a pod, settings that give no valid spec are recorded as a mistake and are not
/// fatal, so that the controller still finishes the updates that are under way.
fn wanted_default_policy(settings: &mut Settings) -> anyhow::Result<Option<UpdatePolicySpec>> {
    match default_policy::wanted(settings) {
        Ok(wanted) => Ok(wanted),
        Err(mistake) if settings.pod_name.is_some() => {
            settings.mistakes.push(mistake.to_string());
            Ok(settings.default_policy_enabled.then(UpdatePolicySpec::default))
        }
        Err(mistake) => Err(mistake),
    }
}

async fn run_pre_delete_hook(client: &Client, namespace: &str, job: &str) -> anyhow::Result<()> {
    tokio::select! {
        ended = pre_delete::run(client, namespace, job) => ended,
        _ = service::terminated() => Err(anyhow::anyhow!("stopped before the clean-up had ended")),
    }
}

async fn run_controller(
    client: &Client,
    settings: &Settings,
    default_policy: Option<UpdatePolicySpec>,
) -> anyhow::Result<()> {
    let namespace = settings.common.namespace.as_str();
    let cluster = ClusterState { fleet: settings.fleet(), ..ClusterState::default() };
    let mut cache = Cache::new(cluster, default_policy);

    let mut watches = Watches::start(&mut cache, client, namespace);
    if settings.hooks_enabled {
        hooks::watch(&mut watches, &mut cache, client, namespace);
        placeholders::watch(&mut watches, &mut cache, client, namespace);
    }
    if settings.surge_enabled {
        watches.add::<Deployment>(&mut cache, Api::all(client.clone()), Config::default());
    }
    let management = if settings.cluster_api {
        Some(ManagementCluster::start(settings, &mut watches, &mut cache).await?)
    } else {
        None
    };
    let secrets = Api::namespaced(client.clone(), namespace);
    let gate_secrets = secrets.clone();
    let gate_errors = SteadyErrors::new();
    let read_gate = async move |gate: &_| gates::why_closed(&gate_secrets, &gate_errors, gate).await;
    let cluster_secrets = secrets.clone();
    let cluster_errors = SteadyErrors::new();
    let read_cluster = async move |cluster: &_| clusters::read(&cluster_secrets, &cluster_errors, cluster).await;
    let audit_trail = AuditTrail::start(client.clone(), namespace);

    let election = Rc::new(Election::new(client.clone(), settings));
    let metrics = Metrics::new()?;
    let is_ready = Rc::new(Cell::new(false));
    let reporter = Reporter::start(settings, client.clone(), &metrics, audit_trail.clone());
    let metrics_page = MetricsPage::new(metrics, watches.sender());
    let mut control_loop = ControlLoop {
        cache,
        gates: Poller::start(watches.sender(), |cluster| &mut cluster.gates, read_gate),
        clusters: Poller::start(watches.sender(), |cluster| &mut cluster.clusters, read_cluster),
        silences: Silences::start(secrets, &settings.cluster_name),
        audit_trail,
        watches,
        prerequisites: Prerequisites::new(client, namespace),
        writer: Writer::new(client.clone(), settings, management, reporter),
        planner: Default::default(),
    };
    serve_probes_and_metrics(settings, metrics_page, election.clone(), is_ready.clone())?;
    tracing::info!("started");

    let stopped = tokio::select! {
        () = control_loop.run(&election, &is_ready) => Ok(()),
        () = election.run() => Ok(()),
        stopped = service::terminated() => stopped,
    };
    control_loop.audit_trail.flush().await;
    election.release().await;
    stopped
}

fn serve_probes_and_metrics(
    settings: &Settings,
    metrics_page: MetricsPage,
    election: Rc<Election>,
    is_ready: Rc<Cell<bool>>,
) -> anyhow::Result<()> {
    let listener = http::listen(settings.common.bind_address, settings.metrics_port)?;
    http::serve(listener, async move |path| match path {
        "/healthz" => Page::Probe(true),
        "/readyz" => Page::Probe(is_ready.get()),
        // The standby's page is empty, since whoever scrapes every pod would otherwise count each node twice.
        "/metrics/leader" if !election.is_leader() => {
            // The standby counts all the same, so that its last counts are recent if it takes over.
            metrics_page.request_count();
            Page::Text(String::new())
        }
        "/metrics" | "/metrics/leader" => Page::Text(metrics_page.render().await),
        _ => Page::Missing,
    })
}
