//! Tests that a shadow survives a conversion and the conversion back, and that a bad one is refused.

use proptest::{collection::btree_map, option, prelude::*, sample::select};
use serde_json::{Value, json};

use super::{STATES, V1, V2, convert};
use crate::shadow::{BottlerocketShadow, v1};

fn any_state(version: &'static str) -> impl Strategy<Value = &'static str> {
    let states: Vec<&'static str> = STATES.iter().map(|pair| if version == V1 { pair.v1 } else { pair.v2 }).collect();
    select(states)
}

prop_compose! {
    fn any_status(version: &'static str)(
        state in any_state(version),
        current_version in "[0-9]{1,25}\\.0\\.0",
        crash_count in prop_oneof![Just(0), any::<u32>()],
    ) -> Value {
        let mut status = json!({"current_state": state, "current_version": current_version, "target_version": "1.2.3"});
        if version == V2 {
            status["crash_count"] = json!(crash_count);
        }
        status
    }
}

prop_compose! {
    fn any_shadow(version: &'static str)(
        state in any_state(version),
        timestamp in option::of("\\PC{0,9}"),
        status in option::of(any_status(version)),
        message in "\\PC{0,9}",
        annotations in option::of(btree_map("[a-z]{1,5}", "\\PC{0,9}", 1..3)),
        labels in btree_map("[a-z]{1,5}", "\\PC{0,9}", 1..3),
        has_optional_v2_fields in any::<bool>(),
    ) -> Value {
        let mut shadow = json!({
            "apiVersion": version,
            "kind": "BottlerocketShadow",
            "metadata": {"name": "brs-a", "labels": labels},
            "spec": {"state": state, "version": null, "state_transition_timestamp": timestamp},
            "status": status,
        });
        if let Some(annotations) = annotations {
            shadow["metadata"]["annotations"] = json!(annotations);
        }
        if version == V2 && has_optional_v2_fields && status.is_some() {
            shadow["status"]["message"] = json!(message);
            shadow["spec"]["look_past_waves"] = json!(true);
        }
        shadow
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn v2_survives_a_trip_through_v1(shadow in any_shadow(V2)) {
        let as_v1 = convert(shadow.clone(), V1).unwrap();
        // Parsing into the type drops the fields that the schema of v1 lacks, as the API server's pruning does.
        let pruned = json!(serde_json::from_value::<v1::BottlerocketShadow>(as_v1.clone()).unwrap());
        prop_assert_eq!(&pruned["spec"], &as_v1["spec"]);
        prop_assert_eq!(&pruned["status"], &as_v1["status"]);
        prop_assert_eq!(convert(as_v1, V2).unwrap(), shadow);
    }

    #[test]
    fn v1_survives_a_trip_through_v2(shadow in any_shadow(V1)) {
        let as_v2 = convert(shadow.clone(), V2).unwrap();
        prop_assert!(serde_json::from_value::<BottlerocketShadow>(as_v2.clone()).is_ok());
        prop_assert_eq!(convert(as_v2, V1).unwrap(), shadow);
    }
}

fn failed_v2_shadow() -> Value {
    json!({
        "apiVersion": V2,
        "metadata": {"name": "brs-a"},
        "spec": {"state": "ErrorReset"},
        "status": {"current_state": "StagedAndPerformedUpdate", "crash_count": 3},
    })
}

#[test]
fn states_translate_as_in_brupop_1_4() {
    let as_v1 = convert(failed_v2_shadow(), V1).unwrap();
    assert_eq!(as_v1["spec"], json!({"state": "MonitoringUpdate"}));
    assert_eq!(as_v1["status"], json!({"current_state": "StagedUpdate"}));
}

#[test]
fn an_edit_by_a_v1_client_wins_over_the_saved_state() {
    let mut as_v1 = convert(failed_v2_shadow(), V1).unwrap();
    as_v1["spec"]["state"] = json!("Idle");
    let as_v2 = convert(as_v1, V2).unwrap();
    assert_eq!(as_v2["spec"]["state"], json!("Idle"));
    assert_eq!(as_v2["status"]["crash_count"], json!(3));
}

#[test]
fn a_bad_object_is_an_error_that_says_what_is_wrong() {
    let error = |shadow, desired| convert(shadow, desired).unwrap_err().to_string();
    assert_eq!(error(json!([]), V1), "the shadow is not an object");
    assert_eq!(error(failed_v2_shadow(), "v9"), r#"unknown apiVersion "v9""#);
    assert_eq!(error(json!({"apiVersion": V2, "spec": 1}), V1), "spec is not an object");
    assert_eq!(error(json!({"apiVersion": V1, "spec": {"state": "Up"}}), V2), r#"spec has the unknown state "Up""#);
}
