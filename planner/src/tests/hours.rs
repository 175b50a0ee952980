//! Triggers, lost policies, and the life of a rollout.

use models::shadow::{Cause, Failure};

use super::*;
use crate::cluster::GateReading;

const HOUR: Span = Span::minutes(60);
/// From the start of every test, on Monday at noon, to the firing on Saturday at two.
const TO_SATURDAY: Span = Span::minutes((4 * 24 + 14) * 60);
const NEXT_SATURDAY: &str = "until 2026-06-13T02:00:00Z";

fn on_saturdays(mut spec: Value) -> Value {
    spec["schedule"] = json!({"windows": [{"cron": "0 2 * * Sat"}]});
    spec
}

#[test]
fn a_firing_does_not_count_for_a_release_that_was_too_young() {
    let mut cluster = Cluster::new(1, on_saturdays(json!({"version": {"minAge": "7d"}})));
    assert_eq!(cluster.pass_time(DAY.times(8)), "");
    cluster.says("a", Reason::OutsideWindow, NEXT_SATURDAY);
    assert_eq!(cluster.pass_time(Span::minutes((3 * 24 + 14) * 60)), "a");
}

#[test]
fn nor_for_a_node_that_anything_else_held_back_at_that_moment() {
    let obstacles: [fn(&mut Cluster, bool); 5] = [
        |cluster, on| cluster.world.ledger.paused = on.then(String::new),
        |cluster, on| cluster.node("a").hold = on.then(String::new),
        |cluster, on| cluster.node("a").ready_since = (!on).then_some(cluster.now),
        |cluster, on| cluster.report("a").check_error = on.then(|| "no route".into()),
        |cluster, on| {
            cluster.policy("all", on_saturdays(json!({"version": {"after": Vec::from_iter(on.then_some("x"))}})))
        },
    ];
    for obstacle in obstacles {
        let mut cluster = Cluster::new(1, on_saturdays(json!({})));
        cluster.pass_time(DAY);
        obstacle(&mut cluster, true);
        cluster.pass_time(Span::minutes((3 * 24 + 14) * 60 + 1));
        obstacle(&mut cluster, false);
        cluster.says("a", Reason::OutsideWindow, NEXT_SATURDAY);
    }
}

#[test]
fn a_firing_outlasts_any_wait_for_a_turn_and_an_hour_of_anything_else() {
    for (minutes, admitted) in [(59, "b"), (61, "")] {
        let mut cluster = Cluster::new(2, on_saturdays(json!({"rollout": {"canary": {"soak": "2d"}}})));
        assert_eq!(cluster.pass_time(TO_SATURDAY), "a");
        cluster.reboot("a");
        cluster.node("b").hold = Some(String::new());
        cluster.pass_time(Span::minutes(minutes));
        cluster.node("b").hold = None;
        assert_eq!(cluster.pass_time(Span::minutes(48 * 60 - minutes)), admitted);
    }
}

#[test]
fn a_gate_is_judged_in_the_hour_after_the_firing() {
    for (minutes, admitted) in [(59, "a"), (61, "")] {
        let gates = json!({"prometheus": [{"name": "quiet", "url": "http://prometheus", "query": "ALERTS"}]});
        let mut cluster = Cluster::new(1, on_saturdays(json!({"gates": gates})));
        assert_eq!(cluster.pass_time(TO_SATURDAY + Span::minutes(minutes)), "");
        let gate = cluster.world.policies["all"].rules.as_ref().unwrap().prometheus[0].clone();
        cluster.world.gates.insert(gate, GateReading { at: cluster.now, closed: None });
        assert_eq!(cluster.settle(), admitted);
    }
}

#[test]
fn a_reading_from_before_the_firing_opens_no_gate() {
    let gates = json!({"prometheus": [{"name": "quiet", "url": "http://prometheus", "query": "ALERTS"}]});
    let mut cluster = Cluster::new(1, on_saturdays(json!({"gates": gates})));
    cluster.pass_time(TO_SATURDAY);
    let gate = cluster.world.policies["all"].rules.as_ref().unwrap().prometheus[0].clone();
    let at = cluster.now - Span::seconds(1).duration();
    cluster.world.gates.insert(gate, GateReading { at, closed: None });
    cluster.says("a", Reason::GateClosed, "not been read yet");
}

