//! Tests of which batches a forecast predicts, when they start, and which nodes it leaves out.

use std::time::Duration;

use models::{
    shadow::Reason,
    time::{self, Span},
};
use serde_json::json;

use crate::{
    cluster::Reading,
    fixture::{Cluster, HEALTH_TIMEOUT, PodState, v},
    forecast::{Forecast, assume_last_readings, assume_offered, assume_resumed, forecast, next_windows},
};

/// The forecast for nodes that take five minutes each, with no limit on the time that computing it takes.
fn forecast_of(cluster: &Cluster) -> Forecast {
    forecast(cluster.state.clone(), cluster.now, Span::minutes(5), Duration::MAX)
}

#[test]
fn a_forecast_plays_the_canary_its_soak_and_the_batches_past_an_open_gate() {
    let gates = json!({"prometheus": [{"name": "quiet", "url": "http://prometheus", "query": "ALERTS"}]});
    let rollout = json!({"maxUnavailable": 2, "canary": {"soak": "1h"}});
    let cluster = Cluster::new(4, json!({"rollout": rollout, "gates": gates}));
    let forecast = forecast_of(&cluster);

    let minutes: Vec<i64> = forecast.batches.iter().map(|batch| (batch.starts - cluster.now).num_minutes()).collect();
    let sizes: Vec<usize> = forecast.batches.iter().map(|batch| batch.nodes.len()).collect();
    assert_eq!(minutes, [0, 65, 70]);
    assert_eq!(sizes, [1, 2, 1]);
    assert_eq!(forecast.left_out.len(), 0);
}

#[test]
fn a_forecast_keeps_a_firing_through_a_long_soak() {
    let on_saturdays = json!({"windows": [{"cron": "0 2 * * Sat"}]});
    let cluster = Cluster::new(2, json!({"schedule": on_saturdays, "rollout": {"canary": {"soak": "1d"}}}));
    let forecast = forecast_of(&cluster);
    let starts: Vec<String> = forecast.batches.iter().map(|batch| time::show(batch.starts)).collect();
    assert_eq!(starts, ["2026-06-06T02:00:00Z", "2026-06-07T02:05:00Z"]);
}

#[test]
fn a_forecast_does_not_take_lost_gpus_for_recovered() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.node("a").resources = [("nvidia.com/gpu".into(), 4)].into();
    cluster.run_until_stable();
    cluster.node("a").resources = [].into();
    cluster.reboot("a");
    cluster.wait(HEALTH_TIMEOUT);
    let forecast = forecast_of(&cluster);
    assert_eq!(forecast.batches.len(), 0);
    assert_eq!(forecast.left_out.len(), 2);
}

/// The version of each batch, in order.
fn versions(forecast: &Forecast) -> Vec<String> {
    forecast.batches.iter().map(|batch| batch.nodes[0].version.to_string()).collect()
}

#[test]
fn a_forecast_follows_an_expedited_downgrade_and_the_return_from_it_with_no_halt() {
    let mut cluster = Cluster::new(2, json!({"expedite": {"version": "1.19.0", "until": "2026-06-01"}}));
    cluster.offer(&["1.20.0", "1.19.0"]);
    for node in ["a", "b"] {
        cluster.node(node).version = Some(v("1.20.0"));
    }
    let forecast = forecast_of(&cluster);
    assert_eq!(versions(&forecast), ["1.19.0", "1.19.0", "1.20.0", "1.20.0"]);
    assert_eq!(forecast.left_out, []);
}

#[test]
fn a_node_with_a_protected_pod_is_left_out() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.edited_pod("web1", "a", PodState::Ready, |pod| {
        pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    });
    let forecast = forecast_of(&cluster);
    assert_eq!(forecast.finish, Some(cluster.now + Span::minutes(5)));
    assert_eq!((forecast.left_out[0].node.as_str(), forecast.left_out[0].reason), ("a", Reason::Blocked));
}

#[test]
fn a_node_under_a_pdb_that_never_opens_is_left_out_before_and_during_the_rollout() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.pod("db1", "c", PodState::Ready);
    cluster.pdb("shop", "db", json!({"matchLabels": {"app": "db"}}), 0);
    cluster.state.pdbs.values_mut().for_each(|pdb| pdb.never_allows = true);
    let before = forecast_of(&cluster).left_out;
    assert_eq!(before.len(), 1);

    cluster.run_until_stable();
    assert_eq!(forecast_of(&cluster).left_out, before);
}

