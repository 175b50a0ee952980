//! Tests of what keeps a node from starting whatever the time of day: its age or state, a hold, a limit of zero, a
//! blocking or protected pod, the back-off after a failure, and a mistake in the controller's settings.

use models::{
    marks::{Mark, Marks},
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
fn nodes_that_are_cordoned_or_not_ready_are_passed_over_and_the_last_one_working_is_spared() {
    let mut cluster = Cluster::new(3, json!({}));
    let cordoned = json!({"metadata": {}, "spec": {"unschedulable": true}});
    cluster.node("a").marks = Marks::of(&serde_json::from_value(cordoned).unwrap());
    cluster.set_not_ready("a");
    cluster.set_not_ready("b");
    assert_eq!(cluster.run_until_stable(), "");
    cluster.assert_reason("b", Reason::Unavailable, "the Node is not Ready");
    cluster.assert_reason("c", Reason::Unavailable, "the last one working");

    cluster.set_ready("a");
    assert_eq!(cluster.run_until_stable(), "c");
    assert_eq!(cluster.reboot("c"), "");
    cluster.assert_reason("a", Reason::Unavailable, "somebody else has cordoned it");
    assert!(cluster.has_mark("a", Mark::Cordon));
}

#[test]
fn a_limit_of_zero_starts_nothing_until_it_is_raised() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.state.policies.clear();
    cluster.generate_default_policy(json!({"rollout": {"maxUnavailable": 0}}));
    cluster.assert_reason("a", Reason::Paused, "rollout.maxUnavailable is zero in policy default");
    assert_eq!(cluster.ordered_version("a"), None, "nothing is downloaded either");

    cluster.generate_default_policy(json!({"rollout": {"maxUnavailable": 1}}));
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "b");
    assert_eq!(cluster.reboot("b"), "");
}

#[test]
fn do_not_disrupt_on_a_pod_that_stays_holds_its_node_back() {
    const KEY: &str = "karpenter.sh/do-not-disrupt";
    for name in ["daemon1", "static-a"] {
        let mut cluster = Cluster::new(1, json!({}));
        cluster.edited_pod(name, "a", PodState::Ready, |pod| pod["metadata"]["annotations"][KEY] = json!("true"));
        assert_eq!(cluster.run_until_stable(), "", "{name}");
        cluster.assert_reason("a", Reason::Blocked, KEY);
        cluster.assert_reason("a", Reason::Blocked, &format!("pod shop/{name}"));

        cluster.pod(name, "a", PodState::Ready);
        assert_eq!(cluster.run_until_stable(), "a", "{name}");
    }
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
