//! The command `plan`. A copy of the cluster and any proposed policies go in, the controller's own planner plays the
//! rollout forward on them, and its batches, the nodes that it leaves out and the expected finish come out.

mod report;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use kube::ResourceExt;
use models::{
    clock::Clock,
    schedule::Tz,
    time::{Span, Time},
    version::{self, Version},
};
use planner::{
    ClusterState,
    forecast::{assume_offered, assume_resumed, forecast, next_windows},
};
use service::policy::ReadPolicy;

use self::report::{PolicyWindows, Report};
use crate::{
    cluster::Cluster,
    fleet::Fleet,
    output::{Format, Output},
    workloads,
};

/// How long one node's update is taken to last until an update has been measured.
const GUESSED_UPDATE_TIME: Span = Span::minutes(5);
/// How long the forecast may compute. The nodes that it has not reached by then are only counted.
const FORECAST_TIME_LIMIT: Duration = Duration::from_secs(5);
const WINDOWS_SHOWN: usize = 3;

// The doc comments of the fields are their text in `--help`.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// Policies to try out, as if they were applied; - is standard input
    #[arg(short, long)]
    pub filename: Option<PathBuf>,
    /// Plan as if every host were offered this version from now on
    #[arg(long, value_name = "VERSION", value_parser = version::parse)]
    assume_version: Option<Version>,
    /// Plan as if no policy and not the fleet were paused. Holds stay
    #[arg(long)]
    ignore_pause: bool,
}

pub(crate) async fn run(
    cluster: &Cluster,
    proposed: Vec<ReadPolicy>,
    options: &Options,
    format: Option<Format>,
) -> Result<Output> {
    let mut fleet = Fleet::read(cluster).await?;
    for policy in proposed {
        apply_locally(&mut fleet, policy);
    }
    let measured = fleet.median_update_time();
    let per_node = measured.unwrap_or(GUESSED_UPDATE_TIME);
    let now = service::now();

    let mut state = fleet.with_nodes(cluster).await?;
    // The fleet is freed before the pods are read, because both are large in a large cluster.
    drop(fleet);
    workloads::read(cluster, &mut state).await?;
    if let Some(version) = &options.assume_version {
        assume_offered(&mut state, version);
    }
    if options.ignore_pause {
        assume_resumed(&mut state);
    }
    let windows = windows_by_policy(&state, now);
    let clock = common_clock(&state, now);
    let forecast = forecast(state, now, per_node, FORECAST_TIME_LIMIT);

    let report = Report { forecast, windows, per_node, is_measured: measured.is_some(), clock };
    Ok(report::show(report, format, now))
}

/// A batch may have nodes of several policies, so its time is in their zone only if all policies have the same.
fn common_clock(state: &ClusterState, now: Time) -> Clock {
    let users_policies = state.policies.values().filter(|policy| !policy.generated);
    let mut zones: Vec<Tz> = users_policies.flat_map(|policy| &policy.rules).map(|rules| rules.schedule.zone).collect();
    zones.dedup();
    let zone = if let [only] = zones[..] { only } else { Tz::UTC };
    Clock::new(zone, now)
}

fn windows_by_policy(state: &ClusterState, now: Time) -> Vec<PolicyWindows> {
    let mut all = Vec::new();
    for policy in state.policies.values() {
        let windows = next_windows(state, policy, now, WINDOWS_SHOWN);
        if !windows.is_empty() {
            all.push(PolicyWindows { policy: policy.name.clone(), clock: policy.clock(now), windows });
        }
    }
    all
}

/// Changes the fleet as `kubectl apply` would. That keeps the annotations that a file does not set, such as the one
/// that `kubectl brs pause` writes.
fn apply_locally(fleet: &mut Fleet, mut proposed: ReadPolicy) {
    let policy = &mut proposed.policy;
    let name = policy.name_any();
    if let Some(stored) = fleet.policies.get(&name) {
        for (key, value) in stored.policy.annotations() {
            if !policy.annotations().contains_key(key) {
                policy.annotations_mut().insert(key.clone(), value.clone());
            }
        }
    }
    fleet.policies.insert(name, proposed);
}
