//! Shows that each oracle can fail. Each test builds two histories that differ in a single fact, and the oracle must
//! report only the one that breaks its promise.

use std::rc::Rc;

use chrono::TimeDelta;
use semver::Version;
use serde_json::{Value, json};

use super::{
    AdmittedAttempt, History, Node, Policy, Release, RollbackOf, RollbackRequest, history::MANAGED_LABEL,
    timeline::Time,
};

/// The time that many minutes after noon on Monday, 1 June 2026.
fn minute(minutes: i64) -> Time {
    "2026-06-01T12:00:00Z".parse::<Time>().unwrap() + TimeDelta::minutes(minutes)
}

fn version(minor: u64) -> Version {
    Version::new(1, minor, 0)
}

/// Nodes `a`, `b` and `c` on 1.20.0 under one policy, each in a zone of its own. 1.21.0 is published.
fn fleet(spec: Value) -> History {
    let mut history = History { lag: TimeDelta::seconds(5), recovery: TimeDelta::minutes(15), ..History::default() };
    let policy = Policy::read(&json!({"metadata": {"name": "all"}, "spec": spec}), minute(0));
    history.policies.set(minute(0), vec![policy]);
    history.releases.insert(version(21), Release { published: minute(0), ..Release::default() });
    for name in ["a", "b", "c"] {
        history.edit(name, 0, |node| {
            let labels = Rc::make_mut(&mut node.labels);
            labels.insert(MANAGED_LABEL.into(), "2.0.0".into());
            labels.insert("zone".into(), name.into());
            node.created = Some(minute(0));
            node.running = Some(version(20));
            node.has_replicas = true;
        });
    }
    history
}

impl History {
    /// Changes the facts of a node from the minute `at` on.
    fn edit(&mut self, name: &str, at: i64, edit: impl FnOnce(&mut Node)) {
        let timeline = self.nodes.entry(name.into()).or_default();
        let mut node = timeline.latest().clone();
        edit(&mut node);
        timeline.set(minute(at), node);
    }

    /// Updates a node to 1.`minor`.0, which takes it out of service for five minutes from the minute `at`.
    fn update(&mut self, name: &str, at: i64, minor: u64) {
        self.edit(name, at, |node| {
            node.attempt = Some(AdmittedAttempt { id: at.to_string(), version: version(minor) });
            node.cordoned = true;
        });
        self.edit(name, at + 5, |node| {
            node.attempt = None;
            node.cordoned = false;
            node.running = Some(version(minor));
        });
    }

    /// The release 1.21.0.
    fn release(&mut self) -> &mut Release {
        self.releases.entry(version(21)).or_default()
    }

    fn violated_oracles(&self) -> Vec<&'static str> {
        self.review().into_iter().map(|violation| violation.oracle).collect()
    }
}

/// Checks that no oracle reports `history(false)`, and that `oracle` is the first to report `history(true)`.
#[track_caller]
fn assert_reported_only_when_broken(oracle: &str, history: impl Fn(bool) -> History) {
    assert_eq!(history(false).review(), []);
    assert_eq!(history(true).violated_oracles().first(), Some(&oracle));
}

#[test]
fn a_limit_or_a_topology_is_broken() {
    for strict in [json!({"maxUnavailable": "50%"}), json!({"maxUnavailable": 2, "topologyKey": "zone"})] {
        assert_reported_only_when_broken("limit", |broken| {
            let mut rollout = if broken { strict.clone() } else { json!({"maxUnavailable": 2}) };
            rollout["canary"] = json!({"nodes": 0});
            let mut history = fleet(json!({"rollout": rollout}));
            history.update("a", 10, 21);
            history.update("b", 12, 21);
            history
        });
    }
}

