//! Draws policies and chart values: a random number generator goes in, and JSON comes out.
//!
//! Every field of an UpdatePolicy turns up, mostly several at once.

use fastrand::Rng;
use models::time::{self, Span};
use serde_json::{Value, json};

use super::{
    SET_HOOK, START, UNSET_HOOK,
    random::{one_in, one_of},
};

/// The names that users' policies have. A policy named `default` takes the place of the generated one.
pub(super) const POLICY_NAMES: [&str; 4] = ["staging", "production", "other", "default"];
/// The pool of nodes that the policy `production` selects.
pub(super) const PRODUCTION_POOL: &str = "red";
/// The pool of nodes that the policy `staging` selects.
pub(super) const STAGING_POOL: &str = "blue";

/// Draws a valid spec for the policy of this name.
pub(super) fn policy_spec(rng: &mut Rng, name: &str) -> Value {
    // A policy waits only for the one before it in the list of names, so policies never wait in a circle.
    let previous_policy = POLICY_NAMES.iter().take_while(|other| **other != name).last();
    let after: Vec<_> = previous_policy.into_iter().collect();
    let expedite_until = time::show(START + Span::minutes(rng.u64(..4 * 24 * 60)));
    let expedite = json!({"version": "1.21.0", "until": expedite_until, "crossFreezes": rng.bool()});
    let gate = json!([{"name": "quiet", "url": "https://prometheus", "query": "ALERTS", "secretName": "token"}]);
    let limits = json!([2, 2, 2, 3, 3, 3, "50%", "50%", "unlimited", "unlimited", 0]);
    let fields = [
        Field::one_in(4, "priority", json!([-1, 10])),
        Field::one_in(60, "paused", json!([true, false])),
        Field::one_in(10, "version.allow", json!(["1.21.0", "~1.21", "<1.23", "latest"])),
        Field::one_in(12, "version.skip", json!([["1.21.0"], ["1.22.0"]])),
        Field::one_in(4, "version.minAge", json!(["30m", "2d"])),
        Field::one_in(4, "version.after", json!([after])),
        Field::one_in(8, "version.ignoreWaves", json!([true])),
        Field::one_in(25, "expedite", json!([expedite])),
        Field::one_in(2, "rollout.maxUnavailable", limits),
        Field::one_in(6, "rollout.topologyKey", json!(["zone"])),
        Field::one_in(4, "rollout.canary.nodes", json!([0, 2, "50%"])),
        Field::one_in(4, "rollout.canary.soak", json!(["5m", "3h"])),
        Field::one_in(4, "rollout.soak", json!(["2m", "30m"])),
        Field::one_in(10, "rollout.minNodeAge", json!(["10m", "1d"])),
        Field::one_in(8, "rollout.countOtherUnavailable", json!([true])),
        Field::one_in(5, "rollout.steerPods", json!([true])),
        Field::one_in(4, "schedule.timeZone", json!(["Europe/Paris", "America/New_York", "Asia/Kathmandu"])),
        Field::one_in(2, "schedule.windows", windows()),
        Field::one_in(6, "schedule.freezes", json!([[freeze(rng)]])),
        Field::one_in(2, "drain.timeout", json!(["2m", "5m"])),
        Field::one_in(2, "drain.blockedTimeout", json!(["0s", "20s"])),
        Field::one_in(8, "drain.waitForJobs", json!(["5m"])),
        Field::one_in(6, "drain.loadBalancerWait", json!(["30s", "3m"])),
        Field::one_in(8, "drain.volumeDetachTimeout", json!(["0s", "1m"])),
        Field::one_in(8, "drain.skipPods", json!([{"matchLabels": {"app": "cache"}}])),
        Field::one_in(8, "drain.unmanagedPods", json!(["Block", "Evict"])),
        Field::one_in(8, "drain.doNotDisrupt", json!(["Ignore", "Respect"])),
        Field::one_in(8, "gates.blockingPods", json!([[{"matchLabels": {"app": "backup"}}]])),
        Field::one_in(5, "gates.prometheus", json!([gate])),
        Field::one_in(6, "hooks.beforeDrain", json!([["prepare"]])),
        Field::one_in(4, "hooks.afterReboot", json!([["verify"], ["verify", "announce"]])),
        Field::one_in(3, "failure.healthTimeout", json!(["5m", "20m"])),
        Field::one_in(6, "failure.maxFailedNodes", json!([2, "50%"])),
        Field::one_in(2, "failure.action", json!(["Rollback", "Rollback", "Halt"])),
    ];
    let mut spec = random_object(rng, &fields);
    if let Some(selector) = node_selector(rng, name) {
        spec["nodeSelector"] = selector;
    }
    spec
}

