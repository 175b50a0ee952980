//! Tests of triggers: cron windows with no duration. A firing counts only for the nodes that were eligible at that
//! moment, and lapses for a node that anything but its turn holds back for over an hour.

use models::{
    shadow::Reason,
    time::{Span, Time},
};
use serde_json::{Value, json};

use crate::{
    cluster::GateReading,
    fixture::{Cluster, DAY},
};

/// The time from the start of every test, on Monday at noon, to the firing on Saturday at two.
const TO_SATURDAY: Span = Span::minutes((4 * 24 + 14) * 60);
/// What a node says once it has missed that firing.
const NEXT_SATURDAY: &str = "next window Sat 13 Jun 02:00 UTC";

/// Adds a trigger for Saturdays at two to the spec of a policy.
fn on_saturdays(mut spec: Value) -> Value {
    spec["schedule"] = json!({"windows": [{"cron": "0 2 * * Sat"}]});
    spec
}

fn gated_on_saturdays() -> Value {
    let gate = json!({"name": "quiet", "url": "http://prometheus", "query": "ALERTS"});
    on_saturdays(json!({"gates": {"prometheus": [gate]}}))
}

/// Stores a reading, taken at `at`, which found the gate of the policy `all` open.
fn open_gate(cluster: &mut Cluster, at: Time) {
    let gate = cluster.state.policies["all"].gates[0].clone();
    cluster.state.gates.insert(gate, GateReading { at, value: None });
}

#[test]
fn a_trigger_takes_the_nodes_that_were_waiting_however_long_they_take() {
    let mut cluster = Cluster::new(2, json!({"schedule": {"windows": [{"cron": "0 18 * * Mon"}]}}));
    assert_eq!(cluster.run_until_stable(), "");
    assert_eq!(cluster.wait(Span::minutes(6 * 60 + 1)), "a");
    cluster.join("c", json!({}));

    // A check that fails for a while does not cost a node its place.
    cluster.report("b").check_error = Some("no route".into());
    assert_eq!(cluster.reboot("a"), "");
    cluster.run_for(Span::minutes(30));
    cluster.report("b").check_error = None;
    assert_eq!(cluster.run_until_stable(), "b");
    cluster.assert_reason("c", Reason::OutsideWindow, "next window Mon 8 Jun 18:00 UTC");
}

#[test]
fn a_new_trigger_does_not_fire_for_the_past_and_one_that_is_over_says_so() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.run_until_stable();
    cluster.wait(DAY.times(3));
    cluster.policy("all", json!({"schedule": {"windows": [{"cron": "0 18 * * Mon"}]}}));
    assert_eq!(cluster.run_until_stable(), "");
    cluster.policy("all", json!({"schedule": {"windows": [{"cron": "0 0 18 * * * 2020"}]}}));
    cluster.assert_reason("a", Reason::OutsideWindow, "never opens again");
}

#[test]
fn a_firing_does_not_count_for_a_release_that_was_too_young() {
    let mut cluster = Cluster::new(1, on_saturdays(json!({"version": {"minAge": "7d"}})));
    assert_eq!(cluster.run_for(DAY.times(8)), "");
    cluster.assert_reason("a", Reason::OutsideWindow, NEXT_SATURDAY);
    assert_eq!(cluster.run_for(Span::minutes((3 * 24 + 14) * 60)), "a");
}

/// Something that holds the node `a` back, with the way to end it.
struct Blocker {
    begin: fn(&mut Cluster),
    end: fn(&mut Cluster),
}