#[test]
fn a_node_goes_before_the_canary_has_soaked_or_after_it_came_back_harmed() {
    for harmed in [false, true] {
        assert_reported_only_when_broken("canary", |broken| {
            let mut history = fleet(json!({"rollout": {"canary": {"soak": "2m"}}}));
            if broken && harmed {
                history.edit("a", 9, |node| node.harmed_by = Some(version(21)));
            }
            history.update("a", 10, 21);
            history.update("b", if broken && !harmed { 16 } else { 17 }, 21);
            history
        });
    }
}

#[test]
fn a_return_to_an_earlier_version_has_no_canary() {
    assert_reported_only_when_broken("canary", |broken| {
        let mut history = fleet(json!({"rollout": {"maxUnavailable": 2}}));
        for (at, minor) in [(10, 21), (30, 22), (50, 21)] {
            history.update("a", at, minor);
            history.update("b", if broken && at == 50 { 51 } else { at + 6 }, minor);
        }
        history
    });
}

/// Checks that a policy forbids a cordon at the minute `too_early`, and allows one at the minute `allowed`.
#[track_caller]
fn assert_cordon_must_wait(spec: Value, too_early: i64, allowed: i64) {
    assert_reported_only_when_broken("only when allowed", |broken| {
        let mut history = fleet(spec.clone());
        history.update("a", if broken { too_early } else { allowed }, 21);
        history
    });
}

#[test]
fn a_node_is_admitted_while_it_is_too_new() {
    assert_cordon_must_wait(json!({"rollout": {"minNodeAge": "10m"}}), 9, 10);
}

#[test]
fn a_cordon_is_out_of_hours() {
    let window = json!({"days": ["Mon"], "start": "15:00", "duration": "1h"});
    assert_cordon_must_wait(json!({"schedule": {"timeZone": "Europe/Paris", "windows": [window]}}), 59, 60);

    let freeze = json!({"from": "2026-06-01", "until": "2026-06-01"});
    assert_cordon_must_wait(json!({"schedule": {"freezes": [freeze]}}), 719, 720);

    assert_cordon_must_wait(json!({"version": {"minAge": "1h"}}), 59, 60);

    // The first firing comes while the version is too new, so the node has to wait for the next day's.
    let trigger = json!({"cron": "0 13 * * *"});
    assert_cordon_must_wait(json!({"schedule": {"windows": [trigger]}, "version": {"minAge": "2h"}}), 121, 25 * 60);
}

#[test]
fn a_trigger_is_used_after_a_long_hold() {
    assert_reported_only_when_broken("only when allowed", |broken| {
        let mut history = fleet(json!({"schedule": {"windows": [{"cron": "0 13 * * Mon"}]}}));
        history.edit("a", 70, |node| node.held = true);
        history.edit("a", if broken { 131 } else { 129 }, |node| node.held = false);
        history.update("a", 600, 21);
        history
    });
}

#[test]
fn the_default_policy_adopts_a_node_too_soon() {
    assert_reported_only_when_broken("only when allowed", |broken| {
        let mut history = fleet(json!({}));
        let metadata = json!({"name": "default", "labels": {"brupop.bottlerocket.aws/generated": "true"}});
        history.policies.set(minute(10), vec![Policy::read(&json!({"metadata": metadata}), minute(0))]);
        let adopted = 10 + 24 * 60;
        history.update("a", if broken { adopted - 1 } else { adopted }, 21);
        history
    });
}

#[test]
fn a_good_release_is_halted() {
    assert_reported_only_when_broken("good release", |broken| {
        let mut history = fleet(json!({}));
        history.update("a", 10, 21);
        history.edit(if broken { "b" } else { "a" }, 20, |node| node.unrelated_faults = ["web"].into());
        history.release().halted.set(minute(30), true);
        history
    });
}

#[test]
fn a_halt_ends_too_soon_after_the_recovery() {
    assert_reported_only_when_broken("halt stands", |broken| {
        let mut history = fleet(json!({}));
        history.release().bad.set(minute(0), true);
        history.release().halted.set(minute(30), true);
        history.release().bad.set(minute(40), false);
        history.release().halted.set(minute(if broken { 54 } else { 55 }), false);
        history
    });
}

