//! Tests of what keeps a node from starting whatever the time of day: its age, a hold, a blocking pod, the back-off
//! after a failure, and a mistake in the controller's settings.

use models::{
    shadow::{Cause, Reason},
    time::Span,
};
use serde_json::json;

use crate::fixture::{Cluster, PodState};

#[test]
fn a_new_node_is_left_alone_for_its_minimum_age() {
    let mut cluster = Cluster::new(1, json!({"rollout": {"minNodeAge": "10m"}}));
    cluster.assert_reason("a", Reason::TooNew, "the node is too new until Mon 1 Jun 12:10 UTC");
    assert_eq!(cluster.wait(Span::minutes(10)), "a");
}

#[test]
fn a_blocking_pod_and_a_hold_keep_only_their_own_node() {
    let mut cluster = Cluster::new(3, json!({"gates": {"blockingPods": [{"matchLabels": {"app": "backup"}}]}}));
    cluster.pod("backup1", "a", PodState::Ready);
    cluster.node("b").hold = Some(models::pause::Pause::parse("debugging"));
    assert_eq!(cluster.run_until_stable(), "c");
    assert_eq!(cluster.reboot("c"), "");
    cluster.assert_reason("a", Reason::GateClosed, "pod shop/backup1");
    cluster.assert_reason("b", Reason::Held, "debugging");

    cluster.pod("backup1", "a", PodState::Gone);
    cluster.node("b").hold = None;
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "b");
    assert_eq!(cluster.reboot("b"), "");
}

#[test]
fn a_failed_node_waits_twice_as_long_each_time_and_a_day_at_most() {
    let mut cluster = Cluster::new(1, json!({}));
    for expected_minutes in [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1440, 1440] {
        assert_eq!(cluster.run_until_stable(), "a");
        cluster.report_failure("a", Cause::HostFailed, "no");
        assert_eq!(cluster.run_until_stable(), "");
        let failed_at = cluster.now;
        while cluster.ledger().slots.is_empty() {
            let sleep = cluster.wakes_in().unwrap();
            cluster.wait(sleep);
        }
        assert_eq!((cluster.now - failed_at).num_minutes(), expected_minutes);
    }
}

#[test]
fn a_mistake_in_the_settings_starts_nothing_and_lets_a_rebooted_node_finish() {
    let mut cluster = Cluster::new(2, json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.finish_reboot("a");
    cluster.state.fleet.mistake = Some("FLEET_FREEZES: no such day".into());
    assert_eq!(cluster.run_until_stable(), "");
    cluster.assert_reason("a", Reason::UpToDate, "");
    cluster.assert_reason("b", Reason::InvalidPolicy, "FLEET_FREEZES: no such day");
}
