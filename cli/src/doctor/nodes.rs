//! The check of the nodes. The Nodes, their shadows and the ledger go in, and findings come out for nodes that have no
//! agent, have no label or were launched from an outdated image.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};
use models::{
    ledger::Ledger,
    linux, names,
    shadow::{BottlerocketShadowStatus, Reason},
    time,
    version::{self, Version},
};
use service::client::list;

use super::finding::Finding;
use crate::{cluster::Cluster, fleet::Fleet};

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let fleet = Fleet::read(cluster).await?;
    let nodes = list(cluster.all::<Node>(), ListParams::default()).await?;
    let ledger = fleet.ledger()?.ledger;
    let statuses: BTreeMap<&str, &BottlerocketShadowStatus> =
        fleet.nodes().map(|node| (node.name, node.status)).collect();

    let mut without_agent = Vec::new();
    let mut unlabelled = Vec::new();
    let mut outdated = Vec::new();
    for node in &nodes {
        let name = node.name_any();
        // `linux.rs` checks those.
        if linux::is_linux_node(node.labels()) {
            continue;
        }
        if !names::is_managed(node.labels()) {
            if bottlerocket_version(node).is_some() {
                unlabelled.push(name);
            }
            continue;
        }
        let status = statuses.get(name.as_str()).copied();
        if status.is_some_and(|status| status.reason == Some(Reason::NoAgent)) {
            without_agent.push(name.clone());
        }
        if was_outdated_at_launch(node, status, &ledger) {
            outdated.push(name);
        }
    }

    let mut findings = Vec::new();
    if !without_agent.is_empty() {
        let fix = "See whether its pod runs there. For tainted nodes, set placement.agent.tolerations.";
        findings.push(Finding::for_nodes(&without_agent, "labelled nodes have no agent", fix));
    }
    if !unlabelled.is_empty() {
        let label = format!("{}={}", names::INTERFACE_LABEL, names::INTERFACE_VERSION);
        let fix = format!("Label them {label}, best in their user data.");
        findings.push(Finding::for_nodes(&unlabelled, "Bottlerocket nodes are not labelled for updates", &fix));
    }
    if !outdated.is_empty() {
        let fix = "Change the image in their launch template or node class.";
        findings.push(Finding::for_nodes(&outdated, "new nodes launch on an old or halted version", fix));
    }
    Ok(findings)
}

/// The version that a node runs, if it runs Bottlerocket.
fn bottlerocket_version(node: &Node) -> Option<Version> {
    let info = node.status.as_ref()?.node_info.as_ref()?;
    version::of_os_image(&info.os_image)
}

/// Whether a node was created on a version that was halted by then, or that its policy had already moved on from.
fn was_outdated_at_launch(node: &Node, status: Option<&BottlerocketShadowStatus>, ledger: &Ledger) -> bool {
    let before_first_attempt = status.and_then(|status| status.history.first()?.from.clone());
    let Some(launch_version) = before_first_attempt.or_else(|| bottlerocket_version(node)) else { return false };
    let created = node.metadata.creation_timestamp.as_ref().map(time::from_kubernetes).unwrap_or_default();
    let policy = status.and_then(|status| status.policy.as_deref()).unwrap_or_default();

    for version in ledger.releases.keys() {
        let finished = ledger.rollout(version, policy).and_then(|rollout| rollout.finished);
        if *version > launch_version && finished.is_some_and(|finished| finished < created) {
            return true;
        }
    }
    ledger.halt(&launch_version).is_some_and(|halt| halt.since < created)
}
