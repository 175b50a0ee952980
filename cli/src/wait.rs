//! The command `wait`. A version goes in, and the output comes once the nodes run it, it is halted or time runs out.

use anyhow::{Result, ensure};
use models::{
    policy::ClusterSpec,
    shadow::{BottlerocketShadowStatus, Reason},
    time::Span,
    version::Version,
};
use planner::cluster::StoredLedger;
use serde_json::json;

use crate::{
    cluster::Cluster,
    fleet::{Fleet, ManagedNode},
    fleet_watch::FleetWatch,
    output::{Output, Style, exit_code},
};

/// How far the rollout of a version has come.
struct Progress {
    done: usize,
    total: usize,
    state: State,
}

enum State {
    Progressing,
    Done,
    Halted { cause: String },
}

pub(crate) async fn run(cluster: &Cluster, version: &Version, policy: Option<&str>, timeout: Span) -> Result<Output> {
    let ended = tokio::time::timeout(timeout.duration(), until_done_or_halted(cluster, version, policy)).await;
    let progress = match ended {
        Ok(progress) => progress?,
        Err(_elapsed) => {
            // The fleet is read afresh, in case it was the watch that had stalled and not the rollout.
            let fleet = Fleet::read(cluster).await?;
            measure(&fleet, version, policy)?
        }
    };
    Ok(report(progress, version))
}

async fn until_done_or_halted(cluster: &Cluster, version: &Version, policy: Option<&str>) -> Result<Progress> {
    let mut watch = FleetWatch::start(cluster).await?;
    loop {
        let progress = measure(watch.fleet(), version, policy)?;
        match progress.state {
            State::Progressing => watch.refresh().await,
            State::Done | State::Halted { .. } => return Ok(progress),
        }
    }
}

fn measure(fleet: &Fleet, version: &Version, policy: Option<&str>) -> Result<Progress> {
    if let Some(name) = policy {
        ensure!(fleet.policies.contains_key(name), "there is no policy {name}");
    }
    let bottlerocket_nodes = fleet.nodes().filter(|node| !node.is_linux());
    let selected: Vec<_> =
        bottlerocket_nodes.filter(|node| policy.is_none() || node.status.policy.as_deref() == policy).collect();
    let done = selected.iter().filter(|node| is_done(node.status, version)).count();
    // A node whose shadow is unreadable or has no status could belong to any policy, so it counts as not done.
    let unknown = fleet.shadows.len() - fleet.nodes().count();
    let total = selected.len() + unknown;

    let stored = fleet.ledger()?;
    let state = match stored.ledger.releases.get(version).filter(|release| release.halt.is_some()) {
        Some(release) => State::Halted { cause: planner::halt_cause(release) },
        None if done == total && done > 0 => State::Done,
        None => match halting_cluster(fleet, &stored, &selected, version) {
            Some(name) => State::Halted { cause: format!("in cluster {name}") },
            None => State::Progressing,
        },
    };
    Ok(Progress { done, total, state })
}

/// Another cluster whose halt of the version holds one of these nodes back.
fn halting_cluster(fleet: &Fleet, stored: &StoredLedger, nodes: &[ManagedNode], version: &Version) -> Option<String> {
    let is_halted = |cluster: &&ClusterSpec| {
        stored.extensions.clusters.get(&cluster.key()).is_some_and(|remote| remote.halted.contains(version))
    };
    for policy in fleet.checked_policies() {
        let is_waiting =
            |node: &ManagedNode| node.status.policy.as_ref() == Some(&policy.name) && !is_done(node.status, version);
        let is_expedited = policy.expedite(service::now()).is_some_and(|expedite| expedite.version == *version);
        if let Some(cluster) = policy.extensions.after_clusters.iter().find(is_halted)
            && !is_expedited
            && nodes.iter().any(is_waiting)
        {
            return Some(cluster.name.clone());
        }
    }
    None
}

/// A node that runs the version is not done until it has also proved healthy on it.
fn is_done(status: &BottlerocketShadowStatus, version: &Version) -> bool {
    let is_unproven = matches!(status.reason, Some(Reason::Updating | Reason::Unhealthy));
    status.current_version == version.to_string() && !is_unproven
}

/// The output at the end of the wait. A rollout that is still progressing then has timed out.
fn report(progress: Progress, version: &Version) -> Output {
    let Progress { done, total, state } = progress;
    let count = format!("{done} of {total} nodes run {version}");
    let message = match &state {
        State::Done => count,
        State::Progressing => format!("timed out: {count}"),
        State::Halted { cause } => format!("{count}; it is halted {cause}"),
    };
    let (result, code) = match state {
        State::Done => ("Done", exit_code::SUCCESS),
        State::Progressing => ("TimedOut", exit_code::TIMED_OUT),
        State::Halted { .. } => ("Halted", exit_code::HALTED),
    };
    let mut output = Output::new(json!({
        "result": result,
        "version": version,
        "nodes": total,
        "done": done,
        "message": message,
    }));
    let style = if code == exit_code::SUCCESS { Style::Plain } else { Style::Alarm };
    output.line(style, message);
    output.exit_code = code;
    output
}
