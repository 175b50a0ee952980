//! Measures one rollout in the sandbox, with the chart's default settings. A [`Setup`] goes in, and a [`Measurement`]
//! of its time, its requests and its processes comes out.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;

use super::row::Row;
use crate::{
    CRD_CHART, NAMESPACE, NEW, OPERATOR_CHART, Pace, Sandbox, Workload, scenario,
    usage::{SystemTicks, Usage},
};

pub(super) struct Setup {
    pub nodes: usize,
    pub limit: usize,
    pub apps: Apps,
    pub steer_pods: bool,
    pub pace: Pace,
}

/// The workloads that run beside one DaemonSet.
pub(super) enum Apps {
    /// One Deployment with two pods a node, under a PDB of 50%.
    Web,
    /// Six Deployments of three replicas, each with a PDB that allows one pod down.
    Services,
}

#[derive(Default)]
pub(super) struct Measurement {
    nodes: usize,
    /// The least time in which any operator could finish.
    floor: Duration,
    /// The time from the first download to the last uncordon.
    duration: Duration,
    /// What the operator and Kubernetes add to the time that the hosts and pods of one batch take.
    pub overhead_per_batch: Duration,
    /// How long each node was cordoned.
    outages: Vec<Duration>,
    /// The number of requests, by program, verb and resource.
    pub requests: BTreeMap<String, usize>,
    pub evictions_per_pod: f64,
    /// What each program used. The CPU time is that of the rollout alone.
    pub usage: BTreeMap<String, Usage>,
    /// The share of the computer's time that was not idle. It includes the control plane and the simulation.
    pub busy_share: f64,
}

impl Setup {
    pub fn new(nodes: usize, limit: usize) -> Self {
        Self { nodes, limit, apps: Apps::Web, steer_pods: false, pace: Pace::WATCHABLE }
    }

    /// Measures the update of every node.
    pub fn measure(self) -> Result<Measurement> {
        self.in_sandbox(async |sandbox| {
            sandbox.publish(NEW)?;
            self.prepare(sandbox).await?;
            self.roll_out(sandbox).await
        })
    }

    /// Measures how long each node is out of service for a requested reboot, and nothing else.
    pub fn measure_reboots(self) -> Result<Measurement> {
        self.in_sandbox(async |sandbox| {
            self.prepare(sandbox).await?;
            sandbox.brs("resume --all").await?;
            sandbox.brs("reboot --policy default").await?;
            sandbox.kubectl("wait nodeoperations --all --for=condition=Ready --timeout=1h").await?;
            sandbox.brs("cleanup").await?;
            let outages = sandbox.observer().outages.clone();
            Ok(Measurement { nodes: self.nodes, outages, ..Measurement::default() })
        })
    }

    fn in_sandbox(&self, measure: impl AsyncFnOnce(&Sandbox) -> Result<Measurement>) -> Result<Measurement> {
        let mut measurement = Measurement::default();
        let setup = scenario(self.nodes).limit(self.limit).pace(self.pace).with_default_waits().uninstalled();
        setup.run(async |sandbox| {
            sandbox.wait_timeout.set(Duration::from_secs(3600));
            measurement = measure(sandbox).await?;
            Ok(())
        })?;
        Ok(measurement)
    }

    fn deployments(&self) -> Vec<Workload> {
        match self.apps {
            Apps::Web => vec![Workload::deployment("web", 2 * self.nodes).pdb("50%")],
            Apps::Services => (1..=6).map(|n| Workload::deployment(&format!("web{n}"), 3).pdb(1)).collect(),
        }
    }

    /// One download, and then full batches that only stop their pods, reboot and start them again.
    fn floor(&self) -> Duration {
        let pace = self.pace;
        let batches = self.nodes.div_ceil(self.limit) as u32;
        pace.download + (pace.pod_stop + pace.reboot + pace.pod_start) * batches
    }

    /// Unlike the floor, the overhead allows for the canary's batch, and for a refresh and an activation in each batch.
    fn overhead_per_batch(&self, duration: Duration) -> Duration {
        let pace = self.pace;
        let batches = 1 + (self.nodes - 1).div_ceil(self.limit) as u32;
        let per_batch = pace.refresh + pace.pod_stop + pace.activate + pace.reboot + pace.pod_start;
        let hosts_and_pods = pace.download + per_batch * batches;
        duration.saturating_sub(hosts_and_pods) / batches
    }

