//! Batches that grow, under `rollout.growth`.

use std::time::Duration;

use models::{shadow::Reason, time::Span};
use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, HEALTH_TIMEOUT, HOUR},
    forecast::{forecast, time_left},
};

/// The sizes of the batches in which 20 nodes are updated. The estimate of `status` must count as many.
fn batches(rollout: Value) -> Vec<usize> {
    let mut cluster = Cluster::new(20, json!({"rollout": rollout}));
    cluster.run_until_stable();
    let estimate = time_left(&cluster.state, "all", HOUR, cluster.now);
    let played = forecast(cluster.state, cluster.now, HOUR, Duration::MAX);
    assert_eq!(estimate, Some(HOUR.times(played.batches.len() as u64)));
    played.batches.iter().map(|batch| batch.nodes.len()).collect()
}

#[test]
fn batches_grow_from_the_canary_up_to_the_limit() {
    assert_eq!(batches(json!({"growth": 2, "maxUnavailable": 6})), [1, 2, 4, 6, 6, 1]);
    assert_eq!(batches(json!({"growth": 3, "maxUnavailable": "100%", "canary": {"nodes": 2}})), [2, 6, 12]);
    assert_eq!(batches(json!({"growth": 4, "maxUnavailable": 10, "canary": {"nodes": 0}})), [1, 4, 10, 5]);
}

#[test]
fn the_limit_grows_only_once_a_whole_batch_is_healthy() {
    let mut cluster = Cluster::new(8, json!({"rollout": {"growth": 2, "maxUnavailable": 8}}));
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("a"), "bc");
    cluster.assert_reason("d", Reason::Queued, "rollout.growth allows 2 so far");
    assert_eq!(cluster.reboot("b"), "cd");
    assert_eq!(cluster.reboot("c"), "defg");
}

#[test]
fn a_rollback_has_the_whole_limit_and_a_retry_begins_small_again() {
    let mut cluster = Cluster::new(8, json!({"rollout": {"growth": 2, "maxUnavailable": 8}}));
    cluster.run_until_stable();
    for batch in ["a", "bc", "defg", "h"] {
        cluster.reboot(batch);
    }
    cluster.wait(Span::minutes(1));
    cluster.roll_back(json!({"1.21.0": {"nodes": ["d", "e", "f", "g", "h"]}}));
    assert_eq!(cluster.run_until_stable(), "defgh");
    cluster.reboot("defgh");

    cluster.retry("1.21.0");
    assert_eq!(cluster.wait(Span::minutes(1)), "d");
    assert_eq!(cluster.reboot("d"), "ef");
}

#[test]
fn after_a_retry_another_canary_goes_beside_the_one_that_failed() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"growth": 2, "maxUnavailable": 3}}));
    cluster.run_until_stable();
    cluster.set_not_ready("a");
    cluster.reboot("a");
    cluster.wait(HEALTH_TIMEOUT);
    assert!(cluster.is_halted());
    cluster.retry("1.21.0");
    assert_eq!(cluster.run_until_stable(), "ab");
}

#[test]
fn with_no_canary_a_retry_begins_small_again_too() {
    let mut cluster = Cluster::new(8, json!({"rollout": {"growth": 2, "maxUnavailable": 8, "canary": {"nodes": 0}}}));
    cluster.run_until_stable();
    cluster.reboot("a");
    assert_eq!(cluster.reboot("bc"), "defg");
    cluster.roll_back(json!({"1.21.0": {"nodes": ["gone"]}}));
    assert_eq!(cluster.run_until_stable(), "");
    cluster.retry("1.21.0");
    assert_eq!(cluster.wait(HOUR).len(), 1);
}
