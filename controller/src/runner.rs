//! The controller's loop: wait for a change or a deadline, plan, and write.

use std::{cell::Cell, rc::Rc, time::Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use models::{
    names,
    policy::PrometheusGate,
    time::{Span, Time},
};
use planner::{ClusterState, Plan};
use service::{
    RetryBackoff, client, describe,
    http::{self, Page},
    metrics::Metrics,
    now,
};
use tokio::sync::watch;

use crate::{
    Settings,
    cache::{Cache, LedgerFault, Watches},
    default_policy, gates, hooks,
    lease::Election,
    machines::Management,
    metrics::Gauges,
    news::Herald,
    pre_delete,
    writer::Writer,
};

/// Runs the controller until it is asked to stop.
pub async fn run(mut settings: Settings) -> anyhow::Result<()> {
    let default_policy = match default_policy::wanted(&settings) {
        Err(mistake) if settings.pod_name.is_some() => {
            settings.mistakes.push(mistake.to_string());
            settings.default_policy_enabled.then(Default::default)
        }
        wanted => wanted?,
    };
    for mistake in &settings.mistakes {
        tracing::error!("no update starts until this setting is corrected: {mistake}");
    }
    let client = client::connect(settings.common.kubeconfig.as_deref()).await?;
    let namespace = settings.common.namespace.clone();
    if let Some(job) = &settings.pre_delete_job {
        return tokio::select! {
            ended = pre_delete::run(&client, &namespace, job) => ended,
            _ = service::terminated() => Err(anyhow::anyhow!("stopped before the clean-up had ended")),
        };
    }

    let mut cache = Cache::new(ClusterState { fleet: settings.fleet(), ..ClusterState::default() }, default_policy);
    let mut watches = Watches::start(&mut cache, &client, &namespace);
    if settings.hooks_enabled {
        hooks::watch(&mut watches, &mut cache, &client, &namespace);
    }
    let management = match settings.cluster_api {
        true => Some(Management::start(&settings, &mut watches, &mut cache).await?),
        false => None,
    };
    let (wanted_gates, gates) = watch::channel(Vec::new());
    watches.push(gates::readings(Api::namespaced(client.clone(), &namespace), gates));

    let election = Rc::new(Election::new(client.clone(), &settings));
    let (metrics, synced) = (Metrics::new()?, Rc::new(Cell::new(false)));
    let mut controller = Controller {
        writer: Writer::new(client.clone(), &namespace, management, Herald::start(&settings, client.clone(), &metrics)),
        gauges: Gauges::new(&metrics),
        ledger_refusal: None,
        upkeep: RetryBackoff::new("keep the ledger and the default policy"),
        client,
        namespace,
        cache,
        watches,
        wanted_gates,
    };
    serve(&settings, metrics, election.clone(), synced.clone())?;
    tracing::info!("started");

    let stopped = tokio::select! {
        () = controller.run(&election, &synced) => Ok(()),
        () = election.campaign() => Ok(()),
        stopped = service::terminated() => stopped,
    };
    election.resign().await;
    stopped
}

struct Controller {
    client: Client,
    namespace: String,
    cache: Cache,
    watches: Watches,
    writer: Writer,
    gauges: Gauges,
    wanted_gates: watch::Sender<Vec<PrometheusGate>>,
    upkeep: RetryBackoff,
    /// Why the last try to create the ledger failed, if it did.
    ledger_refusal: Option<String>,
}

impl Controller {
    /// The standby keeps its cache too, so that its gauges are current and it can take over at once.
    async fn run(&mut self, election: &Election, synced: &Cell<bool>) {
        let mut wake_at = None;
        loop {
            tokio::select! {
                () = self.watches.changed(&mut self.cache) => {}
                () = election.won.notified() => {}
                () = service::sleep_until(wake_at) => {}
            }
            self.watches.catch_up(&mut self.cache);
            if !self.cache.is_synced() {
                continue;
            }
            let started = Instant::now();
            self.gauges.update(&self.cache.world);
            synced.set(true);
            let plan = match &self.cache.ledger_fault {
                _ if !election.leads() => Plan::default(),
                None => planner::plan(&self.cache.world, now()),
                Some(LedgerFault::Unreadable(why)) => planner::without_ledger(&self.cache.world, why, now()),
                Some(LedgerFault::Missing) => match &self.ledger_refusal {
                    Some(why) => planner::without_ledger(&self.cache.world, why, now()),
                    None => Plan::default(),
                },
            };
            let thinking = started.elapsed();

            self.wanted_gates.send_if_modified(|wanted| std::mem::replace(wanted, plan.gates) != *wanted);
            let upkeep = if election.leads() { self.keep_up().await } else { None };
            let more = self.writer.write(&mut self.cache, plan.writes).await;
            wake_at = [plan.wake_at, upkeep, more].into_iter().flatten().min();
            // In a large, busy cluster something has always changed. Planning takes half of the time at most.
            tokio::time::sleep_until((started + thinking * 2).into()).await;
        }
    }

    /// Makes the objects that a plan needs, and returns when to try again if that failed.
    async fn keep_up(&mut self) -> Option<Time> {
        let (stored, wanted) = &self.cache.default_policy;
        // Settings with a mistake do not replace the policy that the last good ones gave.
        let is_kept = self.cache.world.fleet.mistake.is_some() && stored.is_some();
        let upkeep = default_policy::upkeep(stored.as_ref(), wanted.as_ref()).filter(|_| !is_kept);
        let written = match (&self.cache.ledger_fault, upkeep) {
            (Some(LedgerFault::Unreadable(why)), _) => {
                return Some(
                    now()
                        + self.upkeep.failed(&format!(
                            "nothing is updated until the ConfigMap {} is repaired: {why}",
                            names::LEDGER
                        )),
                );
            }
            (Some(LedgerFault::Missing), _) => {
                let ledgers = Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace);
                let created = client::ensure(&ledgers, names::LEDGER).await;
                self.ledger_refusal =
                    created.as_ref().err().map(|error| format!("it cannot be created: {}", describe(error)));
                created.map(drop)
            }
            (None, Some(upkeep)) => upkeep.write(&Api::all(self.client.clone())).await,
            (None, None) => Ok(()),
        };
        match written {
            Ok(()) => self.upkeep.succeeded(),
            Err(error) if client::has_code(&error, 409) => return Some(now() + Span::seconds(1)),
            Err(error) => return Some(now() + self.upkeep.failed(&describe(&error))),
        }
        None
    }
}

fn serve(settings: &Settings, metrics: Metrics, election: Rc<Election>, synced: Rc<Cell<bool>>) -> anyhow::Result<()> {
    http::serve(http::listen(settings.common.bind_address, settings.metrics_port)?, move |path| match path {
        "/healthz" => Page::Probe(true),
        "/readyz" => Page::Probe(synced.get()),
        // Whoever scrapes every pod would otherwise count each node twice.
        "/metrics/leader" if !election.leads() => Page::Text(String::new()),
        "/metrics" | "/metrics/leader" => Page::Text(metrics.render()),
        _ => Page::Missing,
    })
}
