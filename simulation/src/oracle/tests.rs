//! Each oracle can fail: a history that breaks its promise is found, and one that differs in a single fact is not.

use serde_json::json;

use super::*;

/// Monday, 1 June 2026, at noon.
fn minute(minutes: i64) -> Time {
    "2026-06-01T12:00:00Z".parse::<Time>().unwrap() + TimeDelta::minutes(minutes)
}

fn version(minor: u64) -> Version {
    Version::new(1, minor, 0)
}

/// Nodes `a`, `b` and `c` on 1.20.0 under one policy, and 1.21.0 published.
fn fleet(spec: Value) -> History {
    let mut history = History { lag: TimeDelta::seconds(5), recovery: TimeDelta::minutes(15), ..History::default() };
    history.policies.set(minute(0), vec![Policy::read(&json!({"metadata": {"name": "all"}, "spec": spec}))]);
    history.releases.insert(version(21), Release { published: minute(0), ..Release::default() });
    for name in ["a", "b", "c"] {
        history.edit(name, 0, |node| {
            node.labels = Rc::new([(MANAGED_LABEL, "2.0.0"), ("zone", name)].map(|(k, v)| (k.into(), v.into())).into());
            node.running = Some(version(20));
            node.has_replicas = true;
        });
    }
    history
}

impl History {
    fn edit(&mut self, name: &str, at: i64, edit: impl FnOnce(&mut Node)) {
        let timeline = self.nodes.entry(name.into()).or_default();
        let mut node = timeline.latest().clone();
        edit(&mut node);
        timeline.set(minute(at), node);
    }

    /// Takes a node out of service for five minutes.
    fn update(&mut self, name: &str, at: i64, minor: u64) {
        self.edit(name, at, |node| (node.attempt, node.cordoned) = (Some((at.to_string(), version(minor))), true));
        self.edit(name, at + 5, |node| {
            (node.attempt, node.cordoned, node.running) = (None, false, Some(version(minor)))
        });
    }

    fn release(&mut self) -> &mut Release {
        self.releases.entry(version(21)).or_default()
    }

    fn objections(&self) -> Vec<&'static str> {
        self.review().into_iter().map(|violation| violation.oracle).collect()
    }
}

/// Builds a history that keeps the promise, and one that breaks it.
#[track_caller]
fn only_objects_when_broken(oracle: &str, history: impl Fn(bool) -> History) {
    assert_eq!(history(false).review(), []);
    assert_eq!(history(true).objections().first(), Some(&oracle));
}

#[test]
fn a_limit_or_a_topology_is_broken() {
    for strict in [json!({"maxUnavailable": "50%"}), json!({"maxUnavailable": 2, "topologyKey": "zone"})] {
        only_objects_when_broken("limit", |broken| {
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
        only_objects_when_broken("canary", |broken| {
            let mut history = fleet(json!({"rollout": {"canary": {"soak": "2m"}}}));
            history.edit("a", 9, |node| node.harmed_by = (broken && harmed).then(|| version(21)));
            history.update("a", 10, 21);
            history.update("b", if broken && !harmed { 16 } else { 17 }, 21);
            history
        });
    }
}

#[test]
fn a_return_to_an_earlier_version_has_no_canary() {
    only_objects_when_broken("canary", |broken| {
        let mut history = fleet(json!({"rollout": {"maxUnavailable": 2}}));
        for (at, minor) in [(10, 21), (30, 22), (50, 21)] {
            history.update("a", at, minor);
            history.update("b", if broken && at == 50 { 51 } else { at + 6 }, minor);
        }
        history
    });
}

#[test]
fn a_cordon_is_out_of_hours() {
    let in_paris =
        json!({"timeZone": "Europe/Paris", "windows": [{"days": ["Mon"], "start": "15:00", "duration": "1h"}]});
    for (spec, too_early, allowed) in [
        (json!({"schedule": in_paris}), 59, 60),
        (json!({"schedule": {"freezes": [{"from": "2026-06-01", "until": "2026-06-01"}]}}), 719, 720),
        (json!({"version": {"minAge": "1h"}}), 59, 60),
        (json!({"schedule": {"windows": [{"cron": "0 13 * * *"}]}, "version": {"minAge": "2h"}}), 121, 25 * 60),
    ] {
        only_objects_when_broken("only when allowed", |broken| {
            let mut history = fleet(spec.clone());
            history.update("a", if broken { too_early } else { allowed }, 21);
            history
        });
    }
}

#[test]
fn a_trigger_is_used_after_a_long_hold() {
    only_objects_when_broken("only when allowed", |broken| {
        let mut history = fleet(json!({"schedule": {"windows": [{"cron": "0 13 * * Mon"}]}}));
        history.edit("a", 70, |node| node.held = true);
        history.edit("a", if broken { 131 } else { 129 }, |node| node.held = false);
        history.update("a", 600, 21);
        history
    });
}

#[test]
fn the_default_policy_adopts_a_node_too_soon() {
    only_objects_when_broken("only when allowed", |broken| {
        let mut history = fleet(json!({}));
        let metadata = json!({"name": "default", "labels": {"brupop.bottlerocket.aws/generated": "true"}});
        history.policies.set(minute(10), vec![Policy::read(&json!({"metadata": metadata}))]);
        history.update("a", 24 * 60 + if broken { 9 } else { 10 }, 21);
        history
    });
}

#[test]
fn a_good_release_is_halted() {
    only_objects_when_broken("good release", |broken| {
        let mut history = fleet(json!({}));
        history.update("a", 10, 21);
        history.edit(if broken { "b" } else { "a" }, 20, |node| node.singled_out = ["web"].into());
        history.release().halted.set(minute(30), true);
        history
    });
}

#[test]
fn a_halt_ends_too_soon_after_the_recovery() {
    only_objects_when_broken("halt stands", |broken| {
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
    only_objects_when_broken("contained", |broken| {
        let mut history = fleet(json!({}));
        history.update("a", 10, 21);
        history.edit("a", 20, |node| node.harmed_by = Some(version(21)));
        history.update("b", if broken { 31 } else { 29 }, 21);
        history
    });
}

#[test]
fn late_trouble_rolls_a_node_back() {
    only_objects_when_broken("late rollback", |broken| {
        let mut history = fleet(json!({"failure": {"action": "Rollback"}}));
        history.update("a", 10, 21);
        history.edit("a", if broken { 26 } else { 24 }, |node| node.troubled = true);
        history.update("a", 60, 20);
        history
    });
}