    /// Installs the operator paused, so that every host has seen the release when the clock starts.
    async fn prepare(&self, sandbox: &Sandbox) -> Result<()> {
        sandbox.kubectl(&format!("create namespace {NAMESPACE} --save-config")).await?;
        sandbox.kubectl("create configmap brupop-ledger").await?;
        sandbox.brs(&format!("pause --all -n {NAMESPACE}")).await?;
        sandbox.install(CRD_CHART).await?;
        sandbox.install(OPERATOR_CHART).await?;
        sandbox.wait_for_operator().await?;
        if self.steer_pods {
            let spec = format!("{{rollout: {{maxUnavailable: {}, steerPods: true}}}}", self.limit);
            sandbox.apply_policy("all", &spec).await?;
        }
        for deployment in self.deployments() {
            sandbox.deploy(deployment).await?;
        }
        sandbox.deploy(Workload::daemon_set("logs")).await
    }

    async fn roll_out(&self, sandbox: &Sandbox) -> Result<Measurement> {
        let cluster = &sandbox.cluster;
        let requests_before = sandbox.audit()?.len();
        let missed_before = cluster.meter.missed.get();
        let usage_before = cluster.usage();
        let ticks_before = SystemTicks::read();

        sandbox.brs("resume --all").await?;
        sandbox.poll("every node is back", async || Ok(sandbox.observer().outages.len() >= self.nodes)).await?;
        sandbox.wait_for_all_on(NEW).await?;

        let mut usage = cluster.usage();
        let busy_share = SystemTicks::read().busy_share_since(ticks_before);
        for (program, used) in &mut usage {
            if let Some(before) = usage_before.get(program) {
                used.cpu -= before.cpu;
            }
        }
        let missed = cluster.meter.missed.get() - missed_before;
        if missed > 0 {
            println!("In the next rollout {missed} programs ended by themselves, and what they used is not counted.");
        }
        // The operator would take the protection from autoscalers off two minutes later. Those writes count too, so
        // the cleanup brings them forward.
        sandbox.brs("cleanup").await?;

        let pods: usize = self.deployments().iter().filter_map(Workload::replicas).sum();
        let evictions = sandbox.evictions()?.iter().filter(|pod| pod.starts_with("web")).count();
        let audit_log = sandbox.audit()?;
        let observer = sandbox.observer();
        let first_download = observer.first_download.context("nothing was updated")?;
        let last_uncordon = observer.last_uncordon.context("nothing was updated")?;
        let duration = last_uncordon - first_download;
        Ok(Measurement {
            nodes: self.nodes,
            floor: self.floor(),
            duration,
            overhead_per_batch: self.overhead_per_batch(duration),
            outages: observer.outages.clone(),
            requests: count_requests(audit_log.iter().skip(requests_before)),
            evictions_per_pod: evictions as f64 / pods as f64,
            usage,
            busy_share,
        })
    }
}

impl Measurement {
    /// A row with the rollout's duration, as a multiple of the floor.
    pub fn time_row(&self, description: &str) -> Row {
        let duration = self.duration.as_secs_f64();
        let floor = self.floor.as_secs_f64();
        Row::new(&format!("{description}, over its floor of {floor} s"), duration / floor, "x")
    }

    pub fn mean_outage(&self) -> Duration {
        let total: Duration = self.outages.iter().sum();
        total.checked_div(self.outages.len() as u32).unwrap_or_default()
    }

    pub fn peak_memory_row(&self, program: &str) -> Result<Row> {
        let usage = self.usage.get(program).with_context(|| format!("no {program} was measured"))?;
        Ok(Row::new(&format!("  {program}, peak resident"), usage.peak_mib, " MiB"))
    }

    pub fn requests_per_node(&self) -> f64 {
        let total: usize = self.requests.values().sum();
        total as f64 / self.nodes as f64
    }
}

/// Counts every request of the operator's ServiceAccounts, whether or not it succeeded.
fn count_requests<'a>(audit_log: impl Iterator<Item = &'a Value>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for event in audit_log {
        if let Some(description) = describe_request(event) {
            *counts.entry(description).or_default() += 1;
        }
    }
    counts
}

/// Describes a request as, say, "controller patch nodes". Returns `None` if the operator did not make it.
fn describe_request(event: &Value) -> Option<String> {
    let user = event["user"]["username"].as_str()?;
    let account = user.strip_prefix(&format!("system:serviceaccount:{NAMESPACE}:brupop-"))?;
    let program = account.strip_suffix("-service-account")?;

    let mut words = vec![program];
    for field in [&event["verb"], &event["objectRef"]["resource"], &event["objectRef"]["subresource"]] {
        if let Some(word) = field.as_str() {
            words.push(word);
        }
    }
    if event["responseStatus"]["code"] == 409 {
        words.push("(lost a race)");
    }
    Some(words.join(" "))
}
