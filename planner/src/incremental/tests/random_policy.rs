//! Policies for a random fleet. A random number generator goes in, and the spec of a policy comes out.

use fastrand::Rng;
use serde_json::{Value, json};

/// A section of a policy, one of its fields, and a value for that.
pub(super) type Feature = (&'static str, &'static str, Value);

/// Picks the few features that the policies of one fleet may have.
pub(super) fn features(rng: &mut Rng) -> Vec<Feature> {
    let gate = json!({"name": "errors", "url": "http://prometheus", "query": "up"});
    let all = [
        ("rollout", "canary", json!({"nodes": 0})),
        ("rollout", "canary", json!({"nodes": "10%", "soak": "2m"})),
        ("rollout", "growth", json!(2)),
        ("rollout", "steerPods", json!(true)),
        ("rollout", "topologyKey", json!("zone")),
        ("rollout", "minNodeAge", json!("5m")),
        ("rollout", "countOtherUnavailable", json!(true)),
        ("version", "minAge", json!("3m")),
        ("version", "ignoreWaves", json!(true)),
        ("version", "after", json!(["first"])),
        ("version", "approval", json!("Required")),
        ("failure", "action", json!("Rollback")),
        ("failure", "maxFailedNodes", json!("20%")),
        ("failure", "healthTimeout", json!("2m")),
        ("availability", "capacity", json!("Require")),
        ("availability", "surge", json!({})),
        ("gates", "prometheus", json!([gate])),
        ("gates", "blockingPods", json!([{"matchLabels": {"app": "backup"}}])),
        ("schedule", "windows", json!([{"cron": "0 */5 * * * * *"}])),
        ("schedule", "windows", json!([{"cron": "0 */10 * * * * *", "duration": "6m"}])),
    ];
    rng.choose_multiple(all, 4)
}

pub(super) fn spec(rng: &mut Rng, features: &[Feature]) -> Value {
    let limit = rng.choice([json!(1), json!(3), json!("10%"), json!("25%")]);
    let mut spec = json!({"rollout": {"maxUnavailable": limit}});
    for (section, field, value) in features.iter().filter(|_| rng.bool()) {
        spec[section][field] = value.clone();
    }
    spec
}
