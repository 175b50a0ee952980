//! The check of Linux nodes. The Nodes, their shadows and the pods go in, and findings come out for nodes that are not served,
//! and for a kured that would reboot them too.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{ResourceExt, api::ListParams};
use models::{
    linux::{self, RebootNeed},
    shadow::Reason,
};
use service::client::{list_each, list_some};

use super::finding::Finding;
use crate::{
    cluster::Cluster,
    fleet::{Controller, Fleet, ManagedNode},
    import::is_kured,
};

/// Returns `None` if no node is labelled as a Linux node.
pub(super) async fn check(cluster: &Cluster) -> Result<Option<Vec<Finding>>> {
    let labelled = ListParams::default().labels(&format!("{}={}", linux::DRIVER_LABEL, linux::DRIVER));
    let mut linux_nodes = list_some(cluster.all::<Node>(), labelled, |node| node.metadata.name).await?;
    linux_nodes.sort();
    if linux_nodes.is_empty() {
        return Ok(None);
    }

    let fleet = Fleet::read(cluster).await?;
    if !fleet.settings.linux_enabled && fleet.controller != Controller::Unreadable {
        let fix = "Set the chart's linux.enabled to true, or take their label off.";
        return Ok(Some(vec![Finding::for_nodes(
            &linux_nodes,
            "nodes are labelled as Linux nodes, which are not enabled",
            fix,
        )]));
    }
    let mut findings = find_kured(cluster, &linux_nodes).await?;
    findings.extend(find_unserved(&fleet, &linux_nodes));
    Ok(Some(findings))
}

/// A finding for each DaemonSet of kured that has a pod on one of these nodes.
async fn find_kured(cluster: &Cluster, linux_nodes: &[String]) -> Result<Vec<Finding>> {
    let mut nodes_by_owner = BTreeMap::<_, BTreeSet<String>>::new();
    let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    list_each(cluster.all::<Pod>(), unfinished, |pod| {
        if let Some(spec) = pod.spec.as_ref().filter(|spec| spec.containers.iter().any(is_kured))
            && let Some(node) = spec.node_name.as_ref().filter(|node| linux_nodes.binary_search(node).is_ok())
        {
            let owner = pod.owner_references().first().map_or_else(|| pod.name_any(), |owner| owner.name.clone());
            nodes_by_owner.entry((pod.namespace().unwrap_or_default(), owner)).or_default().insert(node.clone());
        }
    })
    .await?;

    let fix =
        format!("Uninstall it, or keep it off these nodes with a node affinity: {} DoesNotExist.", linux::DRIVER_LABEL);
    let findings = nodes_by_owner.into_iter().map(|((namespace, name), nodes)| {
        let problem = format!("kured ({namespace}/{name}) can reboot nodes of the operator's, outside its limit");
        Finding::for_nodes(&Vec::from_iter(nodes), &problem, &fix)
    });
    Ok(findings.collect())
}

/// A finding for each way in which nodes get no reboot until somebody acts.
fn find_unserved(fleet: &Fleet, linux_nodes: &[String]) -> Vec<Finding> {
    let is_still_due =
        |node: &ManagedNode| node.linux_report().is_some_and(|report| matches!(report.need(), RebootNeed::StillDue(_)));
    let mut nodes_by_problem = BTreeMap::<_, Vec<String>>::new();
    for node in fleet.nodes().filter(|node| linux_nodes.binary_search_by(|name| name.as_str().cmp(node.name)).is_ok()) {
        let problem = match node.status.reason {
            Some(Reason::NoAgent) => "Linux nodes have no agent",
            Some(Reason::Halted) if is_still_due(&node) => "Linux nodes are still due a reboot after their reboot",
            _ => continue,
        };
        nodes_by_problem.entry(problem).or_default().push(node.name.into());
    }
    let findings = nodes_by_problem.into_iter().map(|(problem, nodes)| {
        Finding::for_nodes(&nodes, problem, &format!("`kubectl brs why {}` says what to do.", nodes[0]))
    });
    findings.collect()
}
