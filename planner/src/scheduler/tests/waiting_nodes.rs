//! Tests of what nodes do while they wait for a slot: they download ahead, and get the taint that steers pods away.

use models::marks::Mark;
use serde_json::json;

use crate::fixture::Cluster;

/// Runs until stable, and counts the nodes that are told to download a version or to install one.
fn nodes_with_an_order(cluster: &mut Cluster) -> usize {
    cluster.run_until_stable();
    cluster.state.shadows.values().flatten().filter(|shadow| shadow.spec.order().is_some()).count()
}

/// Runs until stable, and returns the nodes that have the steering taint.
fn tainted_nodes(cluster: &mut Cluster) -> String {
    cluster.run_until_stable();
    let mut tainted = String::new();
    for (name, node) in cluster.state.nodes.iter() {
        if node.marks.as_ref().unwrap().has(Mark::Steering) {
            tainted.push_str(name);
        }
    }
    tainted
}

#[test]
fn about_one_batch_downloads_ahead_and_none_while_paused() {
    let mut cluster = Cluster::new(10, json!({"paused": true}));
    assert_eq!(nodes_with_an_order(&mut cluster), 0);

    // Two nodes are admitted. The next batch of two downloads ahead, and so does one spare node.
    cluster.policy("all", json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}));
    assert_eq!(nodes_with_an_order(&mut cluster), 2 + 3);
}

#[test]
fn steering_begins_after_the_canary_spares_karpenter_and_ends_with_a_pause() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"steerPods": true}}));
    cluster.join("d", json!({"karpenter.sh/nodepool": "spot"}));
    assert_eq!(tainted_nodes(&mut cluster), "");
    cluster.reboot("a");
    assert_eq!(tainted_nodes(&mut cluster), "c");
    cluster.pause_fleet();
    assert_eq!(tainted_nodes(&mut cluster), "");
}
