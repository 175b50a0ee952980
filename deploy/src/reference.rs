//! The reference page of the UpdatePolicy. The CRD's schema goes in, and a Markdown table of its fields comes out.
//!
//! The descriptions are the doc comments in `models/src/policy/spec.rs`, `extensions.rs` and `status.rs`.

use std::fmt::Write;

use anyhow::Result;
use models::policy::PolicyExtensions;
use serde_json::{Value, json};

use crate::notice::NOTICE;

const INTRODUCTION: &str =
    "`brupop.bottlerocket.aws/v1`, cluster-scoped. [Policies](policies.md) shows how the fields work together.";
/// The type of a field whose own fields get rows too.
const OBJECT: &str = "object";

/// One row of the reference.
struct Field {
    /// The path below `spec` or `status`, with `[]` after the name of a list, as in `schedule.windows[].start`.
    path: String,
    /// The type of the field, or of its items if it is a list.
    type_name: String,
    is_required: bool,
    description: String,
}

pub fn policy() -> Result<String> {
    let mut page = format!("<!-- {NOTICE} -->\n# UpdatePolicy fields\n\n{INTRODUCTION}\n");
    for section in ["spec", "status"] {
        writeln!(page, "\n## {section}\n")?;
        writeln!(page, "| Field | Type | Meaning |")?;
        writeln!(page, "|---|---|---|")?;
        for Field { path, type_name, is_required, description } in policy_fields(section) {
            let required = if is_required { ", required" } else { "" };
            writeln!(page, "| `{path}` | {type_name}{required} | {description} |")?;
        }
    }
    Ok(page)
}

/// The fields of an UpdatePolicy's `spec` or `status`.
fn policy_fields(section: &str) -> Vec<Field> {
    let crd = PolicyExtensions::crd();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    fields(&schema["properties"][section], "")
}

/// The fields of an object at every depth, each followed by its own fields.
fn fields(schema: &Value, prefix: &str) -> Vec<Field> {
    let Some(properties) = schema["properties"].as_object() else { return Vec::new() };
    let mut rows = Vec::new();
    for (name, property) in properties {
        let items = property.get("items");
        let brackets = if items.is_some() { "[]" } else { "" };
        let value_schema = items.unwrap_or(property);
        let field = Field {
            path: format!("{prefix}{name}{brackets}"),
            type_name: type_name(value_schema),
            is_required: schema["required"].as_array().is_some_and(|required| required.contains(&json!(name))),
            description: property["description"].as_str().unwrap_or_default().replace('\n', " "),
        };
        let children =
            if field.type_name == OBJECT { fields(value_schema, &format!("{}.", field.path)) } else { Vec::new() };
        rows.push(field);
        rows.extend(children);
    }
    rows
}

/// A type as the reference names it. Kubernetes' own label selectors and conditions are not spelt out field by field.
fn type_name(schema: &Value) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        let choices: Vec<&str> = choices.iter().filter_map(Value::as_str).collect();
        return choices.join(", ");
    }
    let properties = &schema["properties"];
    if properties.get("matchLabels").is_some() {
        return "label selector".to_owned();
    }
    if properties.get("lastTransitionTime").is_some() {
        return "condition".to_owned();
    }
    schema["type"].as_str().unwrap_or("integer or string").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The paths of the optional fields whose description does not end with a sentence that begins with `Default: `.
    /// An object that is not in a list needs none, because its own fields give the defaults.
    fn without_default(fields: Vec<Field>) -> Vec<String> {
        let mut paths = Vec::new();
        for field in fields {
            let is_section = field.type_name == OBJECT && !field.path.ends_with("[]");
            let last_sentence = field.description.rsplit(". ").next().unwrap_or_default();
            if !field.is_required && !is_section && !last_sentence.starts_with("Default: ") {
                paths.push(field.path);
            }
        }
        paths
    }

    #[test]
    fn every_optional_field_of_the_spec_gives_its_default() {
        let fields = policy_fields("spec");
        assert!(!fields.is_empty());
        let paths = without_default(fields);
        assert!(
            paths.is_empty(),
            "in models/src/policy/spec.rs, end the doc comments of {paths:?} with \"Default: ...\"; \
             for a field whose type is an enum, the doc comment of the enum counts"
        );
    }

    #[test]
    fn a_missing_default_is_found_at_any_depth() {
        let section = json!({
            "type": "object",
            "required": ["name"],
            "properties": {
                "name": {"type": "string", "description": "A name."},
                "soak": {"type": "string", "description": "A wait. Default: 0s."},
                "timeout": {"type": "string", "description": "A deadline."},
            },
        });
        let schema = json!({"properties": {"drain": section}});
        assert_eq!(without_default(fields(&schema, "")), ["drain.timeout"]);
    }
}