#[test]
fn a_release_goes_on_although_it_does_harm() {
    assert_reported_only_when_broken("contained", |broken| {
        let mut history = fleet(json!({}));
        history.update("a", 10, 21);
        history.edit("a", 20, |node| node.harmed_by = Some(version(21)));
        history.update("b", if broken { 31 } else { 29 }, 21);
        history
    });
}

#[test]
fn a_late_failure_rolls_a_node_back() {
    assert_reported_only_when_broken("late rollback", |broken| {
        let mut history = fleet(json!({"failure": {"action": "Rollback"}}));
        history.update("a", 10, 21);
        history.edit("a", if broken { 26 } else { 24 }, |node| node.unhealthy = true);
        history.update("a", 60, 20);
        history
    });
}

/// `a` gets 1.21.0 in a window that closes at 12:30. At 13:00 somebody asks to roll `node` back.
fn with_rollback_request(node: &str) -> History {
    let mut history = fleet(json!({"schedule": {"windows": [{"start": "12:00", "duration": "30m"}]}}));
    history.update("a", 10, 21);
    history.release().rollbacks.push(RollbackRequest { at: minute(60), of: RollbackOf::Node(node.into()) });
    history
}

#[test]
fn a_node_rolls_back_that_nobody_has_named() {
    assert_reported_only_when_broken("only when allowed", |broken| {
        let mut history = with_rollback_request(if broken { "b" } else { "a" });
        history.release().halted.set(minute(60), true);
        history.update("a", 62, 20);
        history
    });
}

#[test]
fn a_requested_rollback_does_not_halt_its_release_until_the_retry() {
    for was_ever_halted in [false, true] {
        assert_reported_only_when_broken("halt stands", |broken| {
            let mut history = with_rollback_request("a");
            if was_ever_halted || !broken {
                history.release().halted.set(minute(60), true);
                history.release().halted.set(minute(200), false);
            }
            if !broken {
                history.release().retries.push(minute(200));
            }
            history
        });
    }
}

#[test]
fn a_node_goes_before_a_pause_has_lapsed() {
    assert_reported_only_when_broken("only when allowed", |broken| {
        let until = json!({"until": minute(if broken { 30 } else { 5 })});
        let annotations = json!({"brupop.bottlerocket.aws/paused": until.to_string()});
        let object = json!({"metadata": {"name": "all", "annotations": annotations}, "spec": {}});
        let mut history = fleet(json!({}));
        history.policies.set(minute(6), vec![Policy::read(&object, minute(6))]);
        history.update("a", 10, 21);
        history
    });
}

#[test]
fn a_batch_is_larger_than_its_growth_allows() {
    assert_reported_only_when_broken("limit", |broken| {
        let mut history = fleet(json!({"rollout": {"maxUnavailable": 3, "growth": 2, "canary": {"nodes": 0}}}));
        history.update("a", 10, 21);
        history.update("b", if broken { 12 } else { 20 }, 21);
        history.update("c", 21, 21);
        history
    });
}

#[test]
fn a_version_is_promoted_before_it_has_soaked() {
    assert_reported_only_when_broken("only when allowed", |broken| {
        let policy =
            |name: &str, spec: Value| Policy::read(&json!({"metadata": {"name": name}, "spec": spec}), minute(0));
        let staging = policy("staging", json!({"priority": 1, "nodeSelector": {"matchLabels": {"zone": "a"}}}));
        let production = policy("production", json!({"version": {"after": ["staging"], "afterSoak": "1h"}}));
        let mut history = fleet(json!({}));
        history.policies.set(minute(1), vec![staging, production]);
        history.update("a", 10, 21);
        history.update("b", if broken { 30 } else { 80 }, 21);
        history
    });
}