#[test]
fn a_firing_lapses_in_an_hour_with_no_controller() {
    for (minutes, admitted) in [(59, "a"), (61, "")] {
        let mut cluster = Cluster::new(1, on_saturdays(json!({})));
        cluster.settle();
        assert_eq!(cluster.wait(TO_SATURDAY + Span::minutes(minutes)), admitted);
    }
    let mut cluster = Cluster::new(2, on_saturdays(json!({"rollout": {"canary": {"soak": "1h"}}})));
    cluster.pass_time(TO_SATURDAY);
    cluster.reboot("a");
    assert_eq!(cluster.wait(DAY), "");
    cluster.says("b", Reason::OutsideWindow, NEXT_SATURDAY);
}

fn generate_default(cluster: &mut Cluster) {
    cluster.policy("default", json!({}));
    cluster.world.policies.get_mut("default").unwrap().generated = true;
}

#[test]
fn a_node_that_loses_its_policy_waits_before_the_default_adopts_it() {
    for name in ["all", "default"] {
        let mut cluster = Cluster::new(1, json!({}));
        cluster.world.policies.clear();
        cluster.policy(name, json!({"paused": true}));
        cluster.settle();
        cluster.world.policies.clear();
        generate_default(&mut cluster);
        cluster.join("b", json!({}));
        cluster.says("a", Reason::NoPolicy, "takes over at 2026-06-02T12:00:00Z");
        assert_eq!(cluster.reboot("b"), "", "a node that never had another policy does not wait");
        assert_eq!(cluster.pass_time(DAY), "a");
    }
}

#[test]
fn the_rules_that_are_kept_for_a_users_default_do_not_pass_to_nodes_of_the_generated_one() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.world.policies.clear();
    cluster.policy("default", json!({"rollout": {"soak": "30d", "canary": {"nodes": 0}}}));
    cluster.settle();
    assert_eq!(cluster.reboot("a"), "a");
    cluster.policy("default", json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}));
    cluster.world.policies.get_mut("default").unwrap().generated = true;
    cluster.join("b", json!({}));
    assert_eq!(cluster.settle(), "ab");
    assert_eq!(cluster.reboot("b"), "a", "only a soaks");
}

#[test]
fn never_is_not_a_time() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.world.fleet.adopt_after = None;
    cluster.settle();
    cluster.world.policies.clear();
    generate_default(&mut cluster);
    cluster.says("a", Reason::NoPolicy, "adoptAfter is never");
    assert_eq!(cluster.wakes_in(), None);

    cluster.policy("all", json!({}));
    cluster.edited_pod("web1", "a", "ready", |pod| {
        pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"})
    });
    cluster.says("a", Reason::Blocked, "do-not-disrupt");
    assert_eq!(cluster.wakes_in(), None);
}

#[test]
fn a_committed_attempt_keeps_the_rules_of_a_policy_that_is_deleted_or_broken() {
    let losses: [fn(&mut Cluster); 2] = [
        |cluster| _ = cluster.world.policies.remove("all"),
        |cluster| cluster.policy("all", json!({"version": {"minAge": "soon"}})),
    ];
    for lose in losses {
        let rules =
            json!({"rollout": {"soak": "1h"}, "hooks": {"afterReboot": ["smoke"]}, "failure": {"healthTimeout": "2h"}});
        let mut cluster = Cluster::new(1, rules);
        generate_default(&mut cluster);
        cluster.world.hook_templates.insert("smoke".into());
        cluster.settle();
        cluster.node("a").ready_since = None;
        forecast::arrive(&mut cluster.world, "a", cluster.now);
        lose(&mut cluster);
        cluster.pass_time(HOUR);
        assert!(!cluster.is_halted());
        cluster.node("a").ready_since = Some(cluster.now);
        assert_eq!((cluster.pass_time(Span::minutes(59)), cluster.world.hooks.len()), ("a".into(), 1));
        assert_eq!(cluster.pass_time(Span::minutes(1)), "");
        assert_eq!(cluster.world.ledger.extensions, Default::default());
    }
}

/// Both nodes are updated, and then a workload halts the release, which is retried.
fn retried_after_its_finish() -> Cluster {
    let mut cluster = Cluster::new(2, json!({"rollout": {"maxUnavailable": 2}}));
    cluster.pod("web1", "b", "ready");
    cluster.settle();
    cluster.reboot("a");
    cluster.pod("web1", "b", "gone");
    cluster.reboot("b");
    cluster.pod("web2", "a", "crashing");
    cluster.wait(Span::minutes(2));
    assert!(cluster.is_halted() && cluster.has_finished("1.21.0"));
    cluster.world.ledger.retry = Some("1.21.0".into());
    cluster.wait(HOUR);
    cluster
}

