//! `make bench`: measures how fast and how small the programs are. The names of parts go in, and a table is printed.
//! A missed target is no failure, but a broken promise is.

mod flat_cost;
mod fleet;
mod hosts;
mod large_cluster;
mod planning;
mod rollout;
mod row;
mod scale;
mod seed;

use std::{num::NonZeroUsize, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use semver::Version;

use self::{
    rollout::{Apps, Setup},
    row::Row,
};
use crate::{Pace, tool};

/// From this version of etcd on, kube-apiserver answers a consistent list from its cache.
const ETCD_WITH_CACHED_LISTS: Version = Version::new(3, 5, 13);
/// How many times as long slow hosts and pods take.
const SLOW: u32 = 10;

/// The parts that the name `quick` stands for.
const QUICK_PARTS: [&str; 4] = ["one-at-a-time", "waves", "budgets", "flat-cost"];

/// The parts that run if none is named.
const DEFAULT_PARTS: [&str; 13] = [
    "one-at-a-time",
    "reboots",
    "waves",
    "budgets",
    "steering",
    "planning",
    "flat-cost",
    "5000-nodes",
    "150000-pods",
    "100-nodes",
    "100-slow-nodes",
    "1000-nodes",
    "1000-slow-nodes",
];

/// A part of the benchmark that can run alone.
#[derive(Clone, Copy)]
enum Part {
    OneAtATime,
    Reboots,
    Batches,
    TightPdbs,
    Steering,
    Planning,
    FlatCost,
    Scale,
    BusyScale,
    TenthAtATime { nodes: usize, slowdown: u32 },
}

impl Part {
    fn named(name: &str) -> Option<Self> {
        match name {
            "one-at-a-time" => Some(Self::OneAtATime),
            "reboots" => Some(Self::Reboots),
            "waves" => Some(Self::Batches),
            "budgets" => Some(Self::TightPdbs),
            "steering" => Some(Self::Steering),
            "planning" => Some(Self::Planning),
            "flat-cost" => Some(Self::FlatCost),
            "5000-nodes" => Some(Self::Scale),
            "150000-pods" => Some(Self::BusyScale),
            "100-nodes" => Some(Self::TenthAtATime { nodes: 100, slowdown: 1 }),
            "1000-nodes" => Some(Self::TenthAtATime { nodes: 1000, slowdown: 1 }),
            _ => {
                let nodes: usize = name.strip_suffix("-slow-nodes")?.parse().ok()?;
                let is_valid = nodes > 0 && nodes.is_multiple_of(10);
                is_valid.then_some(Self::TenthAtATime { nodes, slowdown: SLOW })
            }
        }
    }

    fn measure(self) -> Result<Vec<Row>> {
        match self {
            Self::OneAtATime => one_at_a_time(),
            Self::Reboots => reboots(),
            Self::Batches => batches(),
            Self::TightPdbs => tight_pdbs(),
            Self::Steering => steering(),
            Self::Planning => planning::measure(),
            Self::FlatCost => block_on(flat_cost::measure()),
            Self::Scale => block_on(scale::measure_quiet()),
            Self::BusyScale => block_on(scale::measure_busy()),
            Self::TenthAtATime { nodes, slowdown } => tenth_at_a_time(nodes, slowdown),
        }
    }
}

/// Runs the parts that `only` names, or all if it is empty. Each figure is the median of `runs` runs.
pub fn run(only: &[String], runs: NonZeroUsize) -> Result<()> {
    let mut names = Vec::new();
    for name in only {
        if name == "quick" { names.extend(QUICK_PARTS) } else { names.push(name) }
    }
    if names.is_empty() {
        names.extend(DEFAULT_PARTS);
    }
    let mut parts = Vec::new();
    for name in names {
        let part = Part::named(name).with_context(|| {
            format!("{name} is no part: there are quick, {}, and N-slow-nodes for N in tens", DEFAULT_PARTS.join(", "))
        })?;
        parts.push(part);
    }

    row::print_heading(&format!("On etcd {}", etcd_version()?));
    for part in parts {
        let measured = (0..runs.get()).map(|_| part.measure()).collect::<Result<_>>()?;
        for row in row::medians(measured) {
            row.print();
        }
    }
    Ok(())
}

fn block_on(part: impl Future<Output = Result<Vec<Row>>>) -> Result<Vec<Row>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(part)
}

fn one_at_a_time() -> Result<Vec<Row>> {
    let run = Setup::new(6, 1).measure()?;
    Ok(vec![
        run.time_row("6 nodes, limit 1").brupop_1_4(14.8).target(1.1),
        Row::new("  out of service, a node", run.mean_outage().as_secs_f64(), " s").brupop_1_4(15.2).target(8.0),
    ])
}

