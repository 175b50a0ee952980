//! The check of `spec.availability`. The cluster with its pods goes in. Out come a finding for each policy that lacks a right
//! of the chart's, and notes on the pods that an update will take down.

use anyhow::Result;
use models::policy::Capacity;
use planner::{ClusterState, PodRef, forecast::Downtime};

use super::finding::Finding;
use crate::{cluster::Cluster, display::some_names, fleet::Fleet, workloads};

/// Reads the whole cluster, as `plan` does.
pub(super) async fn read(cluster: &Cluster) -> Result<ClusterState> {
    let mut state = Fleet::read(cluster).await?.with_nodes(cluster).await?;
    workloads::read(cluster, &mut state).await?;
    Ok(state)
}

pub(super) fn check(state: &ClusterState) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, policy) in &state.policies {
        let availability = &policy.extensions.availability;
        if availability.surge.is_some() && !state.fleet.surge_enabled {
            let problem =
                format!("policy {name} has availability.surge, and updates no node while surge.enabled is off");
            findings.push(Finding::new(problem, "Set the chart's surge.enabled to true."));
        }
        if availability.capacity == Capacity::Provision && !state.fleet.hooks_enabled {
            let problem = format!("policy {name} provisions room, and updates no node while hooks.enabled is off");
            findings.push(Finding::new(problem, "Set the chart's hooks.enabled to true."));
        }
    }
    findings
}

pub(super) fn notes(state: &ClusterState) -> Vec<String> {
    let downtime = Downtime::of_each_node(state, service::now());
    let mut notes = Vec::new();
    let without_room: Vec<String> =
        downtime.without_room.iter().chain(&downtime.surges_without_room).map(PodRef::path).collect();
    if !without_room.is_empty() {
        notes.push(format!(
            "these pods fit on no other node, so an update makes them wait, or waits for room: {}",
            some_names(&without_room)
        ));
    }
    let not_surged: Vec<String> = downtime.not_surged.iter().map(|(pod, _)| pod.path()).collect();
    if !not_surged.is_empty() {
        notes.push(format!(
            "these pods get no replacement before they are evicted, as `kubectl brs plan` explains: {}",
            some_names(&not_surged)
        ));
    }
    notes
}