#[test]
fn nodes_that_join_after_the_retry_of_a_finished_rollout_get_a_canary_and_then_follow() {
    let mut cluster = retried_after_its_finish();
    cluster.pod("web2", "a", "gone");
    ["c", "d"].iter().for_each(|node| cluster.join(node, json!({})));
    assert_eq!(cluster.settle(), "c");
    assert_eq!(cluster.reboot("c"), "d");
}

#[test]
fn a_retry_that_leaves_no_node_to_be_the_canary_finishes_the_rollout() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.pod("web1", "a", "ready");
    cluster.settle();
    cluster.pod("web1", "a", "crashing");
    cluster.reboot("a");
    cluster.wait(Span::minutes(2));
    assert!(cluster.is_halted() && !cluster.has_finished("1.21.0"));
    cluster.world.ledger.retry = Some("1.21.0".into());
    assert!(cluster.has_finished("1.21.0"));
}

#[test]
fn a_retry_of_a_version_that_is_not_halted_changes_nothing() {
    let mut cluster = Cluster::new(3, json!({"failure": {"maxFailedNodes": 2}}));
    cluster.settle();
    cluster.reboot("a");
    cluster.report("b").progress.as_mut().unwrap().failure = Some(Failure::new(Cause::FellBack, "fell back"));
    cluster.settle();
    let before = cluster.world.ledger.ledger.clone();
    assert_eq!(before.releases[&v("1.21.0")].failures.len(), 1);
    cluster.world.ledger.retry = Some("1.21.0".into());
    cluster.settle();
    assert_eq!(cluster.world.ledger.ledger, before);
}

#[test]
fn going_back_to_an_earlier_version_begins_with_a_canary_and_holds_up_later_policies() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"maxUnavailable": 3}}));
    for offered in [&["1.21.0"][..], &["1.22.0", "1.21.0"]] {
        cluster.offer(offered);
        cluster.settle();
        cluster.reboot("a");
        cluster.reboot("bc");
        cluster.wait(HOUR);
    }
    cluster.join("d", json!({"pool": "later"}));
    let version = json!({"allow": "1.21.0", "after": ["all"]});
    cluster.policy(
        "later",
        json!({"priority": 1, "nodeSelector": {"matchLabels": {"pool": "later"}}, "version": version}),
    );
    cluster.policy("all", json!({"rollout": {"maxUnavailable": 3}, "version": {"allow": "1.21.0"}}));
    assert_eq!(cluster.settle(), "a");
    assert_eq!(cluster.reboot("a"), "bc");
    assert_eq!(cluster.reboot("bc"), "d");
}

#[test]
fn a_version_that_is_first_heard_of_in_an_expedite_is_not_old() {
    let mut cluster = Cluster::new(1, json!({"expedite": {"version": "1.23.0", "until": "2026-06-02"}}));
    cluster.settle();
    assert_eq!(cluster.world.ledger.ledger.releases[&v("1.23.0")].first_seen, cluster.now);
}

#[test]
fn a_node_brings_no_firing_along_from_another_policy() {
    let mut cluster =
        Cluster::new(2, on_saturdays(json!({"rollout": {"maxUnavailable": 3, "canary": {"soak": "2d"}}})));
    let monthly = json!({"windows": [{"cron": "0 2 1 * *"}]});
    cluster
        .policy("monthly", json!({"priority": 1, "nodeSelector": {"matchLabels": {"pool": "c"}}, "schedule": monthly}));
    cluster.join("c", json!({"pool": "c"}));
    cluster.pass_time(TO_SATURDAY);
    cluster.reboot("a");
    cluster.world.policies.remove("monthly");
    assert_eq!(cluster.pass_time(DAY.times(2)), "b");
}

#[test]
fn a_forecast_keeps_a_firing_through_a_long_soak() {
    let cluster = Cluster::new(2, on_saturdays(json!({"rollout": {"canary": {"soak": "1d"}}})));
    let forecast = forecast::forecast(cluster.world, cluster.now, Span::minutes(5), std::time::Duration::MAX);
    let starts = forecast.waves.iter().map(|wave| models::time::show(wave.starts));
    assert_eq!(Vec::from_iter(starts), ["2026-06-06T02:00:00Z", "2026-06-07T02:05:00Z"]);
}
