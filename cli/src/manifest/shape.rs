//! Checking an object against the CRD of the UpdatePolicy. The object's JSON goes in, and every unknown field, missing
//! field and value of the wrong type comes out. Deserializing with serde would stop at the first of them.

use models::policy::PolicyExtensions;
use serde_json::{Map, Value, json};

/// The fields of `metadata` that a manifest may have. A CRD's schema does not list them.
const METADATA_FIELDS: [&str; 11] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "managedFields",
];

/// A mistake in one field of an object.
pub(super) struct FieldError {
    /// The path of the field, such as `spec.schedule.windows[0].start`.
    pub path: String,
    pub problem: String,
}

impl FieldError {
    pub fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { path: path.into(), problem: problem.into() }
    }
}

/// The schema of a whole UpdatePolicy manifest.
pub(super) fn policy_schema() -> Value {
    let accepts_anything = json!({});
    let mut crd = PolicyExtensions::crd();
    let mut schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    for field in ["apiVersion", "kind", "status"] {
        schema["properties"][field] = accepts_anything.clone();
    }
    let mut metadata = Map::new();
    for field in METADATA_FIELDS {
        metadata.insert(field.to_owned(), accepts_anything.clone());
    }
    schema["properties"]["metadata"] = json!({"type": "object", "properties": metadata});
    schema
}

/// Adds an error for each part of `value` that does not fit `schema`. `path` is that of `value`, and empty at the root.
pub(super) fn check_shape(value: &Value, schema: &Value, path: &str, errors: &mut Vec<FieldError>) {
    match value {
        // Kubernetes treats a null like a field that is left out.
        Value::Null => {}
        Value::Object(fields) if schema["type"] == "object" => check_fields(fields, schema, path, errors),
        Value::Array(items) if schema["type"] == "array" => {
            for (index, item) in items.iter().enumerate() {
                check_shape(item, &schema["items"], &format!("{path}[{index}]"), errors);
            }
        }
        _ => {
            if let Some(expected) = unmet_expectation(value, schema) {
                errors.push(FieldError::new(path, format!("{value} is not {expected}")));
            }
        }
    }
}

fn check_fields(fields: &Map<String, Value>, schema: &Value, path: &str, errors: &mut Vec<FieldError>) {
    for name in strings(&schema["required"]) {
        if fields.get(name).is_none_or(Value::is_null) {
            errors.push(FieldError::new(field_path(path, name), "is missing"));
        }
    }
    for (name, field) in fields {
        let path = field_path(path, name);
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            Some(field_schema) => check_shape(field, field_schema, &path, errors),
            None => {
                let known = keys(&schema["properties"]).join(", ");
                errors.push(FieldError::new(path, format!("unknown field; those here are {known}")));
            }
        }
    }
}

/// What `schema` asks for, in a user's words, if `value` is something else.
fn unmet_expectation(value: &Value, schema: &Value) -> Option<String> {
    let is_int_or_string = schema["x-kubernetes-int-or-string"] == true;
    let is_outside_enum = schema["enum"].as_array().is_some_and(|choices| !choices.contains(value));
    let expected = match schema["type"].as_str() {
        Some("string") if is_outside_enum => format!("one of {}", strings(&schema["enum"]).join(", ")),
        Some("string") if !value.is_string() => "text; put it in quotes".to_owned(),
        Some("boolean") if !value.is_boolean() => "true or false".to_owned(),
        Some("integer") if !value.is_i64() => "a whole number".to_owned(),
        Some("array") if !value.is_array() => "a list".to_owned(),
        Some("object") if !value.is_object() => "a section with fields".to_owned(),
        None if is_int_or_string && !value.is_string() && !value.is_i64() => "a whole number or text".to_owned(),
        _ => return None,
    };
    Some(expected)
}

fn field_path(parent: &str, name: &str) -> String {
    format!("{parent}.{name}").trim_start_matches('.').to_owned()
}

/// The strings in a JSON array. Any other value has none.
fn strings(array: &Value) -> Vec<&str> {
    let Some(items) = array.as_array() else { return Vec::new() };
    items.iter().filter_map(Value::as_str).collect()
}

/// The keys of a JSON object. Any other value has none.
fn keys(object: &Value) -> Vec<&str> {
    let Some(fields) = object.as_object() else { return Vec::new() };
    fields.keys().map(String::as_str).collect()
}
