//! Tests that every later release reads whole what an earlier one has stored.
//!
//! The samples in `cluster/tests/stored` are never edited, only added to.

use models::{
    ledger::Ledger, ledger_extensions::LedgerExtensions, marks::Record, policy::UpdatePolicy,
    shadow::BottlerocketShadow,
};
use serde_json::{Value, json};

use crate::fixture::{Cluster, HEALTH_TIMEOUT, PodState, after_the_canary, move_to_canary, v};

const FORMAT_1: &str = include_str!("../../cluster/tests/stored/format-1.json");
const EXTENSIONS_1: &str = include_str!("../../cluster/tests/stored/extensions-1.json");

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn format_1_reads_back_whole() {
    let stored = parse_json(FORMAT_1);

    let ledger = Ledger::parse(&stored["ledger"].to_string()).unwrap();
    assert_eq!(parse_json(&ledger.to_json()), stored["ledger"]);

    let marks: Record = serde_json::from_value(stored["marks"].clone()).unwrap();
    assert_eq!(json!(marks), stored["marks"]);

    let shadow: BottlerocketShadow = serde_json::from_value(stored["shadow"].clone()).unwrap();
    assert_eq!(json!(shadow), stored["shadow"]);

    let policy: UpdatePolicy = serde_json::from_value(stored["policy"].clone()).unwrap();
    assert!(policy.spec.rules().is_ok());
    assert_eq!(json!(policy), stored["policy"]);
}

#[test]
fn the_leftovers_of_a_decommissioning_read_back_whole() {
    let stored = json!({"format": 1, "leftovers": {"nodes": 6, "examples": ["a: it holds a slot"]}});
    let ledger = Ledger::parse(&stored.to_string()).unwrap();
    let written = parse_json(&ledger.to_json());
    assert_eq!(written["leftovers"], stored["leftovers"]);
}

#[test]
fn the_extensions_read_back_whole_with_what_a_later_release_added() {
    let written = LedgerExtensions::parse(EXTENSIONS_1).unwrap().to_json().unwrap();
    assert_eq!(parse_json(&written), parse_json(EXTENSIONS_1));

    let error = LedgerExtensions::parse("[").unwrap_err();
    assert!(error.to_string().contains("extensions.json"));
}

#[test]
fn extensions_that_have_outlived_their_owners_are_dropped() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.state.ledger.extensions = LedgerExtensions::parse(EXTENSIONS_1).unwrap();
    cluster.run_until_stable();
    let launches = json!({"1.20.0": {"launched_with": {"all": cluster.now}}});
    assert_eq!(
        json!(cluster.state.ledger.extensions),
        json!({"of_a_later_release": {"kept": true}, "releases": launches})
    );
}

#[test]
fn a_pre_existing_failure_that_format_1_recorded_still_does_not_count() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", PodState::Ready));
    // The stored names are `watch` for the baseline, `well` for healthy and `excused` for a pre-existing failure.
    let release = cluster.state.ledger.ledger.releases.get_mut(&v("1.21.0")).unwrap();
    let baseline = release.watch.as_mut().unwrap();
    baseline.excused = baseline.well.clone();
    assert_eq!(move_to_canary(&mut cluster, PodState::Crashing), "c");
    cluster.wait(HEALTH_TIMEOUT);
    assert!(!cluster.is_halted());
}
