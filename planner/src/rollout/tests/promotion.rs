//! From when `version.afterSoak` counts.

use serde_json::json;

use crate::fixture::{Cluster, DAY, HOUR};

/// `a` waits for two days after the policy `staging`, whose node is `s`.
fn behind_staging() -> Cluster {
    let mut cluster = Cluster::new(1, json!({"version": {"after": ["staging"], "afterSoak": "2d"}}));
    cluster.join("s", json!({"pool": "staging"}));
    cluster.policy("staging", json!({"priority": 1, "nodeSelector": {"matchLabels": {"pool": "staging"}}}));
    cluster
}

#[test]
fn the_soak_begins_again_after_a_halt() {
    let mut cluster = behind_staging();
    cluster.run_until_stable();
    cluster.reboot("s");
    cluster.roll_back(json!({"1.21.0": {"nodes": ["gone"]}}));
    cluster.run_for(DAY.times(3));
    cluster.retry("1.21.0");
    assert_eq!(cluster.run_for(HOUR.times(47)), "");
    assert_eq!(cluster.run_for(HOUR), "a");
}

#[test]
fn the_soak_ends_although_staging_is_launched_anew_every_day() {
    let mut cluster = behind_staging();
    for expected in ["", "a"] {
        cluster.join("s", json!({"pool": "staging"}));
        cluster.status("s").current_version = "1.21.0".into();
        assert_eq!(cluster.run_for(DAY), expected);
    }
}
