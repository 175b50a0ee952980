//! What a release has stored, every later one reads whole. The samples are never edited, only added to.

use models::{ledger::Ledger, marks::Record};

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
