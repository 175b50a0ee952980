//! Tests that the ledger always fits in its ConfigMap.

use models::{
    ledger::{Blame, Halt, Release},
    shadow::{Cause, Failure},
    time::Time,
};
use serde_json::json;

use crate::fixture::{Cluster, HEALTH_TIMEOUT, v};

/// The most that a ConfigMap holds.
const CONFIG_MAP_BYTES: usize = 1 << 20;

/// A halted release with this many failures of workloads, and one failure of the node `z`, whose name sorts last.
fn halted_release(since: Time, workload_failures: usize) -> Release {
    let blame =
        |revision| Blame { failure: Failure::new(Cause::FellBack, "x".repeat(200)), policy: "all".into(), revision };
    let halt = Halt { since, message: "it fell back".into() };
    let mut release = Release { halt: Some(halt), ..Release::default() };
    for number in 0..workload_failures {
        release.failures.insert(format!("node-{number}"), blame(Some(1)));
    }
    release.failures.insert("z".to_owned(), blame(None));
    release
}

#[test]
fn a_full_ledger_still_frees_its_slots_and_keeps_its_halts() {
    let mut cluster = Cluster::new(2, json!({}));
    assert_eq!(cluster.run_until_stable(), "a");
    let release = halted_release(cluster.now, 3800);
    cluster.state.ledger.ledger.releases.insert(v("1.19.0"), release);
    cluster.state.ledger.bytes = cluster.ledger().to_json().len();
    assert!(cluster.state.ledger.bytes > CONFIG_MAP_BYTES - 50_000, "{}", cluster.state.ledger.bytes);

    assert_eq!(cluster.reboot("a"), "b");
    let release = &cluster.ledger().releases[&v("1.19.0")];
    assert!(release.halt.is_some());
    assert!(release.failures.contains_key("z"));
    assert!(cluster.state.ledger.bytes < CONFIG_MAP_BYTES / 2);
}

#[test]
fn nodes_that_list_endless_versions_do_not_fill_the_ledger() {
    let mut cluster = Cluster::new(20, json!({"paused": true}));
    for (number, node) in ('a'..='t').enumerate() {
        let versions: Vec<String> = (0..200).map(|patch| format!("2.{number}.{patch}")).collect();
        let versions: Vec<&str> = versions.iter().map(String::as_str).collect();
        cluster.offer_to(&node.to_string(), &versions);
    }
    cluster.run_until_stable();
    assert!(cluster.state.ledger.bytes < CONFIG_MAP_BYTES / 8, "{}", cluster.state.ledger.bytes);
}

#[test]
fn the_ledger_fits_when_thousands_of_nodes_go_at_once_and_all_fail() {
    let rollout = json!({"maxUnavailable": "unlimited", "canary": {"nodes": 0}});
    let mut cluster = Cluster::new(0, json!({"rollout": rollout, "failure": {"maxFailedNodes": "100%"}}));
    for number in 0..2500 {
        let name = format!("ip-10-0-{number}.{}.compute.internal", "x".repeat(80));
        cluster.join(&name, json!({}));
        cluster.shadow(&name).uid = format!("{number:08}");
        cluster.node(&name).resources = [("nvidia.com/gpu".into(), 4)].into();
    }
    cluster.run_until_stable();
    let admitted: Vec<String> = cluster.ledger().slots.keys().cloned().collect();
    assert!(admitted.len() > 1000, "{}", admitted.len());

    // Every admitted node comes back without its GPUs.
    for node in &admitted {
        cluster.node(node).resources = [].into();
        cluster.finish_reboot(node);
    }
    cluster.run_until_stable();
    cluster.wait(HEALTH_TIMEOUT);
    assert!(cluster.is_halted());
    assert!(cluster.state.ledger.bytes < CONFIG_MAP_BYTES, "{}", cluster.state.ledger.bytes);
}