#[test]
fn a_spent_pdb_leaves_a_node_out_unless_a_drain_has_spent_it() {
    for (pod_on_a, reason, left_out) in [("db2", Reason::Queued, 0), ("web1", Reason::Blocked, 1)] {
        let mut cluster = Cluster::new(3, json!({}));
        cluster.pod(pod_on_a, "a", PodState::Ready);
        cluster.pod("db1", "c", PodState::Ready);
        assert_eq!(cluster.run_until_stable(), "a");
        cluster.pod(pod_on_a, "a", PodState::Gone);
        cluster.pdb("shop", "db", json!({"matchLabels": {"app": "db"}}), 0);
        cluster.assert_reason("c", reason, "other nodes");
        cluster.status("c").reason = None;
        let held_back = forecast_of(&cluster).left_out.into_iter().filter(|node| node.reason == Reason::Blocked);
        assert_eq!(held_back.count(), left_out, "{pod_on_a}");
    }
}

#[test]
fn a_gate_that_the_controller_has_found_closed_leaves_its_nodes_out() {
    let gates = json!({"prometheus": [{"name": "quiet", "url": "http://prometheus", "query": "ALERTS"}]});
    let mut cluster = Cluster::new(1, json!({"gates": gates}));
    let gate = cluster.state.policies["all"].gates[0].clone();
    cluster.state.gates.insert(gate, Reading { at: cluster.now, value: Some("it fires".into()) });
    cluster.run_until_stable();

    cluster.state.gates.clear();
    cluster.status("a").reason = None;
    assume_last_readings(&mut cluster.state);
    assert_eq!(forecast_of(&cluster).left_out[0].message, "gate quiet is closed: it fires");
}

#[test]
fn a_forecast_can_assume_a_release_and_the_end_of_a_pause() {
    let mut cluster = Cluster::new(2, json!({"paused": true}));
    assume_offered(&mut cluster.state, &v("1.22.0"));
    assert_eq!(forecast_of(&cluster).batches.len(), 0);
    assume_resumed(&mut cluster.state);
    assert_eq!(versions(&forecast_of(&cluster)), ["1.22.0", "1.22.0"]);
}

#[test]
fn the_next_windows_skip_a_freeze_and_include_triggers() {
    let freezes = json!([{"from": "2026-06-02", "until": "2026-06-03"}]);
    for (window, expected) in [
        (json!({"start": "11:00", "duration": "2h"}), ["06-01T12:00", "06-04T11:00", "06-05T11:00"]),
        (json!({"cron": "0 14 * * *"}), ["06-01T14:00", "06-04T14:00", "06-05T14:00"]),
    ] {
        let cluster = Cluster::new(1, json!({"schedule": {"windows": [window], "freezes": freezes}}));
        let windows = next_windows(&cluster.state, &cluster.state.policies["all"], cluster.now, 3);
        let opens: Vec<String> = windows.iter().map(|window| time::show(window.opens)).collect();
        assert_eq!(opens, expected.map(|time| format!("2026-{time}:00Z")));
    }
}

#[test]
fn a_forecast_follows_the_pods_and_names_only_those_that_will_wait() {
    let waiting = |capacity: &str, cpus_of_c: u32| {
        let mut cluster = Cluster::new(3, json!({"availability": {"capacity": capacity}}));
        cluster.cpus(&[4, 4, cpus_of_c]);
        cluster.sized_pod("db1", "a", "4", json!({}));
        cluster.sized_pod("db2", "b", "4", json!({}));
        let forecast = forecast_of(&cluster);
        let pods: Vec<String> = forecast.downtime.without_room.into_iter().map(|pod| pod.name).collect();
        (pods.join(" "), forecast.left_out.len())
    };
    assert_eq!(waiting("Prefer", 4), (String::new(), 0));
    assert_eq!(waiting("Prefer", 3), ("db1 db2".into(), 0));
    assert_eq!(waiting("Require", 3), (String::new(), 2));
    assert_eq!(waiting("Provision", 3), (String::new(), 0));
}
