//! `make bench`: measures how fast and how small the programs are. The names of parts go in, and a table is printed.
//! A missed target is no failure, but a broken promise is.

mod fleet;
mod planning;
mod rollout;
mod row;
mod scale;

use std::{process::Command, time::Duration};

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

/// The parts that run if none is named.
const DEFAULT_PARTS: [&str; 11] = [
    "one-at-a-time",
    "reboots",
    "waves",
    "budgets",
    "steering",
    "planning",
    "5000-nodes",
    "100-nodes",
    "100-slow-nodes",
    "1000-nodes",
    "1000-slow-nodes",
];

/// A part of the benchmark that can run alone.
enum Part {
    OneAtATime,
    Reboots,
    Batches,
    TightPdbs,
    Steering,
    Planning,
    Scale,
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
            "5000-nodes" => Some(Self::Scale),
            "100-nodes" => Some(Self::TenthAtATime { nodes: 100, slowdown: 1 }),
            "1000-nodes" => Some(Self::TenthAtATime { nodes: 1000, slowdown: 1 }),
            _ => {
                let nodes: usize = name.strip_suffix("-slow-nodes")?.parse().ok()?;
                let is_valid = nodes > 0 && nodes.is_multiple_of(10);
                is_valid.then_some(Self::TenthAtATime { nodes, slowdown: SLOW })
            }
        }
    }

    fn measure(self) -> Result<()> {
        match self {
            Self::OneAtATime => one_at_a_time(),
            Self::Reboots => reboots(),
            Self::Batches => batches(),
            Self::TightPdbs => tight_pdbs(),
            Self::Steering => steering(),
            Self::Planning => planning::measure(),
            Self::Scale => scale::measure(),
            Self::TenthAtATime { nodes, slowdown } => tenth_at_a_time(nodes, slowdown),
        }
    }
}

/// Runs the parts that `only` names, or all if it is empty.
pub fn run(only: &[String]) -> Result<()> {
    let names = if only.is_empty() { DEFAULT_PARTS.to_vec() } else { only.iter().map(String::as_str).collect() };
    let mut parts = Vec::new();
    for name in names {
        let part = Part::named(name).with_context(|| {
            format!("{name} is no part: there are {}, and N-slow-nodes for N in tens", DEFAULT_PARTS.join(", "))
        })?;
        parts.push(part);
    }

    row::print_heading(&format!("On etcd {}", etcd_version()?));
    for part in parts {
        part.measure()?;
    }
    Ok(())
}

fn one_at_a_time() -> Result<()> {
    let run = Setup::new(6, 1).measure()?;
    run.time_row("6 nodes, limit 1").brupop_1_4(14.8).target(1.25).print();
    Row::new("  out of service, a node", run.mean_outage().as_secs_f64(), " s").brupop_1_4(15.2).target(8.0).print();
    Ok(())
}

/// Compares what the operator adds to a node's time out of service, in an update and in a requested reboot.
fn reboots() -> Result<()> {
    let setup = Setup::new(6, 1);
    let pace = setup.pace;
    let updates = setup.measure()?.mean_outage();
    let reboots = Setup::new(6, 1).measure_reboots()?.mean_outage();
    let hosts_and_pods = pace.pod_stop + pace.reboot + pace.pod_start;
    let added_to_update = updates.saturating_sub(hosts_and_pods + pace.activate);
    let added_to_reboot = reboots.saturating_sub(hosts_and_pods);
    Row::new("6 nodes, limit 1: out of service for an update", updates.as_secs_f64(), " s").print();
    Row::new("  beyond what its host and pods take", added_to_update.as_secs_f64(), " s").print();
    Row::new("6 nodes, limit 1: out of service for a requested reboot", reboots.as_secs_f64(), " s").print();
    Row::new("  beyond what its host and pods take", added_to_reboot.as_secs_f64(), " s").print();
    Ok(())
}

fn batches() -> Result<()> {
    let nodes = 30;
    let run = Setup::new(nodes, 5).measure()?;
    run.time_row("30 nodes, limit 5").brupop_1_4(15.2).target(1.5).print();
    Row::new("  API requests, a node", run.requests_per_node(), "").brupop_1_4(44.0).target(60.0).print();
    for (request, count) in &run.requests {
        Row::new(&format!("    {request}"), *count as f64 / nodes as f64, "").print();
    }
    run.peak_memory_row("agent")?.brupop_1_4(11.5).target(10.0).print();
    Row::new("  evictions, a pod", run.evictions_per_pod, "").print();
    Ok(())
}

fn tight_pdbs() -> Result<()> {
    let run = Setup { apps: Apps::Services, ..Setup::new(12, 4) }.measure()?;
    run.time_row("12 nodes, limit 4, six tight PDBs").brupop_1_4(13.4).target(2.0).print();
    Ok(())
}

fn steering() -> Result<()> {
    let run = Setup { steer_pods: true, ..Setup::new(30, 5) }.measure()?;
    run.time_row("30 nodes, limit 5, steerPods").print();
    Row::new("  evictions, a pod (1 + limit / nodes is 1.17)", run.evictions_per_pod, "").print();
    Ok(())
}

fn tenth_at_a_time(nodes: usize, slowdown: u32) -> Result<()> {
    let etcd = etcd_version()?;
    ensure!(
        nodes < 1000 || ETCD_WITH_CACHED_LISTS <= etcd,
        "with etcd {etcd}, kube-apiserver reads every pod to list those of one node, and cannot carry {nodes} nodes: \
         set BRUPOP_ETCD to an etcd of {ETCD_WITH_CACHED_LISTS} or later"
    );
    let run = Setup { pace: Pace::WATCHABLE.times(slowdown), ..Setup::new(nodes, nodes / 10) }.measure()?;

    let hosts = if slowdown == 1 { "" } else { ", slow hosts" };
    run.time_row(&format!("{nodes} nodes, limit 10%{hosts}")).print();
    Row::new("  a batch, beyond what its hosts and pods take", run.overhead_per_batch.as_secs_f64(), " s").print();
    Row::new("  API requests, a node", run.requests_per_node(), "").print();

    let millis_per_node = |cpu: Duration| cpu.as_secs_f64() * 1e3 / nodes as f64;
    let total_cpu: Duration = run.usage.values().map(|usage| usage.cpu).sum();
    Row::new("  CPU of all processes, a node", millis_per_node(total_cpu), " ms").print();
    for (program, usage) in &run.usage {
        Row::new(&format!("    {program}"), millis_per_node(usage.cpu), " ms").print();
    }
    for program in ["controller", "apiserver", "agent"] {
        run.peak_memory_row(program)?.print();
    }
    Row::new("  the machine's cores were busy", run.busy_share * 100.0, "%").print();
    Ok(())
}

fn etcd_version() -> Result<Version> {
    let etcd = tool("etcd")?;
    let output = Command::new(&etcd).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", etcd.display()))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let version = printed.split_whitespace().find_map(|word| word.parse::<Version>().ok());
    version.with_context(|| format!("{} does not say its version", etcd.display()))
}