/// Adds `rollout.growth` and `version.afterSoak` to some of the specs in which they can have an effect.
pub(super) fn add_promotion(rng: &mut Rng, spec: &mut Value) {
    if !spec["rollout"]["maxUnavailable"].is_null() && rng.bool() {
        spec["rollout"]["growth"] = json!(one_of(rng, [2, 2, 3]));
    }
    if !spec["version"]["after"].is_null() && rng.bool() {
        spec["version"]["afterSoak"] = json!(one_of(rng, ["20m", "2d"]));
    }
}

/// Adds some of approval, promotion from another cluster, a deadline, Alertmanager and `afterCancel` hooks.
pub(super) fn add_oversight(rng: &mut Rng, spec: &mut Value) {
    if one_in(rng, 3) {
        spec["version"]["approval"] = json!("Required");
        spec["version"]["approved"] = json!(one_in(rng, 3).then_some(["1.21.0"]));
    }
    if one_in(rng, 3) {
        spec["version"]["afterClusters"] = json!([{"name": "other", "secretName": "kubeconfig", "policy": "default"}]);
        spec["version"]["afterSoak"] = json!(one_of(rng, ["0s", "0s", "20m", "2d"]));
    }
    if rng.bool() {
        spec["version"]["deadline"] = json!(one_of(rng, ["1h", "3d"]));
    }
    if one_in(rng, 3) {
        spec["gates"]["alertmanager"] = json!([{"name": "pages", "url": "http://alertmanager"}]);
    }
    if rng.bool() {
        spec["silences"] = json!([{"url": "http://alertmanager"}]);
    }
    if rng.bool() {
        spec["hooks"]["beforeDrain"] = json!([SET_HOOK]);
        spec["hooks"]["afterCancel"] = json!([UNSET_HOOK]);
    }
}

/// Adds the section `availability`.
pub(super) fn add_availability(rng: &mut Rng, spec: &mut Value) {
    let fields = [
        Field::one_in(1, "capacity", json!(["Prefer", "Require", "Provision"])),
        Field::one_in(2, "surge", json!([{}, {}, {"matchLabels": {"app": "web"}}])),
        Field::one_in(2, "timeout", json!(["2m", "30m"])),
        Field::one_in(3, "loadBalancerRejoin", json!(["1m", "5m"])),
    ];
    spec["availability"] = random_object(rng, &fields);
}

fn node_selector(rng: &mut Rng, policy: &str) -> Option<Value> {
    match policy {
        "staging" => Some(json!({"matchLabels": {"pool": STAGING_POOL}})),
        "production" => Some(json!({"matchLabels": {"pool": PRODUCTION_POOL}})),
        _ => {
            let any_pool = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
            rng.bool().then_some(any_pool)
        }
    }
}

/// Draws values for the operator's chart.
pub(super) fn chart_values(rng: &mut Rng) -> Value {
    let fields = [
        Field::one_in(2, "max_concurrent_updates", json!([2, 3])),
        Field::one_in(12, "defaultPolicy.enabled", json!([false])),
        Field::one_in(3, "defaultPolicy.adoptAfter", json!(["0s", "1h", "never"])),
        Field::one_in(5, "fleet.maxUnavailable", json!([1, 2, "50%"])),
        Field::one_in(12, "fleet.freezes", json!([[freeze(rng)]])),
        Field::one_in(5, "clusterApi.enabled", json!([true])),
    ];
    random_object(rng, &fields)
}

/// A field that a random object may have.
struct Field {
    /// One object in so many has the field.
    rarity: u8,
    /// The keys that lead to the field, joined by dots.
    path: &'static str,
    /// An array of the values that the field may have.
    choices: Value,
}

impl Field {
    fn one_in(rarity: u8, path: &'static str, choices: Value) -> Self {
        Self { rarity, path, choices }
    }
}

/// Draws an object that has some of these fields.
fn random_object(rng: &mut Rng, fields: &[Field]) -> Value {
    let mut object = json!({});
    for field in fields {
        if !one_in(rng, field.rarity) {
            continue;
        }
        let choice = field.choices.as_array().and_then(|choices| rng.choice(choices));
        let mut place = &mut object;
        for key in field.path.split('.') {
            place = &mut place[key];
        }
        *place = choice.cloned().unwrap_or_default();
    }
    object
}

/// The choices for `schedule.windows`. The weekly trigger is listed twice to make it more likely.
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

/// Draws a freeze that begins in the first week, given either as dates or as times.
fn freeze(rng: &mut Rng) -> Value {
    let from = START + Span::minutes(rng.u64(..7 * 24 * 60));
    let until = from + Span::minutes(one_of(rng, [30, 6 * 60, 5 * 24 * 60]));
    if rng.bool() {
        return json!({"from": from.date_naive(), "until": until.date_naive(), "reason": "launch"});
    }
    json!({"from": time::show(from), "until": time::show(until)})
}
