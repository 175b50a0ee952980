//! Tests of when a rollout needs a canary, and when that canary has passed.

use models::{shadow::Reason, time::Span};
use serde_json::json;

use crate::fixture::{Cluster, HOUR};

#[test]
fn the_canary_goes_alone_and_soaks_and_then_every_free_slot_is_filled() {
    let rollout = json!({"maxUnavailable": "35%", "canary": {"nodes": 2, "soak": "30m"}});
    let mut cluster = Cluster::new(10, json!({"rollout": rollout}));
    assert_eq!(cluster.run_until_stable(), "ab");
    assert_eq!(cluster.reboot("ab"), "");
    cluster.assert_reason("c", Reason::Queued, "soaks until Mon 1 Jun 12:30 UTC");
    assert_eq!(cluster.wait(Span::minutes(30)), "cde");
    assert_eq!(cluster.reboot("d"), "cef");
}

#[test]
fn going_back_to_an_earlier_version_begins_with_a_canary_and_holds_up_later_policies() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"maxUnavailable": 3}}));
    for offered in [&["1.21.0"][..], &["1.22.0", "1.21.0"]] {
        cluster.offer(offered);
        cluster.run_until_stable();
        cluster.reboot("a");
        cluster.reboot("bc");
        cluster.wait(HOUR);
    }

    cluster.join("d", json!({"pool": "later"}));
    let version = json!({"allow": "1.21.0", "after": ["all"]});
    let selector = json!({"matchLabels": {"pool": "later"}});
    cluster.policy("later", json!({"priority": 1, "nodeSelector": selector, "version": version}));
    cluster.policy("all", json!({"rollout": {"maxUnavailable": 3}, "version": {"allow": "1.21.0"}}));
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "bc");
    assert_eq!(cluster.reboot("bc"), "d");
}

#[test]
fn a_brief_return_to_an_earlier_version_does_not_cut_the_soak_of_a_canary_short() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.run_until_stable();
    for node in ["a", "b", "c"] {
        cluster.reboot(node);
    }
    cluster.wait(HOUR);
    let policy = |allow: &str| json!({"rollout": {"canary": {"soak": "3h"}}, "version": {"allow": allow}});
    cluster.policy("all", policy("1.22.0"));
    cluster.offer(&["1.22.0", "1.21.0"]);
    assert_eq!(cluster.run_until_stable(), "a");
    assert_eq!(cluster.reboot("a"), "");

    // One pass under the earlier version is enough to begin that version's rollout again.
    cluster.wait(HOUR);
    cluster.policy("all", policy("1.21.0"));
    cluster.apply(cluster.plan());
    cluster.policy("all", policy("1.22.0"));
    assert_eq!(cluster.run_for(HOUR), "");
    assert_eq!(cluster.run_for(HOUR), "b");
}
