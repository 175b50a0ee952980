//! Times the planner alone, through the first batches of a rollout at 10%. A cluster of 5,000 nodes with 50,000 pods
//! under 2,250 PDBs goes in, and the times of its passes come out.

use std::time::Instant;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use k8s_openapi::api::{core::v1::Node, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use models::{policy::UpdatePolicy, shadow::BottlerocketShadow};
use planner::{ClusterState, forecast};
use serde_json::{from_value, json};

use super::{
    fleet::{self, Fleet},
    row::Row,
};
use crate::{NAMESPACE, NEW};

const NODES: usize = 5000;
const FLEET: Fleet = Fleet { nodes: NODES, pods: 10 * NODES };
const BATCHES: usize = 3;
const IDLE_POLICIES: usize = 200;
/// A planner that needs this many passes for all the batches is taken to loop.
const MAX_PASSES: usize = 50 * BATCHES;

/// The times of all passes, in milliseconds.
#[derive(Default)]
struct Times {
    full: Vec<f64>,
    for_slots: Vec<f64>,
}

pub(super) fn measure() -> Result<Vec<Row>> {
    let mut state = initial_state()?;
    let now = service::now();
    let mut times = Times::default();
    let mut largest_batch = 0;
    for _ in 0..BATCHES {
        run_until_stable(&mut state, now, &mut times)?;
        let admitted: Vec<String> = state.ledger.ledger.slots.keys().cloned().collect();
        largest_batch = largest_batch.max(admitted.len());
        reboot(&mut state, &admitted, now)?;
    }
    ensure!(largest_batch == NODES / 10, "the largest batch had {largest_batch} nodes");

    let with_one_policy = time_pass(|| planner::plan(&state, now));
    for pool in 0..IDLE_POLICIES {
        let name = format!("pool-{pool}");
        let spec = from_value(json!({"priority": 1, "nodeSelector": {"matchLabels": {"pool": name}}}))?;
        state.policies.insert(name.clone(), UpdatePolicy::new(&name, spec).into());
    }
    let with_idle_policies = time_pass(|| planner::plan(&state, now));

    times.full.sort_by(f64::total_cmp);
    times.for_slots.sort_by(f64::total_cmp);
    let passes = times.full.len();
    Ok(vec![
        Row::new("Planning, 5,000 nodes, 50,000 pods: the slowest pass", times.full[passes - 1], " ms").target(50.0),
        Row::new("  the median", times.full[passes / 2], " ms"),
        Row::new("  the median pass for the slots alone", times.for_slots[passes / 2], " ms"),
        Row::new("  a full pass with 200 idle policies, over one without", with_idle_policies / with_one_policy, "x"),
    ])
}

/// Plans and applies the writes until there are none.
fn run_until_stable(state: &mut ClusterState, now: DateTime<Utc>, times: &mut Times) -> Result<()> {
    loop {
        times.full.push(time_pass(|| planner::plan(state, now)));
        times.for_slots.push(time_pass(|| planner::plan_slots(state, now)));
        let writes = planner::plan(state, now).writes;
        let Some(first) = writes.first() else { return Ok(()) };
        ensure!(times.full.len() < MAX_PASSES, "the plan never settles: {first:?}");
        for write in writes {
            forecast::apply_write(state, write);
        }
    }
}

/// The milliseconds of one pass. It is the median of three runs, so that the slowest pass is not merely the one that was
/// interrupted.
fn time_pass<T>(pass: impl Fn() -> T) -> f64 {
    let mut runs = Vec::new();
    for _ in 0..3 {
        let started = Instant::now();
        let _plan = std::hint::black_box(pass());
        runs.push(started.elapsed());
    }
    runs.sort();
    runs[1].as_secs_f64() * 1e3
}

/// Brings the admitted nodes back on the new version, each with its DaemonSet pod restarted.
fn reboot(state: &mut ClusterState, admitted: &[String], now: DateTime<Utc>) -> Result<()> {
    for number in 0..NODES {
        let name = fleet::node_name(number);
        if !admitted.contains(&name) {
            continue;
        }
        forecast::finish_reboot(state, &name, now);
        let mut daemon_set_pod = FLEET.pod(number);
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
        state.nodes.insert(node.name_any(), Box::new((&node).into()));
    }
    for number in 0..FLEET.pods {
        state.pods.apply(&from_value(FLEET.pod(number))?, NAMESPACE);
    }
    for first_pod in (NODES..FLEET.pods).step_by(fleet::REPLICAS) {
        let pdb: PodDisruptionBudget = from_value(FLEET.pdb(first_pod))?;
        let key = (pdb.namespace().unwrap_or_default(), pdb.name_any());
        state.pdbs.insert(key, (&pdb).into());
    }
    let policy = UpdatePolicy::new("all", from_value(json!({"rollout": {"maxUnavailable": "10%"}}))?);
    state.policies.insert("all".into(), policy.into());
    Ok(state)
}
