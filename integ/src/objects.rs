//! Reads common fields of Kubernetes objects. An object goes in as JSON, and a missing field reads as empty or false.

use serde_json::Value;

use crate::constants::{KEY_PREFIX, MANAGED_LABEL};

/// The object's name, without its namespace.
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(crate) fn namespace(object: &Value) -> &str {
    object["metadata"]["namespace"].as_str().unwrap_or_default()
}

pub(crate) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// The kind of the object's first owner.
pub fn owner_kind(object: &Value) -> Option<&str> {
    object["metadata"]["ownerReferences"][0]["kind"].as_str()
}

/// One of the operator's annotations. `key` lacks the operator's prefix.
pub(crate) fn operator_annotation<'o>(object: &'o Value, key: &str) -> Option<&'o str> {
    object["metadata"]["annotations"][format!("{KEY_PREFIX}{key}")].as_str()
}

/// The elements of a JSON array. Any other value has none.
pub(crate) fn elements(array: &Value) -> &[Value] {
    match array {
        Value::Array(elements) => elements,
        _ => &[],
    }
}

pub(crate) fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// Whether a Node has the label that hands it to the operator.
pub(crate) fn is_managed(node: &Value) -> bool {
    node["metadata"]["labels"][MANAGED_LABEL].is_string()
}

/// Whether a pod is Ready, and is not being deleted.
pub fn is_ready(pod: &Value) -> bool {
    let conditions = elements(&pod["status"]["conditions"]);
    let ready = conditions.iter().any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    ready && !is_terminating(pod)
}

pub(crate) fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

/// Whether a pod's containers have ended for good.
pub(crate) fn is_finished(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}
