//! One rollout in the sandbox, with the chart's default settings, against the time that it must take.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    Row,
    usage::{Usage, machine_ticks},
};
use crate::{CRD_CHART, NAMESPACE, NEW, OPERATOR_CHART, Pace, Sandbox, Workload, scenario};

const PACE: Pace = Pace::WATCHABLE;

pub(super) struct Setup {
    pub nodes: usize,
    pub limit: usize,
    pub apps: Apps,
    pub steer_pods: bool,
}

/// What runs beside one DaemonSet.
pub(super) enum Apps {
    /// Two pods a node, under a budget of 50%.
    Web,
    /// Six services of three replicas, each of which allows one pod down.
    Services,
}

#[derive(Default)]
pub(super) struct Run {
    nodes: usize,
    floor: Duration,
    /// From the first download to the last uncordon.
    took: Duration,
    pub outages: Vec<Duration>,
    /// By program, verb and resource.
    pub requests: BTreeMap<String, usize>,
    pub evictions_a_pod: f64,
    pub agent_mib: f64,
    pub controller_mib: f64,
    pub apiserver_mib: f64,
    /// Of the controllers and the apiservers.
    pub cpu: Duration,
    /// The share of the machine's time that was not idle. The control plane and the simulation are in it.
    pub busy: f64,
}

/// The last reading of each process, by program and ID.
type Readings = RefCell<HashMap<(&'static str, u32), Usage>>;

impl Setup {
    pub fn new(nodes: usize, limit: usize) -> Self {
        Self { nodes, limit, apps: Apps::Web, steer_pods: false }
    }

    pub fn measure(self) -> Result<Run> {
        let mut run = Run::default();
        let setup = scenario(self.nodes).limit(self.limit).pace(PACE).with_default_waits().uninstalled();
        setup.run(async |s| {
            s.patience.set(Duration::from_secs(3600));
            let pods = self.prepare(s).await?;
            run = self.roll_out(s, pods).await?;
            Ok(())
        })?;
        Ok(run)
    }

    /// Installs the operator paused, so that every host has seen the release when the clock starts.
    async fn prepare(&self, s: &Sandbox) -> Result<usize> {
        s.publish(NEW)?;
        s.kubectl(&format!("create namespace {NAMESPACE} --save-config")).await?;
        s.kubectl("create configmap brupop-ledger").await?;
        s.brs(&format!("pause --all -n {NAMESPACE}")).await?;
        s.install(CRD_CHART).await?;
        s.install(OPERATOR_CHART).await?;
        s.operator_is_up().await?;
        if self.steer_pods {
            s.policy("all", &format!("{{rollout: {{maxUnavailable: {}, steerPods: true}}}}", self.limit)).await?;
        }
        let apps = match self.apps {
            Apps::Web => vec![Workload::deployment("web", 2 * self.nodes).budget("50%")],
            Apps::Services => (1..=6).map(|n| Workload::deployment(&format!("web{n}"), 3).budget(1)).collect(),
        };
        let pods = apps.iter().filter_map(|app| app.replicas).sum();
        for workload in apps.into_iter().chain([Workload::daemon_set("logs")]) {
            s.deploy(workload).await?;
        }
        Ok(pods)
    }

    async fn roll_out(&self, s: &Sandbox, pods: usize) -> Result<Run> {
        let readings = Readings::default();
        read_usage(s, &readings);
        let (cpu_before, ticks_before, requests_before) = (cpu(&readings), machine_ticks(), s.audit()?.len());
        s.brs("resume --all").await?;
        let done = async || Ok(s.observer().outages.len() >= self.nodes);
        tokio::select! {
            done = async { s.poll("every node is back", done).await.and(s.all_run(NEW).await) } => done?,
            () = keep_reading(s, &readings) => {}
        }
        read_usage(s, &readings);
        let ticks = machine_ticks();
        // The protection from autoscalers would be taken off two minutes from now, and those writes count too.
        s.brs("cleanup").await?;

        let peak = |program| {
            let readings = readings.borrow();
            readings
                .iter()
                .filter(|((name, _), _)| *name == program)
                .map(|(_, usage)| usage.peak_mib)
                .fold(0.0, f64::max)
        };
        let evictions = s.evictions()?.iter().filter(|pod| pod.starts_with("web")).count();
        let observer = s.observer();
        let (first, last) = observer.first_download.zip(observer.last_uncordon).context("nothing was updated")?;
        let waves = self.nodes.div_ceil(self.limit) as u32;
        Ok(Run {
            nodes: self.nodes,
            floor: PACE.download + (PACE.pod_stop + PACE.reboot + PACE.pod_start) * waves,
            took: last - first,
            outages: observer.outages.clone(),
            requests: count(s.audit()?.iter().skip(requests_before)),
            evictions_a_pod: evictions as f64 / pods as f64,
            agent_mib: peak("agent"),
            controller_mib: peak("controller"),
            apiserver_mib: peak("apiserver"),
            cpu: cpu(&readings) - cpu_before,
            busy: (ticks.0 - ticks_before.0) / (ticks.1 - ticks_before.1),
        })
    }
}

impl Run {
    pub fn time(&self, what: &str) -> Row {
        let (took, floor) = (self.took.as_secs_f64(), self.floor.as_secs_f64());
        Row::new(&format!("{what}: {took:.1} s, floor {floor} s"), took / floor, "x")
    }

    pub fn requests_a_node(&self) -> f64 {
        self.requests.values().sum::<usize>() as f64 / self.nodes as f64
    }
}

/// Processes die with their nodes, and their figures with them.
async fn keep_reading(s: &Sandbox, readings: &Readings) {
    // A thousand agents are read less often than six, so that reading does not become the load.
    let pause = Duration::from_millis(100.max(2 * s.view().nodes.len() as u64));
    loop {
        read_usage(s, readings);
        tokio::time::sleep(pause).await;
    }
}

fn read_usage(s: &Sandbox, readings: &Readings) {
    for program in ["agent", "controller", "apiserver"] {
        let pids = s.processes(program).into_iter().filter_map(|process| process.pid());
        readings.borrow_mut().extend(pids.filter_map(|pid| Some(((program, pid), Usage::of(pid)?))));
    }
}

fn cpu(readings: &Readings) -> Duration {
    readings.borrow().iter().filter(|((program, _), _)| *program != "agent").map(|(_, usage)| usage.cpu).sum()
}

/// Every request of the operator's accounts, whatever came of it.
fn count<'a>(audit: impl Iterator<Item = &'a Value>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for event in audit {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let account = text("/user/username").strip_prefix(&format!("system:serviceaccount:{NAMESPACE}:brupop-"));
        if let Some(program) = account.and_then(|account| account.strip_suffix("-service-account")) {
            let lost = if event["responseStatus"]["code"] == json!(409) { "(lost a race)" } else { "" };
            let words = [program, text("/verb"), text("/objectRef/resource"), text("/objectRef/subresource"), lost];
            *counts.entry(words.join(" ").split_whitespace().collect::<Vec<_>>().join(" ")).or_default() += 1;
        }
    }
    counts
}
