//! Random policies and chart values, as JSON. Every field of an UpdatePolicy turns up, mostly several at once.

use fastrand::Rng;
use models::time::{self, Span};
use serde_json::{Value, json};

use super::{START, script::one_of};

/// The names that users' policies have. One that is named `default` takes the place of the generated one.
pub(super) const POLICIES: [&str; 4] = ["staging", "production", "other", "default"];
pub(super) const POOLS: [&str; 2] = ["red", "blue"];

/// A valid spec for the policy of this name.
pub(super) fn random(rng: &mut Rng, name: &str) -> Value {
    let before = POLICIES.iter().take_while(|other| **other != name).last();
    let expedite = json!({"version": "1.21.0", "until": moment(rng), "crossFreezes": rng.bool()});
    let gate = json!([{"name": "quiet", "url": "https://prometheus", "query": "ALERTS", "secretName": "token"}]);
    // Each row has one chance in so many, and its choices.
    let fields = [
        (4, "priority", json!([-1, 10])),
        (60, "paused", json!([true, false])),
        (10, "version.allow", json!(["1.21.0", "~1.21", "<1.23", "latest"])),
        (12, "version.skip", json!([["1.21.0"], ["1.22.0"]])),
        (4, "version.minAge", json!(["30m", "2d"])),
        (4, "version.after", json!([Vec::from_iter(before)])),
        (8, "version.ignoreWaves", json!([true])),
        (25, "expedite", json!([expedite])),
        (2, "rollout.maxUnavailable", json!([2, 2, 2, 3, 3, 3, "50%", "50%", "unlimited", "unlimited", 0])),
        (6, "rollout.topologyKey", json!(["zone"])),
        (4, "rollout.canary.nodes", json!([0, 2, "50%"])),
        (4, "rollout.canary.soak", json!(["5m", "3h"])),
        (4, "rollout.soak", json!(["2m", "30m"])),
        (10, "rollout.minNodeAge", json!(["10m", "1d"])),
        (8, "rollout.countOtherUnavailable", json!([true])),
        (5, "rollout.steerPods", json!([true])),
        (4, "schedule.timeZone", json!(["Europe/Paris", "America/New_York", "Asia/Kathmandu"])),
        (2, "schedule.windows", windows()),
        (6, "schedule.freezes", json!([[freeze(rng)]])),
        (2, "drain.timeout", json!(["2m", "5m"])),
        (2, "drain.blockedTimeout", json!(["0s", "20s"])),
        (8, "drain.waitForJobs", json!(["5m"])),
        (6, "drain.loadBalancerWait", json!(["30s", "3m"])),
        (8, "drain.volumeDetachTimeout", json!(["0s", "1m"])),
        (8, "drain.skipPods", json!([{"matchLabels": {"app": "cache"}}])),
        (8, "drain.unmanagedPods", json!(["Block", "Evict"])),
        (8, "drain.doNotDisrupt", json!(["Ignore", "Respect"])),
        (8, "gates.blockingPods", json!([[{"matchLabels": {"app": "backup"}}]])),
        (5, "gates.prometheus", json!([gate])),
        (6, "hooks.beforeDrain", json!([["prepare"]])),
        (4, "hooks.afterReboot", json!([["verify"], ["verify", "announce"]])),
        (3, "failure.healthTimeout", json!(["5m", "20m"])),
        (6, "failure.maxFailedNodes", json!([2, "50%"])),
        (2, "failure.action", json!(["Rollback", "Rollback", "Halt"])),
    ];
    let mut spec = choose(rng, fields);
    match name {
        "staging" => spec["nodeSelector"] = json!({"matchLabels": {"pool": POOLS[1]}}),
        "production" => spec["nodeSelector"] = json!({"matchLabels": {"pool": POOLS[0]}}),
        _ if rng.bool() => spec["nodeSelector"] = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]}),
        _ => {}
    }
    spec
}

/// Values for the operator's chart.
pub(super) fn chart_values(rng: &mut Rng) -> Value {
    let fields = [
        (2, "max_concurrent_updates", json!([2, 3])),
        (12, "defaultPolicy.enabled", json!([false])),
        (3, "defaultPolicy.adoptAfter", json!(["0s", "1h", "never"])),
        (5, "fleet.maxUnavailable", json!([1, 2, "50%"])),
        (12, "fleet.freezes", json!([[freeze(rng)]])),
        (5, "clusterApi.enabled", json!([true])),
    ];
    choose(rng, fields)
}

fn choose<const N: usize>(rng: &mut Rng, fields: [(u8, &str, Value); N]) -> Value {
    let mut object = json!({});
    for (one_in, path, choices) in fields {
        if rng.u8(..one_in) == 0 {
            let choice = rng.choice(choices.as_array().into_iter().flatten().collect::<Vec<_>>());
            *path.split('.').fold(&mut object, |parent, key| &mut parent[key]) = choice.cloned().unwrap_or_default();
        }
    }
    object
}

fn windows() -> Value {
    json!([
        [{"days": ["Sat", "Sun"], "start": "22:00", "duration": "6h"}],
        [{"start": "4:00", "duration": "20m"}],
        [{"cron": "0 5 * * Tue,Fri", "duration": "2h"}],
        [{"cron": "* * 10-11 * * Mon-Fri *"}],
        [{"cron": "0 2 * * Sat"}],
        [{"cron": "0 2 * * Sat"}],
        [{"cron": "30 4 * * *"}],
        [{"cron": "0 2 * * Sat"}, {"days": ["Wed"], "start": "9:00", "duration": "1h"}],
    ])
}

fn freeze(rng: &mut Rng) -> Value {
    let from = START + Span::minutes(rng.u64(..7 * 24 * 60));
    let until = from + Span::minutes(one_of(rng, [30, 6 * 60, 5 * 24 * 60]));
    if rng.bool() {
        return json!({"from": from.date_naive(), "until": until.date_naive(), "reason": "launch"});
    }
    json!({"from": time::show(from), "until": time::show(until)})
}

fn moment(rng: &mut Rng) -> String {
    time::show(START + Span::minutes(rng.u64(..4 * 24 * 60)))
}
