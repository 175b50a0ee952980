//! The check of NodeOperations. The fleet goes in, and a finding comes out for the requests that wait for a person.

use planner::{cluster::StoredLedger, describe_stop};

use super::finding::Finding;
use crate::fleet::Fleet;

/// The reasons that a request keeps until somebody acts, each with the words for it.
const STUCK: [(&str, &str); 4] = [
    ("NodeNotFound", "NodeOperations name no node"),
    ("NotManaged", "NodeOperations name nodes that the operator does not manage"),
    ("NoAgent", "no agent answers the NodeOperations of nodes"),
    ("Blocked", "nodes cannot be drained for their NodeOperations"),
];

pub(super) fn check(fleet: &Fleet, ledger: &StoredLedger) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (reason, problem) in STUCK {
        let stuck =
            fleet.active_operations().filter(|(_, operation)| operation.status.reason.as_deref() == Some(reason));
        let (nodes, operations): (Vec<String>, Vec<_>) =
            stuck.map(|(node, operation)| (node.clone(), operation)).unzip();
        if let Some((first, operation)) = nodes.first().zip(operations.first()) {
            let mut fix = format!("`kubectl get nodeoperation {first}` says why.");
            // The controller makes an automatic request again, for as long as it manages the node.
            if !operation.is_automatic || reason == "NotManaged" {
                fix += &format!(" To call it off, run `kubectl delete nodeoperation {first}`.");
            }
            findings.push(Finding::for_nodes(&nodes, problem, &fix));
        }
    }
    for policy in fleet.policies.keys() {
        let has_request =
            fleet.active_operations().any(|(_, operation)| operation.status.policy.as_ref() == Some(policy));
        if let Some(stop) = ledger.extensions.reboot_stop(policy).filter(|_| has_request) {
            let fix = format!("Once the cause is fixed, run `kubectl brs retry --policy {policy}`.");
            findings.push(Finding::new(describe_stop(policy, stop), fix));
        }
    }
    for (node, _) in fleet.operations.iter().filter(|(_, operation)| operation.is_err()) {
        findings.push(Finding::new(format!("the NodeOperation {node} cannot be read"), "Repair or delete it."));
    }
    findings
}