#[test]
fn a_firing_does_not_count_for_a_node_that_anything_else_held_back_at_that_moment() {
    let blockers = [
        Blocker { begin: |cluster| cluster.pause_fleet(), end: |cluster| cluster.state.ledger.paused = None },
        Blocker { begin: |cluster| cluster.hold("a"), end: |cluster| cluster.node("a").hold = None },
        Blocker { begin: |cluster| cluster.set_not_ready("a"), end: |cluster| cluster.set_ready("a") },
        Blocker {
            begin: |cluster| cluster.report("a").check_error = Some("no route".into()),
            end: |cluster| cluster.report("a").check_error = None,
        },
        Blocker {
            begin: |cluster| cluster.policy("all", on_saturdays(json!({"version": {"after": ["x"]}}))),
            end: |cluster| cluster.policy("all", on_saturdays(json!({"version": {"after": []}}))),
        },
    ];
    for Blocker { begin, end } in blockers {
        let mut cluster = Cluster::new(1, on_saturdays(json!({})));
        cluster.run_for(DAY);
        begin(&mut cluster);
        // The run ends one minute after the firing.
        cluster.run_for(Span::minutes((3 * 24 + 14) * 60 + 1));
        end(&mut cluster);
        cluster.assert_reason("a", Reason::OutsideWindow, NEXT_SATURDAY);
    }
}

#[test]
fn a_firing_outlasts_any_wait_for_a_turn_and_an_hour_of_anything_else() {
    for (minutes, admitted) in [(59, "b"), (61, "")] {
        let mut cluster = Cluster::new(2, on_saturdays(json!({"rollout": {"canary": {"soak": "2d"}}})));
        assert_eq!(cluster.run_for(TO_SATURDAY), "a");
        cluster.reboot("a");
        cluster.hold("b");
        cluster.run_for(Span::minutes(minutes));
        cluster.node("b").hold = None;
        assert_eq!(cluster.run_for(Span::minutes(48 * 60 - minutes)), admitted);
    }
}

#[test]
fn a_gate_must_open_in_the_hour_after_the_firing() {
    for (minutes, admitted) in [(59, "a"), (61, "")] {
        let mut cluster = Cluster::new(1, gated_on_saturdays());
        assert_eq!(cluster.run_for(TO_SATURDAY + Span::minutes(minutes)), "");
        let now = cluster.now;
        open_gate(&mut cluster, now);
        assert_eq!(cluster.run_until_stable(), admitted);
    }
}

#[test]
fn a_reading_from_before_the_firing_opens_no_gate() {
    let mut cluster = Cluster::new(1, gated_on_saturdays());
    cluster.run_for(TO_SATURDAY);
    let before_the_firing = cluster.now - Span::seconds(1).duration();
    open_gate(&mut cluster, before_the_firing);
    cluster.assert_reason("a", Reason::GateClosed, "not been read yet");
}

#[test]
fn a_firing_lapses_in_an_hour_with_no_controller() {
    for (minutes, admitted) in [(59, "a"), (61, "")] {
        let mut cluster = Cluster::new(1, on_saturdays(json!({})));
        cluster.run_until_stable();
        assert_eq!(cluster.wait(TO_SATURDAY + Span::minutes(minutes)), admitted);
    }

    // The firing also lapses for a node that was already waiting for its turn.
    let mut cluster = Cluster::new(2, on_saturdays(json!({"rollout": {"canary": {"soak": "1h"}}})));
    cluster.run_for(TO_SATURDAY);
    cluster.reboot("a");
    assert_eq!(cluster.wait(DAY), "");
    cluster.assert_reason("b", Reason::OutsideWindow, NEXT_SATURDAY);
}

#[test]
fn a_node_brings_no_firing_along_from_another_policy() {
    let rollout = json!({"maxUnavailable": 3, "canary": {"soak": "2d"}});
    let mut cluster = Cluster::new(2, on_saturdays(json!({"rollout": rollout})));
    let monthly = json!({
        "priority": 1,
        "nodeSelector": {"matchLabels": {"pool": "c"}},
        "schedule": {"windows": [{"cron": "0 2 1 * *"}]},
    });
    cluster.policy("monthly", monthly);
    cluster.join("c", json!({"pool": "c"}));
    cluster.run_for(TO_SATURDAY);
    cluster.reboot("a");
    cluster.state.policies.remove("monthly");
    assert_eq!(cluster.run_for(DAY.times(2)), "b");
}
