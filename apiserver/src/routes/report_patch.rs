//! The write of an agent's report in the usual case. The report goes in, and a JSON patch comes out that needs no read
//! and loses no race with the controller.
//!
//! The patch names each field by itself, so that a field which a later release has added to the report stays.

use models::shadow::{BottlerocketShadowStatus, State};
use serde_json::{Value, json};

/// The fields of a `Report` but for its `progress`, and those of a `Progress`. Both are released, and gain no field.
const REPORT_FIELDS: [&str; 9] = [
    "sequence",
    "flavor",
    "available",
    "held_by_waves",
    "chosen",
    "version_lock",
    "checked_at",
    "check_error",
    "downloaded",
];
const PROGRESS_FIELDS: [&str; 5] = ["attempt", "step", "detail", "reboot_asked_at", "failure"];
const REPORT: &str = "/status/agent";
const PROGRESS: &str = "/status/agent/progress";

/// The patch applies only if the shadow is the caller's, and has the report just before this one. If it does not apply,
/// or if there is none, the caller reads the shadow and writes the difference.
pub(super) fn next_report_patch(reported: &BottlerocketShadowStatus, node_uid: &str) -> Option<Value> {
    let report = reported.agent.as_ref()?;
    let is_first_report = report.sequence <= 1;
    let has_failure = report.progress.as_ref().is_some_and(|progress| progress.failure.is_some());
    if is_first_report || has_failure {
        return None;
    }

    let mut operations = vec![
        test("/metadata/ownerReferences/0/uid", json!(node_uid)),
        test("/status/agent/sequence", json!(report.sequence - 1)),
    ];
    set_fields(&mut operations, "/status", &["current_version", "target_version", "current_state"], &json!(reported));
    set_fields(&mut operations, REPORT, &REPORT_FIELDS, &json!(report));
    match &report.progress {
        None => set_fields(&mut operations, REPORT, &["progress"], &Value::Null),
        // A download is mostly the first progress, and a JSON patch cannot set a field of an object that is absent.
        Some(_) if reported.current_state == State::Idle => {
            operations.push(test(PROGRESS, Value::Null));
            set_fields(&mut operations, REPORT, &["progress"], &json!(report));
        }
        Some(progress) => set_fields(&mut operations, PROGRESS, &PROGRESS_FIELDS, &json!(progress)),
    }
    Some(Value::Array(operations))
}

/// Kubernetes takes a field that is absent to be null.
fn test(path: &str, value: Value) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

/// Gives each of the `fields` under `parent` the value that it has in `object`, or removes it.
fn set_fields(operations: &mut Vec<Value>, parent: &str, fields: &[&str], object: &Value) {
    for field in fields {
        let path = format!("{parent}/{field}");
        // Removing a field that is absent would fail, so every field is set first.
        operations.push(json!({"op": "add", "path": path, "value": object[field]}));
        if object[field].is_null() {
            operations.push(json!({"op": "remove", "path": path}));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kube::CustomResourceExt;
    use models::shadow::BottlerocketShadow;

    use super::*;

    #[test]
    fn the_patch_has_every_field_of_a_report() {
        let crd = json!(BottlerocketShadow::crd());
        let status = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
        let report = &status["properties"]["agent"]["properties"];
        let names = |fields: &Value| fields.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
        assert_eq!(names(report), REPORT_FIELDS.into_iter().chain(["progress"]).map(String::from).collect());
        assert_eq!(names(&report["progress"]["properties"]), PROGRESS_FIELDS.map(String::from).into());
    }
}
