//! Tests of which version a node is to get, given its policy and what its host is offered.

use models::{
    shadow::{Cause, Reason},
    time::Span,
};
use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, DAY, HOUR, v},
    plan,
};

/// The version that a node on 1.20.0 gets, under this `version` section of a policy.
fn target_under(version: Value, offered: &[&str]) -> Option<String> {
    let mut cluster = Cluster::new(1, json!({"version": version}));
    cluster.offer(offered);
    cluster.ordered_version("a")
}

#[test]
fn a_range_takes_its_newest_and_never_goes_back() {
    assert_eq!(target_under(json!({"allow": "1.20.x"}), &["1.21.0", "1.20.3", "1.20.1"]).unwrap(), "1.20.3");
    assert_eq!(target_under(json!({"allow": "~1.19"}), &["1.21.0", "1.19.5"]), None);
    assert_eq!(target_under(json!({"allow": "1.19.5"}), &["1.21.0", "1.19.5"]).unwrap(), "1.19.5");
}

#[test]
fn a_skipped_version_is_passed_over_for_the_next() {
    assert_eq!(target_under(json!({"skip": ["v1.21.0"]}), &["1.21.0", "1.20.0"]), None);
    assert_eq!(target_under(json!({"skip": ["v1.21.0"]}), &["1.21.1", "1.21.0"]).unwrap(), "1.21.1");
}

#[test]
fn a_version_as_image_names_spell_it_means_that_version() {
    let mut cluster = Cluster::new(1, json!({"version": {"skip": ["1.21.0-0a1b2c3d"]}}));
    cluster.assert_reason("a", Reason::UpToDate, "1.21.0");

    cluster.policy("all", json!({"version": {"allow": "v1.21.0-0a1b2c3d"}}));
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "");
    assert_eq!(cluster.status("a").current_version, "1.21.0");
}

#[test]
fn only_what_the_host_would_not_choose_is_pinned() {
    for (allow, pin) in [("1.21.0", false), ("1.20.3", true)] {
        let mut cluster = Cluster::new(1, json!({"version": {"allow": allow}}));
        cluster.offer(&["1.21.0", "1.20.3"]);
        cluster.run_until_stable();
        assert_eq!(cluster.shadow("a").spec.order().unwrap().pin, pin);
    }
}

#[test]
fn a_release_that_is_withdrawn_before_it_is_old_enough_is_never_installed() {
    let mut cluster = Cluster::new(1, json!({"version": {"minAge": "7d"}}));
    cluster.assert_reason("a", Reason::TooNew, "until Mon 8 Jun 12:00 UTC");
    assert_eq!(cluster.wakes_in(), Some(DAY.times(7)));
    cluster.wait(DAY.times(3));
    cluster.offer(&["1.20.0"]);
    assert_eq!(cluster.wait(DAY.times(5)), "");
    cluster.assert_reason("a", Reason::UpToDate, "runs 1.20.0");
}

#[test]
fn frequent_releases_do_not_starve_a_policy_that_lets_them_age() {
    let mut cluster = Cluster::new(1, json!({"version": {"minAge": "7d"}}));
    cluster.run_until_stable();
    cluster.wait(DAY.times(5));
    cluster.offer(&["1.22.0", "1.21.0"]);
    cluster.run_until_stable();
    cluster.wait(DAY.times(2));
    assert_eq!(cluster.ordered_version("a").unwrap(), "1.21.0");
}

#[test]
fn a_version_that_nobody_was_offered_has_no_age_and_causes_no_writes() {
    let mut cluster = Cluster::new(1, json!({"version": {"allow": "9.9.9", "ignoreWaves": true, "minAge": "1h"}}));
    cluster.assert_reason("a", Reason::NotOffered, "has not begun to count");
    assert_eq!(plan(&cluster.state, cluster.now + DAY).writes, []);
}

#[test]
fn a_version_that_is_first_heard_of_in_an_expedite_is_not_old() {
    let mut cluster = Cluster::new(1, json!({"expedite": {"version": "1.23.0", "until": "2026-06-02"}}));
    cluster.run_until_stable();
    assert_eq!(cluster.ledger().releases[&v("1.23.0")].first_seen, cluster.now);
}

#[test]
fn an_expedite_lapses() {
    let expedite = json!({"version": "1.19.0", "until": "2026-06-01T13:00:00Z"});
    let policy = json!({"expedite": expedite, "version": {"minAge": "7d"}, "rollout": {"maxUnavailable": 2}});
    let mut cluster = Cluster::new(2, policy);
    assert_eq!(cluster.run_until_stable(), "a", "the canary still goes alone");
    assert!(cluster.shadow("a").spec.order().unwrap().ignore_waves);
    cluster.now = cluster.now + HOUR;
    cluster.assert_reason("b", Reason::TooNew, "1.21.0");
}

#[test]
fn a_policy_waits_for_those_it_comes_after_and_late_joiners_do_not_reopen_them() {
    let mut cluster = Cluster::new(2, json!({"version": {"after": ["staging"]}}));
    cluster.assert_reason("b", Reason::AwaitingPolicy, "does not exist");
    cluster.policy("staging", json!({"priority": 1, "nodeSelector": {"matchLabels": {"pool": "staging"}}}));
    cluster.join("a", json!({"pool": "staging"}));
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.wait(Span::seconds(5));
    cluster.join("c", json!({"pool": "staging"}));
    assert_eq!(cluster.reboot("a"), "bc");
}

#[test]
fn production_follows_staging_once_the_release_is_old_enough() {
    let selector = json!({"matchLabels": {"pool": "staging"}});
    let staging = |min_age: &str| json!({"priority": 1, "nodeSelector": selector, "version": {"minAge": min_age}});
    let mut cluster = Cluster::new(2, json!({"version": {"after": ["staging"]}}));
    cluster.generate_default_policy(json!({}));
    cluster.policy("staging", staging("7d"));
    cluster.join("c", json!({"pool": "staging"}));
    cluster.assert_reason("c", Reason::TooNew, "1.21.0 is too new until");
    cluster.assert_reason("a", Reason::AwaitingPolicy, "policy staging has not finished");

    cluster.policy("staging", staging("3s"));
    assert_eq!(cluster.run_for(Span::seconds(3)), "c");
    assert_eq!(cluster.reboot("c"), "a");
    assert_eq!(cluster.reboot("a"), "b");
    assert_eq!(cluster.reboot("b"), "");
    assert_eq!(cluster.policy_status("default").nodes, 0);
}

#[test]
fn a_halted_release_does_not_set_off_a_rollout_of_the_one_before() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.offer(&["1.21.0", "1.20.5"]);
    cluster.run_until_stable();
    cluster.report_failure("a", Cause::FellBack, "fell back");
    assert!(cluster.is_halted());
    assert_eq!(cluster.ordered_version("b"), None);
}
