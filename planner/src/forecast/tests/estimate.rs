//! When a rollout finishes: played forward, and estimated for the nodes that are not.

use std::time::Duration;

use models::time::Span;
use serde_json::json;

use crate::{
    fixture::{Cluster, HOUR},
    forecast::{forecast, time_left},
};

const PER_NODE: Span = Span::minutes(10);

#[test]
fn the_estimate_agrees_with_the_rollout_that_is_played_forward() {
    for (nodes, limit, batches) in [(1, 1, 1), (5, 1, 5), (5, 2, 3), (8, 3, 4)] {
        let mut cluster = Cluster::new(nodes, json!({"rollout": {"maxUnavailable": limit}}));
        cluster.run_until_stable();
        let expected = PER_NODE.times(batches);
        assert_eq!(time_left(&cluster.state, "all", PER_NODE, cluster.now), Some(expected), "{nodes} by {limit}");
        let played = forecast(cluster.state, cluster.now, PER_NODE, Duration::MAX);
        assert_eq!(played.finish, Some(cluster.now + expected), "{nodes} by {limit}");
    }
}

#[test]
fn the_estimate_counts_what_is_left_of_the_soak_of_the_canary() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"canary": {"soak": "1h"}}}));
    cluster.run_until_stable();
    assert_eq!(time_left(&cluster.state, "all", PER_NODE, cluster.now), Some(PER_NODE.times(3) + HOUR));

    cluster.reboot("a");
    cluster.wait(Span::minutes(45));
    assert_eq!(time_left(&cluster.state, "all", PER_NODE, cluster.now), Some(PER_NODE.times(2) + Span::minutes(15)));
}

#[test]
fn a_paused_policy_has_no_estimate_and_no_finish() {
    let mut cluster = Cluster::new(3, json!({"paused": true}));
    cluster.run_until_stable();
    assert_eq!(time_left(&cluster.state, "all", PER_NODE, cluster.now), None);
    assert_eq!(forecast(cluster.state, cluster.now, PER_NODE, Duration::MAX).finish, None);
}
