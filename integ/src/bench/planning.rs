//! The planner alone, on 5,000 nodes with 50,000 pods, through the first waves of a rollout at 10%.

use std::time::Instant;

use anyhow::{Result, ensure};
use models::{policy::UpdatePolicy, shadow::BottlerocketShadow};
use planner::{World, forecast};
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
            let started = Instant::now();
            let writes = planner::plan(&world, now).writes;
            passes.push(started.elapsed().as_secs_f64() * 1e3);
            if writes.is_empty() {
                break;
            }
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

fn world() -> Result<World> {
    let mut world = World::default();
    for node in (0..NODES).map(fleet::node) {
        let shadow: BottlerocketShadow = from_value(fleet::shadow(&node, NEW))?;
        world.shadows.insert(shadow.metadata.name.clone().unwrap_or_default(), Ok(shadow.into()));
        let node: k8s_openapi::api::core::v1::Node = from_value(node)?;
        world.nodes.insert(node.metadata.name.clone().unwrap_or_default(), (&node).into());
    }
    for pod in (0..10 * NODES).map(fleet::pod) {
        world.pods.apply(&from_value(pod)?, NAMESPACE);
    }
    let policy = UpdatePolicy::new("all", from_value(json!({"rollout": {"maxUnavailable": "10%"}}))?);
    world.policies.insert("all".into(), policy.into());
    Ok(world)
}