/// Compares what the operator adds to a node's time out of service, in an update and in a requested reboot.
fn reboots() -> Result<Vec<Row>> {
    let setup = Setup::new(6, 1);
    let pace = setup.pace;
    let updates = setup.measure()?.mean_outage();
    let reboots = Setup::new(6, 1).measure_reboots()?.mean_outage();
    let hosts_and_pods = pace.pod_stop + pace.reboot + pace.pod_start;
    let added_to_update = updates.saturating_sub(hosts_and_pods + pace.activate);
    let added_to_reboot = reboots.saturating_sub(hosts_and_pods);
    Ok(vec![
        Row::new("6 nodes, limit 1: out of service for an update", updates.as_secs_f64(), " s"),
        Row::new("  beyond what its host and pods take", added_to_update.as_secs_f64(), " s"),
        Row::new("6 nodes, limit 1: out of service for a requested reboot", reboots.as_secs_f64(), " s"),
        Row::new("  beyond what its host and pods take", added_to_reboot.as_secs_f64(), " s"),
    ])
}

fn batches() -> Result<Vec<Row>> {
    let nodes = 30;
    let run = Setup::new(nodes, 5).measure()?;
    let mut rows = vec![
        run.time_row("30 nodes, limit 5").brupop_1_4(15.2).target(1.3),
        Row::new("  API requests, a node", run.requests_per_node(), "").brupop_1_4(44.0).target(40.0),
    ];
    for (request, count) in &run.requests {
        rows.push(Row::new(&format!("    {request}"), *count as f64 / nodes as f64, ""));
    }
    rows.push(run.peak_memory_row("agent")?.brupop_1_4(11.5).target(6.0));
    rows.push(Row::new("  evictions, a pod", run.evictions_per_pod, ""));
    Ok(rows)
}

fn tight_pdbs() -> Result<Vec<Row>> {
    let run = Setup { apps: Apps::Services, ..Setup::new(12, 4) }.measure()?;
    Ok(vec![run.time_row("12 nodes, limit 4, six tight PDBs").brupop_1_4(13.4).target(1.4)])
}

fn steering() -> Result<Vec<Row>> {
    let run = Setup { steer_pods: true, ..Setup::new(30, 5) }.measure()?;
    Ok(vec![
        run.time_row("30 nodes, limit 5, steerPods"),
        Row::new("  evictions, a pod (1 + limit / nodes is 1.17)", run.evictions_per_pod, ""),
    ])
}

fn tenth_at_a_time(nodes: usize, slowdown: u32) -> Result<Vec<Row>> {
    let etcd = etcd_version()?;
    ensure!(
        nodes < 1000 || ETCD_WITH_CACHED_LISTS <= etcd,
        "with etcd {etcd}, kube-apiserver reads every pod to list those of one node, and cannot carry {nodes} nodes: \
         set BRUPOP_ETCD to an etcd of {ETCD_WITH_CACHED_LISTS} or later"
    );
    let run = Setup { pace: Pace::WATCHABLE.times(slowdown), ..Setup::new(nodes, nodes / 10) }.measure()?;

    let hosts = if slowdown == 1 { "" } else { ", slow hosts" };
    let millis_per_node = |cpu: Duration| cpu.as_secs_f64() * 1e3 / nodes as f64;
    let total_cpu: Duration = run.usage.values().map(|usage| usage.cpu).sum();
    let mut rows = vec![
        run.time_row(&format!("{nodes} nodes, limit 10%{hosts}")),
        Row::new("  a batch, beyond what its hosts and pods take", run.overhead_per_batch.as_secs_f64(), " s"),
        Row::new("  API requests, a node", run.requests_per_node(), ""),
        Row::new("  CPU of all processes, a node", millis_per_node(total_cpu), " ms"),
    ];
    for (program, usage) in &run.usage {
        rows.push(Row::new(&format!("    {program}"), millis_per_node(usage.cpu), " ms"));
    }
    for program in ["controller", "apiserver", "agent"] {
        rows.push(run.peak_memory_row(program)?);
    }
    rows.push(Row::new("  the machine's cores were busy", run.busy_share * 100.0, "%"));
    Ok(rows)
}

fn etcd_version() -> Result<Version> {
    let etcd = tool("etcd")?;
    let output = Command::new(&etcd).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", etcd.display()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let version = printed.split_whitespace().find_map(|word| word.parse::<Version>().ok());
    version.with_context(|| format!("{} does not say its version", etcd.display()))
}
