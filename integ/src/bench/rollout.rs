//! One rollout in the sandbox, with the chart's default settings, against the time that it must take.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Row;
use crate::{
    CRD_CHART, NAMESPACE, NEW, OPERATOR_CHART, Pace, Sandbox, Workload, scenario,
    usage::{Usage, machine_ticks},
};

pub(super) struct Setup {
    pub nodes: usize,
    pub limit: usize,
    pub apps: Apps,
    pub steer_pods: bool,
    pub pace: Pace,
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
    /// What the operator and Kubernetes add to the time that hosts and pods take.
    pub added_a_wave: Duration,
    pub outages: Vec<Duration>,
    /// By program, verb and resource.
    pub requests: BTreeMap<String, usize>,
    pub evictions_a_pod: f64,
    /// By program. The CPU is that of the rollout alone.
    pub usage: BTreeMap<String, Usage>,
    /// The share of the machine's time that was not idle. The control plane and the simulation are in it.
    pub busy: f64,
}

impl Setup {
    pub fn new(nodes: usize, limit: usize) -> Self {
        Self { nodes, limit, apps: Apps::Web, steer_pods: false, pace: Pace::WATCHABLE }
    }

    pub fn measure(self) -> Result<Run> {
        let mut run = Run::default();
        let setup = scenario(self.nodes).limit(self.limit).pace(self.pace).with_default_waits().uninstalled();
        setup.run(async |s| {
            s.patience.set(Duration::from_secs(3600));
            let pods = self.prepare(s).await?;
            run = self.roll_out(s, pods).await?;
            Ok(())
        })?;
        Ok(run)
    }

    fn floor(&self) -> Duration {
        let Pace { download, pod_stop, reboot, pod_start, .. } = self.pace;
        download + (pod_stop + reboot + pod_start) * self.nodes.div_ceil(self.limit) as u32
    }

    /// Unlike the floor, this allows for the canary's wave, and for the refresh and the activation in each wave.
    fn added_a_wave(&self, took: Duration) -> Duration {
        let Pace { download, refresh, pod_stop, activate, reboot, pod_start, .. } = self.pace;
        let waves = 1 + (self.nodes - 1).div_ceil(self.limit) as u32;
        took.saturating_sub(download + (refresh + pod_stop + activate + reboot + pod_start) * waves) / waves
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
        let (requests_before, missed_before) = (s.audit()?.len(), s.cluster.meter.missed.get());
        let (before, ticks_before) = (s.cluster.usage(), machine_ticks());
        s.brs("resume --all").await?;
        s.poll("every node is back", async || Ok(s.observer().outages.len() >= self.nodes)).await?;
        s.all_run(NEW).await?;
        let (mut usage, ticks) = (s.cluster.usage(), machine_ticks());
        for (program, usage) in &mut usage {
            usage.cpu -= before.get(program).map_or(Duration::ZERO, |before| before.cpu);
        }
        if let missed @ 1.. = s.cluster.meter.missed.get() - missed_before {
            println!("In the next rollout {missed} programs ended by themselves, and what they used is not counted.");
        }
        // The protection from autoscalers would be taken off two minutes from now, and those writes count too.
        s.brs("cleanup").await?;

        let evictions = s.evictions()?.iter().filter(|pod| pod.starts_with("web")).count();
        let observer = s.observer();
        let (first, last) = observer.first_download.zip(observer.last_uncordon).context("nothing was updated")?;
        Ok(Run {
            nodes: self.nodes,
            floor: self.floor(),
            took: last - first,
            added_a_wave: self.added_a_wave(last - first),
            outages: observer.outages.clone(),
            requests: count(s.audit()?.iter().skip(requests_before)),
            evictions_a_pod: evictions as f64 / pods as f64,
            usage,
            busy: (ticks.0 - ticks_before.0) / (ticks.1 - ticks_before.1),
        })
    }
}

impl Run {
    pub fn time(&self, what: &str) -> Row {
        let (took, floor) = (self.took.as_secs_f64(), self.floor.as_secs_f64());
        Row::new(&format!("{what}: {took:.1} s, floor {floor} s"), took / floor, "x")
    }

    pub fn peak(&self, program: &str) -> Result<Row> {
        let usage = self.usage.get(program).with_context(|| format!("no {program} was measured"))?;
        Ok(Row::new(&format!("  {program}, peak resident"), usage.peak_mib, " MiB"))
    }

    pub fn requests_a_node(&self) -> f64 {
        self.requests.values().sum::<usize>() as f64 / self.nodes as f64
    }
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
