//! Tests of how many nodes get a slot at once, and which: the limits of a policy and of the fleet, and the topology.

use std::collections::BTreeMap;

use models::{marks::Mark, policy::Limit, shadow::Reason};
use serde_json::{Value, json};

use crate::fixture::Cluster;

/// The spec of a policy with this `rollout` section and no canary.
fn without_canary(mut rollout: Value) -> Value {
    rollout["canary"] = json!({"nodes": 0});
    json!({"rollout": rollout})
}

#[test]
fn the_fleets_limit_holds_across_policies() {
    let mut cluster = Cluster::new(4, without_canary(json!({"maxUnavailable": "unlimited"})));
    cluster.state.fleet.max_unavailable = Limit::Percent(50);
    assert_eq!(cluster.run_until_stable(), "ab");
    cluster.assert_reason("c", Reason::Queued, "at most 2 in the whole fleet");
}

#[test]
fn nodes_that_others_took_out_use_up_the_limit_if_the_policy_says_so() {
    for (count, admitted) in [(false, "bc"), (true, "b")] {
        let rollout = json!({"maxUnavailable": 2, "countOtherUnavailable": count});
        let mut cluster = Cluster::new(4, without_canary(rollout));
        cluster.set_not_ready("a");
        assert_eq!(cluster.run_until_stable(), admitted);
    }
}

#[test]
fn only_nodes_of_one_zone_go_together() {
    let mut cluster = Cluster::new(0, without_canary(json!({"maxUnavailable": 3, "topologyKey": "zone"})));
    for (node, zone) in [("a", "2"), ("b", "1"), ("c", "2"), ("d", "1")] {
        cluster.join(node, json!({"zone": zone}));
    }
    assert_eq!(cluster.run_until_stable(), "bd");
    assert_eq!(cluster.reboot("b"), "d");
    cluster.assert_reason("a", Reason::Queued, "zone=1");
    assert_eq!(cluster.reboot("d"), "ac");
}

fn move_to_pool(cluster: &mut Cluster, node: &str, pool: &str) {
    let labels = BTreeMap::from([("pool".to_owned(), pool.to_owned())]);
    cluster.node(node).labels = (&labels).into();
}

#[test]
fn a_node_that_changes_policy_or_loses_it_is_counted_all_the_while() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.state.policies.clear();
    for pool in ["blue", "green"] {
        let mut policy = without_canary(json!({}));
        policy["nodeSelector"] = json!({"matchLabels": {"pool": pool}});
        cluster.policy(pool, policy);
    }
    move_to_pool(&mut cluster, "a", "blue");
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.cordon("a");

    // The draining node counts both for the policy that admitted it and for the one that selects it.
    move_to_pool(&mut cluster, "a", "green");
    move_to_pool(&mut cluster, "b", "blue");
    move_to_pool(&mut cluster, "c", "green");
    assert_eq!(cluster.run_until_stable(), "a");
    cluster.assert_reason("b", Reason::Queued, "waiting for a slot");
    cluster.assert_reason("c", Reason::Queued, "waiting for a slot");

    cluster.state.policies.remove("green");
    cluster.assert_reason("a", Reason::NoPolicy, "no UpdatePolicy");
    assert!(!cluster.has_mark("a", Mark::Cordon));
    assert_eq!(cluster.reboot("b"), "");
    let versions = ["a", "b", "c"].map(|node| cluster.status(node).current_version.clone());
    assert_eq!(versions, ["1.20.0", "1.21.0", "1.20.0"]);
}
