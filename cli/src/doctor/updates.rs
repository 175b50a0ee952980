//! The check of the updates themselves. The policies, the shadows and the ledger go in, and a finding comes out for
//! everything in them that needs a person.

use anyhow::Result;
use models::{policy::UpdatePolicy, shadow::Reason};
use planner::{
    cluster::{Policy, StoredLedger},
    halt_cause, is_rolled_back, lateness,
};
use service::{audit, client};

use super::{finding::Finding, operations};
use crate::{
    cluster::Cluster,
    display::object_reference,
    fleet::{Fleet, ManagedNode},
    status::versions_awaiting_approval,
};

/// The reasons that a node keeps until somebody acts, each with the words for it. Other checks cover `NoAgent`, `Halted`
/// and `InvalidPolicy`.
const STUCK: [(Reason, &str); 3] = [
    (Reason::Unhealthy, "nodes have not come back healthy"),
    (Reason::CheckFailed, "hosts cannot check for updates"),
    (Reason::Blocked, "nodes cannot be drained"),
];

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let fleet = Fleet::read(cluster).await?;
    let mut findings = Vec::new();
    let ledger = fleet.ledger()?;
    for (version, release) in &ledger.ledger.releases {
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
        findings.extend(check_promotion(&fleet, &ledger, &policy));
    }
    findings.extend(operations::check(&fleet, &ledger));
    for (reason, problem) in STUCK {
        let stuck = fleet.nodes().filter(|node| node.status.reason == Some(reason));
        let nodes: Vec<String> = stuck.map(|node| node.name.to_owned()).collect();
        if let Some(first) = nodes.first() {
            findings.push(Finding::for_nodes(&nodes, problem, &run_why(first)));
        }
    }
    if fleet.checked_policies().any(|policy| policy.extensions.deadline.is_some()) {
        let state = fleet.with_nodes(cluster).await?;
        let late: Vec<String> = lateness::find(&state, service::now()).iter().map(|late| late.name.into()).collect();
        if !late.is_empty() {
            findings.push(Finding::for_nodes(
                &late,
                "nodes have missed their deadline",
                "Run `kubectl brs report --late`.",
            ));
        }
    }
    if let Some(head) = client::get(&cluster.namespaced(), audit::HEAD).await?
        && let Err(error) = audit::Page::read(&head)
    {
        let problem = format!("the audit trail cannot be written: {}", service::describe(error.as_ref()));
        findings.push(Finding::new(problem, "Restore that ConfigMap, or delete it and lose its records."));
    }
    for (name, shadow) in &fleet.shadows {
        if shadow.as_whole().is_none() {
            findings.push(Finding::new(format!("the shadow {name} cannot be read"), "Repair or delete it."));
        }
    }
    Ok(findings)
}

/// Finds the versions that wait for a policy's approval, and the other clusters that it cannot read.
fn check_promotion(fleet: &Fleet, ledger: &StoredLedger, policy: &Policy) -> Vec<Finding> {
    let name = &policy.name;
    let mut findings = Vec::new();
    let nodes: Vec<_> = fleet.nodes().filter(|node| node.status.policy.as_ref() == Some(name)).collect();
    for version in versions_awaiting_approval(policy, &nodes, ledger) {
        let fix = format!("Run `kubectl brs approve {version} --policy {name}`, or add the version to version.skip.");
        findings.push(Finding::new(format!("{version} waits for approval in policy {name}"), &fix));
    }
    for cluster in &policy.extensions.after_clusters {
        if let Some(error) = ledger.extensions.clusters.get(&cluster.key()).and_then(|remote| remote.error.as_ref()) {
            let problem = format!("policy {name} waits for cluster {}, which cannot be read: {error}", cluster.name);
            findings.push(Finding::new(problem, format!("Check the kubeconfig in Secret {}.", cluster.secret_name)));
        }
    }
    findings
}

fn run_why(node: &str) -> String {
    format!("Run `kubectl brs why {node}`.")
}
