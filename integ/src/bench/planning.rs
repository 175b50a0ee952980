//! The planner alone, on 5,000 nodes with 50,000 pods under 2,250 budgets, through the first waves of a rollout at 10%.

use std::time::Instant;

use anyhow::{Result, ensure};
use k8s_openapi::api::{core::v1::Node, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use models::{policy::UpdatePolicy, shadow::BottlerocketShadow};
use planner::{ClusterState, Plan, forecast};
use serde_json::{from_value, json};

use super::{
    Row,
    fleet::{self, NODES},
};
use crate::{NAMESPACE, NEW};

const WAVES: usize = 3;

pub(super) fn measure() -> Result<()> {
    let (mut world, now, mut passes) = (world()?, service::now(), Vec::new());
    let mut widest = 0;
    for _ in 0..WAVES {
        loop {
            passes.push(time(|| planner::plan(&world, now)));
            let writes = planner::plan(&world, now).writes;
            let Some(first) = writes.first() else { break };
            ensure!(passes.len() < 50 * WAVES, "the plan never settles: {first:?}");
            writes.into_iter().for_each(|write| forecast::apply(&mut world, write));
        }
        let admitted = Vec::from_iter(world.ledger.ledger.slots.keys().cloned());
        widest = widest.max(admitted.len());
        for number in (0..NODES).filter(|number| admitted.contains(&fleet::node_name(*number))) {
            forecast::arrive(&mut world, &fleet::node_name(number), now);
            let mut daemon = fleet::pod(number);
            daemon["status"]["containerStatuses"][0]["containerID"] = json!("restarted");
            world.pods.apply(&from_value(daemon)?, NAMESPACE);
        }
    }
    ensure!(widest == NODES / 10, "the widest wave had {widest} nodes");

    passes.sort_by(f64::total_cmp);
    let what = format!("Planning, 5,000 nodes, 50,000 pods: the slowest of {} passes", passes.len());
    Row::new(&what, passes[passes.len() - 1], " ms").target(50.0).print();
    Row::new("  the median", passes[passes.len() / 2], " ms").print();
    Ok(())
}

/// In milliseconds. It is the median of three runs, so that the slowest pass is not merely the one that was interrupted.
fn time(pass: impl Fn() -> Plan) -> f64 {
    let mut runs = [(); 3].map(|()| {
        let started = Instant::now();
        let _plan = std::hint::black_box(pass());
        started.elapsed()
    });
    runs.sort();
    runs[1].as_secs_f64() * 1e3
}

fn world() -> Result<ClusterState> {
    let mut world = ClusterState::default();
    for (number, node) in (0..NODES).map(fleet::node).enumerate() {
        let mut shadow: BottlerocketShadow = from_value(fleet::shadow(&node, NEW))?;
        shadow.metadata.uid = Some(format!("{number:08x}"));
        world.store_shadow(shadow.metadata.name.clone().unwrap_or_default(), Ok(shadow.into()));
        let node: Node = from_value(node)?;
        world.nodes.insert(node.metadata.name.clone().unwrap_or_default(), (&node).into());
    }
    for number in 0..10 * NODES {
        world.pods.apply(&from_value(fleet::pod(number))?, NAMESPACE);
    }
    for budget in (NODES..10 * NODES).step_by(fleet::REPLICAS).map(fleet::budget) {
        let budget: PodDisruptionBudget = from_value(budget)?;
        world.pdbs.insert((budget.namespace().unwrap_or_default(), budget.name_any()), (&budget).into());
    }
    let policy = UpdatePolicy::new("all", from_value(json!({"rollout": {"maxUnavailable": "10%"}}))?);
    world.policies.insert("all".into(), policy.into());
    Ok(world)
}
