//! Times the planner alone, through the first batches of a rollout at 10%. A cluster of 5,000 nodes with 50,000 pods
//! under 2,250 PDBs goes in, and the times of its passes come out.

use std::time::Instant;

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use k8s_openapi::api::{core::v1::Node, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use models::{policy::UpdatePolicy, shadow::BottlerocketShadow};
use planner::{ClusterState, Planner, forecast};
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
    /// The incremental plans after a change to one pod, each with its pass for the slots.
    after_pod_change: Vec<(f64, f64)>,
}

pub(super) fn measure() -> Result<Vec<Row>> {
    let mut state = initial_state()?;
    let now = service::now();
    let mut times = Times::default();
    let mut largest_batch = 0;
    for _ in 0..BATCHES {
        run_until_stable(&mut state, now, &mut times)?;
        change_pods(&mut state, now, &mut times)?;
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
    let (mut incremental, mut for_slots): (Vec<f64>, Vec<f64>) = times.after_pod_change.into_iter().unzip();
    incremental.sort_by(f64::total_cmp);
    for_slots.sort_by(f64::total_cmp);
    let passes = times.full.len();
    Ok(vec![
        Row::new("Planning, 5,000 nodes, 50,000 pods: the slowest pass", times.full[passes - 1], " ms").target(50.0),
        Row::new("  the median", times.full[passes / 2], " ms"),
        Row::new(
            "  an incremental pass after a pod has changed, the median",
            incremental[incremental.len() / 2],
            " ms",
        ),
        Row::new("  the same for the slots alone", for_slots[for_slots.len() / 2], " ms"),
        Row::new("  a full pass with 200 idle policies, over one without", with_idle_policies / with_one_policy, "x"),
    ])
}

/// Plans and applies the writes until there are none.
fn run_until_stable(state: &mut ClusterState, now: DateTime<Utc>, times: &mut Times) -> Result<()> {
    loop {
        times.full.push(time_pass(|| planner::plan(state, now)));
        let writes = planner::plan(state, now).writes;
        let Some(first) = writes.first() else { return Ok(()) };
        ensure!(times.full.len() < MAX_PASSES, "the plan never settles: {first:?}");
        for write in writes {
            forecast::apply_write(state, write);
        }
    }
}

/// Restarts some pods one by one, and times the incremental passes after each.
fn change_pods(state: &mut ClusterState, now: DateTime<Utc>, times: &mut Times) -> Result<()> {
    let mut planner = Planner::default();
    planner.plan(state, now);
    for number in (NODES..FLEET.pods).step_by(NODES) {
        let pod = from_value(FLEET.pod(number))?;
        state.pods.remove(&pod);
        state.pods.apply(&pod, NAMESPACE);
        let for_slots = time_once(|| planner.plan_slots(state, now));
        times.after_pod_change.push((time_once(|| planner.plan(state, now)), for_slots));
    }
    Ok(())
}

fn time_once<T>(pass: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    let _plan = std::hint::black_box(pass());
    started.elapsed().as_secs_f64() * 1e3
}

/// The milliseconds of one pass. It is the median of three runs, so that the slowest pass is not merely the one that was
/// interrupted.
fn time_pass<T>(pass: impl Fn() -> T) -> f64 {
    let mut runs = [(); 3].map(|()| time_once(&pass));
    runs.sort_by(f64::total_cmp);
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
