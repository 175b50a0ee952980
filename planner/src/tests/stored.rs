//! What a release has stored, every later one reads whole. The samples are never edited, only added to.

use models::{ledger::Ledger, ledger_extensions::LedgerExtensions, marks::Record};

use super::*;

#[test]
fn format_1_reads_back_whole() {
    let stored: Value = serde_json::from_str(include_str!("stored/format-1.json")).unwrap();
    let ledger = Ledger::parse(&stored["ledger"].to_string()).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&ledger.to_json()).unwrap(), stored["ledger"]);
    assert_eq!(json!(serde_json::from_value::<Record>(stored["marks"].clone()).unwrap()), stored["marks"]);
    assert_eq!(
        json!(serde_json::from_value::<BottlerocketShadow>(stored["shadow"].clone()).unwrap()),
        stored["shadow"]
    );
    let policy = serde_json::from_value::<UpdatePolicy>(stored["policy"].clone()).unwrap();
    assert!(policy.spec.rules().is_ok());
    assert_eq!(json!(policy), stored["policy"]);
}

#[test]
fn the_leftovers_of_a_decommissioning_read_back_whole() {
    let stored = json!({"format": 1, "leftovers": {"nodes": 6, "examples": ["a: it holds a slot"]}});
    let written: Value = serde_json::from_str(&Ledger::parse(&stored.to_string()).unwrap().to_json()).unwrap();
    assert_eq!(written["leftovers"], stored["leftovers"]);
}

#[test]
fn the_extensions_read_back_whole_with_what_a_later_release_added() {
    let stored = include_str!("stored/extensions-1.json");
    let written = LedgerExtensions::parse(stored).unwrap().to_json().unwrap();
    assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), serde_json::from_str::<Value>(stored).unwrap());
    assert!(LedgerExtensions::parse("[").unwrap_err().to_string().contains("extensions.json"));
}

#[test]
fn extensions_that_have_outlived_their_owners_are_dropped() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.world.ledger.extensions = LedgerExtensions::parse(include_str!("stored/extensions-1.json")).unwrap();
    cluster.settle();
    assert_eq!(cluster.world.ledger.extensions.to_json().unwrap(), r#"{"of_a_later_release":{"kept":true}}"#);
}

#[test]
fn a_revision_that_format_1_excused_stays_excused() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", "ready"));
    let watch = cluster.world.ledger.ledger.releases.get_mut(&v("1.21.0")).unwrap().watch.as_mut().unwrap();
    watch.excused = watch.well.clone();
    assert_eq!(move_to_canary(&mut cluster, "crashing"), "c");
    cluster.wait(TIMEOUT);
    assert!(!cluster.is_halted());
}
