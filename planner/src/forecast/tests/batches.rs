//! Tests of which batches a forecast predicts, when they start, and which nodes it leaves out.

use std::time::Duration;

use models::time::{self, Span};
use serde_json::json;

use crate::{
    fixture::{Cluster, HEALTH_TIMEOUT},
    forecast::{Forecast, forecast},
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
