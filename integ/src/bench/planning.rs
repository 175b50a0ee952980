//! Times the planner alone, through the first batches of a rollout at 10%. A cluster of 5,000 nodes with 50,000 pods
//! under 2,250 PDBs goes in, and the times of the slowest and the median pass are printed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use k8s_openapi::api::{core::v1::Node, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use models::{policy::UpdatePolicy, shadow::BottlerocketShadow};
use planner::{ClusterState, forecast};
use serde_json::{from_value, json};

use super::{
    fleet::{self, NODES, PODS},
    row::Row,
};
use crate::{NAMESPACE, NEW};

const BATCHES: usize = 3;
/// A planner that needs this many passes for all the batches is taken to loop.
const MAX_PASSES: usize = 50 * BATCHES;

pub(super) fn measure() -> Result<()> {
    let mut state = initial_state()?;
    let now = service::now();
    let mut pass_millis = Vec::new();
    let mut largest_batch = 0;
    for _ in 0..BATCHES {
        run_until_stable(&mut state, now, &mut pass_millis)?;
        let admitted: Vec<String> = state.ledger.ledger.slots.keys().cloned().collect();
        largest_batch = largest_batch.max(admitted.len());
        reboot(&mut state, &admitted, now)?;
    }
    ensure!(largest_batch == NODES / 10, "the largest batch had {largest_batch} nodes");

    pass_millis.sort_by(f64::total_cmp);
    let passes = pass_millis.len();
    let description = format!("Planning, 5,000 nodes, 50,000 pods: the slowest of {passes} passes");
    Row::new(&description, pass_millis[passes - 1], " ms").target(50.0).print();
    Row::new("  the median", pass_millis[passes / 2], " ms").print();
    Ok(())
}

/// Plans and applies the writes until there are none. The time of each pass is added to `pass_millis`.
fn run_until_stable(state: &mut ClusterState, now: DateTime<Utc>, pass_millis: &mut Vec<f64>) -> Result<()> {
    loop {
        pass_millis.push(time_pass(state, now).as_secs_f64() * 1e3);
        let writes = planner::plan(state, now).writes;
        let Some(first) = writes.first() else { return Ok(()) };
        ensure!(pass_millis.len() < MAX_PASSES, "the plan never settles: {first:?}");
        for write in writes {
            forecast::apply_write(state, write);
        }
    }
}

/// The median of three runs of one pass, so that the slowest pass is not merely the one that was interrupted.
fn time_pass(state: &ClusterState, now: DateTime<Utc>) -> Duration {
    let mut runs = Vec::new();
    for _ in 0..3 {
        let started = Instant::now();
        let _plan = std::hint::black_box(planner::plan(state, now));
        runs.push(started.elapsed());
    }
    runs.sort();
    runs[1]
}

/// Brings the admitted nodes back on the new version, each with its DaemonSet pod restarted.
fn reboot(state: &mut ClusterState, admitted: &[String], now: DateTime<Utc>) -> Result<()> {
    for number in 0..NODES {
        let name = fleet::node_name(number);
        if !admitted.contains(&name) {
            continue;
        }
        forecast::finish_reboot(state, &name, now);
        let mut daemon_set_pod = fleet::pod(number);
        daemon_set_pod["status"]["containerStatuses"][0]["containerID"] = json!("restarted");
        state.pods.apply(&from_value(daemon_set_pod)?, NAMESPACE);
    }
    Ok(())
}

fn initial_state() -> Result<ClusterState> {
    let mut state = ClusterState::default();
    for number in 0..NODES {
        let node = fleet::node(number);
        let mut shadow: BottlerocketShadow = from_value(fleet::shadow(&node, NEW))?;
        shadow.metadata.uid = Some(format!("{number:08x}"));
        let shadow_name = shadow.metadata.name.clone().unwrap_or_default();
        state.store_shadow(shadow_name, Ok(shadow.into()));

        let node: Node = from_value(node)?;
        state.nodes.insert(node.name_any(), (&node).into());
    }
    for number in 0..PODS {
        state.pods.apply(&from_value(fleet::pod(number))?, NAMESPACE);
    }
    for first_pod in (NODES..PODS).step_by(fleet::REPLICAS) {
        let pdb: PodDisruptionBudget = from_value(fleet::pdb(first_pod))?;
        let key = (pdb.namespace().unwrap_or_default(), pdb.name_any());
        state.pdbs.insert(key, (&pdb).into());
    }
    let policy = UpdatePolicy::new("all", from_value(json!({"rollout": {"maxUnavailable": "10%"}}))?);
    state.policies.insert("all".into(), policy.into());
    Ok(state)
}
