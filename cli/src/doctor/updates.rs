//! The check of the updates themselves. The policies, the shadows and the ledger go in, and a finding comes out for
//! everything in them that needs a person.

use anyhow::Result;
use models::{policy::UpdatePolicy, shadow::Reason};
use planner::{halt_cause, is_rolled_back};

use super::finding::Finding;
use crate::{
    cluster::Cluster,
    display::object_reference,
    fleet::{Fleet, ManagedNode},
};

/// The reasons that a node keeps until somebody acts, each with the words for it. Other checks cover `NoAgent`, `Halted`
/// and `InvalidPolicy`.
const STUCK: [(Reason, &str); 3] = [
    (Reason::Unhealthy, "nodes are unhealthy after their update"),
    (Reason::CheckFailed, "hosts cannot check for updates"),
    (Reason::Blocked, "nodes cannot be drained"),
];

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let fleet = Fleet::read(cluster).await?;
    let mut findings = Vec::new();
    for (version, release) in &fleet.ledger()?.ledger.releases {
        if release.halt.is_none() {
            continue;
        }
        // A halt needs nobody once every node has moved past it, or has finished the rollback that caused it.
        let is_concerned = |node: &ManagedNode| {
            let runs_it = node.status.current_version == version.to_string();
            if is_rolled_back(release) { runs_it } else { node.status.runs_or_awaits(version) }
        };
        if let Some(node) = fleet.nodes().find(is_concerned) {
            findings.push(Finding::new(format!("{version} is halted {}", halt_cause(release)), run_why(node.name)));
        }
    }
    for policy in fleet.checked_policies() {
        if let Err(mistake) = &policy.rules {
            let problem = format!("policy {} is invalid: {mistake}", policy.name);
            let objects = vec![object_reference::<UpdatePolicy>(&policy.name)];
            findings.push(Finding { objects, ..Finding::new(problem, "Correct that field.") });
        }
    }
    for (reason, problem) in STUCK {
        let stuck = fleet.nodes().filter(|node| node.status.reason == Some(reason));
        let nodes: Vec<String> = stuck.map(|node| node.name.to_owned()).collect();
        if let Some(first) = nodes.first() {
            findings.push(Finding::for_nodes(&nodes, problem, &run_why(first)));
        }
    }
    for (name, shadow) in &fleet.shadows {
        if shadow.as_whole().is_none() {
            findings.push(Finding::new(format!("the shadow {name} cannot be read"), "Repair or delete it."));
        }
    }
    Ok(findings)
}

fn run_why(node: &str) -> String {
    format!("Run `kubectl brs why {node}`.")
}
