//! Compares the controller's CPU in two clusters, of which one has ten times the nodes and pods. The cost of one pod change
//! and of one updated node in each comes out, with their ratios.

use anyhow::Result;

use super::{fleet::Fleet, hosts::Hosts, large_cluster::LargeCluster, row::Row};
use crate::Pace;

const POD_CHANGES: usize = 1500;
const LIMIT: usize = 5;
const MEASURED_NODES: usize = 4 * LIMIT;

/// Milliseconds of CPU.
struct Costs {
    pod_change: f64,
    updated_node: f64,
}

pub(super) async fn measure() -> Result<Vec<Row>> {
    let small = costs(300).await?;
    let large = costs(3000).await?;
    let compare = |what: &str, small: f64, large: f64| {
        [
            Row::new(&format!("Controller CPU for {what}, at ten times the size"), large / small, "x").target(1.5),
            Row::new("  300 nodes, 3,000 pods", small, " ms"),
            Row::new("  3,000 nodes, 30,000 pods", large, " ms"),
        ]
    };
    let mut rows = Vec::from(compare("one pod change", small.pod_change, large.pod_change));
    rows.extend(compare("one updated node", small.updated_node, large.updated_node));
    Ok(rows)
}

async fn costs(nodes: usize) -> Result<Costs> {
    let cluster = LargeCluster::start(Fleet { nodes, pods: 10 * nodes }).await?;
    let (controller, _) = cluster.start_controller(LIMIT).await?;
    let pod_changes = controller.cost_of(cluster.change_pods(POD_CHANGES)).await?;

    // Every node is due the update, so all the others wait in the queue.
    cluster.offer_release().await?;
    let hosts = Hosts::new(&cluster, Pace::WATCHABLE);
    let updates = hosts.during(async {
        // The end of the canary rewords the status of every node that waits. That happens once in a rollout.
        hosts.wait_until_updated(1 + LIMIT).await?;
        cluster.wait_for_last_shadow(|status| !status["message"].to_string().contains("canary")).await?;
        // The count begins and ends between two batches.
        let begin = 1 + hosts.updated().next_multiple_of(LIMIT);
        hosts.wait_until_updated(begin).await?;
        controller.cost_of(hosts.wait_until_updated(begin + MEASURED_NODES)).await
    });
    let updates = updates.await?;
    Ok(Costs {
        pod_change: pod_changes.millis_for_each(POD_CHANGES),
        updated_node: updates.millis_for_each(MEASURED_NODES),
    })
}
