//! Describes a change to a policy for the cluster's audit log. The policy before and after goes in, and the annotations
//! come out that the log shows beside the name of whoever made the change.

use std::collections::HashMap;

use models::{names, pause::Pause, text::one_line};
use serde_json::{Value, json};
use service::policy::ReadPolicy;

/// A field of the spec whose old and new values get an annotation of their own.
struct AuditedField {
    annotation: &'static str,
    json_pointer: &'static str,
}

const AUDITED_FIELDS: [AuditedField; 4] = [
    AuditedField { annotation: "version", json_pointer: "/version" },
    AuditedField { annotation: "limit", json_pointer: "/rollout/maxUnavailable" },
    AuditedField { annotation: "expedite", json_pointer: "/expedite" },
    AuditedField { annotation: "schedule", json_pointer: "/schedule" },
];

/// The audit annotations for a change. `old` is `None` when a policy is created, and `new` when it is deleted.
pub(super) fn annotations(old: Option<&ReadPolicy>, new: Option<&ReadPolicy>) -> HashMap<String, String> {
    let mut annotations: HashMap<String, String> = HashMap::new();
    let mut changes = Vec::new();
    if old.is_none() {
        changes.push("created");
    } else if new.is_none() {
        changes.push("deleted");
    }

    let old_spec = json!(old.map(ReadPolicy::effective_spec));
    let new_spec = json!(new.map(ReadPolicy::effective_spec));
    if let Some(new) = new {
        if old.is_some_and(is_paused) != is_paused(new) {
            changes.push(if is_paused(new) { "paused" } else { "resumed" });
        }
        for field in AUDITED_FIELDS {
            let old_value = old_spec.pointer(field.json_pointer);
            let new_value = new_spec.pointer(field.json_pointer);
            if old_value != new_value {
                changes.push(field.annotation);
                let change = format!("{} -> {}", show(old_value), show(new_value));
                annotations.insert(field.annotation.into(), one_line(&change));
            }
        }
    }

    if changes.is_empty() {
        changes.push(if old_spec == new_spec { "nothing" } else { "other" });
    }
    annotations.insert("changed".into(), changes.join(","));
    annotations
}

fn is_paused(read: &ReadPolicy) -> bool {
    let policy = &read.policy;
    let annotations = policy.metadata.annotations.as_ref();
    let pause = annotations.and_then(|annotations| annotations.get(names::PAUSE_ANNOTATION));
    policy.spec.paused == Some(true) || pause.is_some_and(|text| Pause::parse(text).is_in_force(service::now()))
}

fn show(value: Option<&Value>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => "default".into(),
    }
}
