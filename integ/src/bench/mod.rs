//! `make bench`: how fast and how small the programs are. A missed target is no failure, but a broken promise is.

mod fleet;
mod planning;
mod rollout;
mod scale;

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use semver::Version;

use self::rollout::{Apps, Setup};
use crate::{Pace, tool};

/// From this etcd on, kube-apiserver answers a consistent list from its cache.
const CACHED_LISTS: Version = Version::new(3, 5, 13);

type Part = (&'static str, fn() -> Result<()>);

/// What runs if no part is named.
const PARTS: [Part; 10] = [
    ("one-at-a-time", one_at_a_time),
    ("waves", waves),
    ("budgets", budgets),
    ("steering", steering),
    ("planning", planning::measure),
    ("5000-nodes", scale::measure),
    ("100-nodes", || tenth_at_a_time(100, 1)),
    ("100-slow-nodes", || tenth_at_a_time(100, SLOW)),
    ("1000-nodes", || tenth_at_a_time(1000, 1)),
    ("1000-slow-nodes", || tenth_at_a_time(1000, SLOW)),
];
/// How many times as long slow hosts and pods take.
const SLOW: u32 = 10;

/// Runs the parts that are named, or all.
pub fn run(only: &[String]) -> Result<()> {
    let all = PARTS.map(|(name, _)| name);
    let names = if only.is_empty() { all.into() } else { Vec::from_iter(only.iter().map(String::as_str)) };
    let unknown = |name| format!("{name} is no part: there are {}, and N-slow-nodes for N in tens", all.join(", "));
    let parts = names.into_iter().map(|name| part(name).with_context(|| unknown(name))).collect::<Result<Vec<_>>>()?;
    println!("{:<62}{:>10}{:>10}{:>10}", format!("On etcd {}", etcd_version()?), "Brupop 1.4", "Target", "Measured");
    parts.iter().try_for_each(|part| part())
}

fn part(name: &str) -> Option<Box<dyn Fn() -> Result<()>>> {
    if let Some((_, part)) = PARTS.into_iter().find(|(listed, _)| *listed == name) {
        return Some(Box::new(part));
    }
    let nodes = name.strip_suffix("-slow-nodes")?.parse().ok().filter(|n: &usize| *n > 0 && n.is_multiple_of(10))?;
    Some(Box::new(move || tenth_at_a_time(nodes, SLOW)))
}

fn one_at_a_time() -> Result<()> {
    let run = Setup::new(6, 1).measure()?;
    run.time("6 nodes, limit 1").brupop(14.8).target(1.25).print();
    let outage = run.outages.iter().sum::<Duration>().as_secs_f64() / run.outages.len() as f64;
    Row::new("  out of service, a node", outage, " s").brupop(15.2).target(8.0).print();
    Ok(())
}

fn waves() -> Result<()> {
    let run = Setup::new(30, 5).measure()?;
    run.time("30 nodes, limit 5").brupop(15.2).target(1.5).print();
    Row::new("  API requests, a node", run.requests_a_node(), "").brupop(44.0).target(60.0).print();
    for (request, count) in &run.requests {
        Row::new(&format!("    {request}"), *count as f64 / 30.0, "").print();
    }
    run.peak("agent")?.brupop(11.5).target(10.0).print();
    Row::new("  evictions, a pod", run.evictions_a_pod, "").print();
    Ok(())
}

fn budgets() -> Result<()> {
    let run = Setup { apps: Apps::Services, ..Setup::new(12, 4) }.measure()?;
    run.time("12 nodes, limit 4, six tight budgets").brupop(13.4).target(2.0).print();
    Ok(())
}

fn steering() -> Result<()> {
    let run = Setup { steer_pods: true, ..Setup::new(30, 5) }.measure()?;
    run.time("30 nodes, limit 5, steerPods").print();
    Row::new("  evictions, a pod (1 + limit / nodes is 1.17)", run.evictions_a_pod, "").print();
    Ok(())
}

fn tenth_at_a_time(nodes: usize, slowdown: u32) -> Result<()> {
    let etcd = etcd_version()?;
    ensure!(
        nodes < 1000 || CACHED_LISTS <= etcd,
        "with etcd {etcd}, kube-apiserver reads every pod to list those of one node, and cannot carry {nodes} nodes: \
         set BRUPOP_ETCD to an etcd of {CACHED_LISTS} or later"
    );
    let run = Setup { pace: Pace::WATCHABLE.times(slowdown), ..Setup::new(nodes, nodes / 10) }.measure()?;
    let hosts = if slowdown == 1 { "" } else { ", slow hosts" };
    run.time(&format!("{nodes} nodes, limit 10%{hosts}")).print();
    Row::new("  a wave, beyond what its hosts and pods take", run.added_a_wave.as_secs_f64(), " s").print();
    Row::new("  API requests, a node", run.requests_a_node(), "").print();
    let a_node = |cpu: Duration| cpu.as_secs_f64() * 1e3 / nodes as f64;
    Row::new("  CPU of all processes, a node", a_node(run.usage.values().map(|usage| usage.cpu).sum()), " ms").print();
    for (program, usage) in &run.usage {
        Row::new(&format!("    {program}"), a_node(usage.cpu), " ms").print();
    }
    for program in ["controller", "apiserver", "agent"] {
        run.peak(program)?.print();
    }
    Row::new("  the machine's cores were busy", run.busy * 100.0, "%").print();
    Ok(())
}

fn etcd_version() -> Result<Version> {
    let etcd = tool("etcd")?;
    let printed =
        Command::new(&etcd).arg("--version").output().with_context(|| format!("cannot run {}", etcd.display()))?;
    let version = String::from_utf8_lossy(&printed.stdout).split_whitespace().find_map(|word| word.parse().ok());
    version.with_context(|| format!("{} does not say its version", etcd.display()))
}

/// A line of the table. Less is better in all of them.
struct Row {
    what: String,
    measured: f64,
    unit: &'static str,
    brupop: Option<f64>,
    target: Option<f64>,
}

impl Row {
    fn new(what: &str, measured: f64, unit: &'static str) -> Self {
        Self { what: what.into(), measured, unit, brupop: None, target: None }
    }

    /// What Brupop 1.4 was measured at, once, on the same work.
    fn brupop(self, figure: f64) -> Self {
        Self { brupop: Some(figure), ..self }
    }

    fn target(self, figure: f64) -> Self {
        Self { target: Some(figure), ..self }
    }

    fn print(self) {
        let Self { what, measured, unit, .. } = &self;
        let [brupop, target] =
            [self.brupop, self.target].map(|figure| figure.map(|f| format!("{f}{unit}")).unwrap_or_default());
        let missed = if self.target.is_some_and(|target| *measured > target) { "  missed" } else { "" };
        let decimals = if *measured < 10.0 { 2 } else { 1 };
        println!("{what:<62}{brupop:>10}{target:>10}{:>10}{missed}", format!("{measured:.decimals$}{unit}"));
    }
}
