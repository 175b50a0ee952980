//! The story of NodeOperations, with real kubelets. It fails if a request to a Service does, or if a node is out of
//! service at the wrong time.

use anyhow::{Result, ensure};

use super::{cluster::docker, suite::Suite};
use crate::{REMEDIATION_LABEL, View, objects};

pub(super) async fn a_pool_reboots_and_a_node_is_maintained(suite: &Suite) -> Result<()> {
    let address = suite.kubectl("get service web -n default -o jsonpath={.spec.clusterIP}").await?;
    suite.run_pod("client", &suite.control_plane, "client", &format!("http://{address}/")).await?;

    reboot_the_pool(suite).await?;
    take_through_maintenance(suite, &suite.workers[0]).await?;

    suite.ensure_no_request_failed("client").await?;
    suite.kubectl("delete nodeoperations --all").await?;
    suite.force_delete_pod("client").await
}

async fn reboot_the_pool(suite: &Suite) -> Result<()> {
    // An earlier story may have deleted the nodes' policy just now.
    let is_adopted = |view: &View, node: &str| view.status(node)["policy"] == "default";
    suite.until("the pool has every node", |view| suite.workers.iter().all(|node| is_adopted(view, node))).await?;

    let before = suite.hosts()?;
    suite.brs("reboot --policy default --reason=kernel-arguments").await?;
    let is_done = |view: &View, node: &str| view.has_phase(node, "Succeeded", "") && is_in_service(view, node);
    suite.until("every node has rebooted", |view| suite.workers.iter().all(|node| is_done(view, node))).await?;
    for (host, before) in suite.hosts()?.iter().zip(before) {
        ensure!(host.boots == before.boots + 1, "{} has not booted exactly once", host.name);
        ensure!(host.version == before.version, "{} has changed its version", host.name);
    }
    Ok(())
}

async fn take_through_maintenance(suite: &Suite, node: &str) -> Result<()> {
    suite.brs(&format!("maintenance start {node} --reason=disks --wait")).await?;
    suite.kubectl(&format!("wait nodeoperation {node} --for=condition=Ready --timeout=0s")).await?;
    let pods = format!("get pods -n default -l app=web --field-selector=spec.nodeName={node} -o name");
    ensure!(suite.kubectl(&pods).await?.is_empty(), "{node} is not empty");

    docker(&["stop", node]).await?;
    suite.until("the node is off", |view| !objects::is_ready(view.node(node))).await?;
    ensure!(suite.view().maintenance_conditions(node).contains(&"Drained"), "{node} no longer says that it is drained");
    suite.brs(&format!("maintenance end {node}")).await?;
    suite.until("the node is awaited", |view| view.has_phase(node, "Verifying", "not Ready")).await?;
    ensure!(suite.view().is_cordoned(node), "{node} was uncordoned while it was off");

    docker(&["start", node]).await?;
    suite.until("the node is back", |view| view.operation(node).is_null() && is_in_service(view, node)).await?;
    suite.until("the workloads are Ready", |view| view.ready_pods("web") == 3 && view.ready_pods("logs") == 3).await
}

fn is_in_service(view: &View, node: &str) -> bool {
    !view.is_cordoned(node)
        && view.ledger()["slots"][node].is_null()
        && view.maintenance_conditions(node).is_empty()
        && view.node(node)["metadata"]["labels"][REMEDIATION_LABEL].is_null()
}
