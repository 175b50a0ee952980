//! The ledger always fits, and what stops every update says so.

use models::{
    ledger::{Blame, Halt, Release},
    shadow::{Cause, Failure},
};

use super::*;

const CONFIG_MAP: usize = 1 << 20;

/// A halted release with so many failures of workloads, and one of a node, whose name sorts last.
fn halted(cluster: &Cluster, failures: usize) -> Release {
    let blame =
        |revision| Blame { failure: Failure::new(Cause::FellBack, "x".repeat(200)), policy: "all".into(), revision };
    let workloads = (0..failures).map(|number| (format!("node-{number}"), blame(Some(1))));
    Release {
        failures: workloads.chain([("z".to_owned(), blame(None))]).collect(),
        halt: Some(Halt { since: cluster.now, message: "it fell back".into() }),
        ..Release::default()
    }
}

#[test]
fn a_full_ledger_still_frees_its_slots_and_keeps_its_halts() {
    let mut cluster = Cluster::new(2, json!({}));
    assert_eq!(cluster.settle(), "a");
    let release = halted(&cluster, 3800);
    cluster.world.ledger.ledger.releases.insert(v("1.19.0"), release);
    cluster.world.ledger.bytes = cluster.world.ledger.ledger.to_json().len();
    assert!(cluster.world.ledger.bytes > CONFIG_MAP - 50_000, "{}", cluster.world.ledger.bytes);

    assert_eq!(cluster.reboot("a"), "b");
    let release = &cluster.world.ledger.ledger.releases[&v("1.19.0")];
    assert!(release.halt.is_some() && release.failures.contains_key("z"));
    assert!(cluster.world.ledger.bytes < CONFIG_MAP / 2);
}

#[test]
fn nodes_that_list_endless_versions_do_not_fill_the_ledger() {
    let mut cluster = Cluster::new(20, json!({"paused": true}));
    for (number, node) in ('a'..='t').enumerate() {
        let versions = Vec::from_iter((0..200).map(|patch| format!("2.{number}.{patch}")));
        cluster.offer_to(&node.to_string(), &Vec::from_iter(versions.iter().map(String::as_str)));
    }
    cluster.settle();
    assert!(cluster.world.ledger.bytes < CONFIG_MAP / 8, "{}", cluster.world.ledger.bytes);
}

#[test]
fn a_mistake_in_the_settings_starts_nothing_and_lets_a_rebooted_node_finish() {
    let mut cluster = Cluster::new(2, json!({}));
    assert_eq!(cluster.settle(), "a");
    forecast::arrive(&mut cluster.world, "a", cluster.now);
    cluster.world.fleet.mistake = Some("FLEET_FREEZES: no such day".into());
    assert_eq!(cluster.settle(), "");
    cluster.says("a", Reason::UpToDate, "");
    cluster.says("b", Reason::InvalidPolicy, "FLEET_FREEZES: no such day");
}

#[test]
fn a_condition_of_a_later_release_stays_on_its_shadow() {
    let mut cluster = Cluster::new(1, json!({}));
    let later = json!({"type": "Later", "status": "True", "reason": "Why", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    cluster.status("a").conditions.push(serde_json::from_value(later.clone()).unwrap());
    cluster.settle();
    cluster.reboot("a");
    assert!(cluster.status("a").conditions.iter().any(|condition| json!(condition) == later));
}
