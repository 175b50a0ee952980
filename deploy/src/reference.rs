//! The reference page of the UpdatePolicy.

use std::fmt::Write;

use anyhow::Result;
use kube::CustomResourceExt;
use models::policy::UpdatePolicy;
use serde_json::{Value, json};

use crate::NOTICE;

pub fn policy() -> Result<String> {
    let crd = json!(UpdatePolicy::crd());
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    let mut page = format!(
        "<!-- {NOTICE} -->\n# UpdatePolicy fields\n\n\
         `brupop.bottlerocket.aws/v1`, cluster-scoped. [Policies](policies.md) shows how the fields work together.\n"
    );
    for section in ["spec", "status"] {
        writeln!(page, "\n## {section}\n\n| Field | Type | Meaning |\n|---|---|---|")?;
        rows(&mut page, "", &schema[section])?;
    }
    Ok(page)
}

fn rows(page: &mut String, prefix: &str, schema: &Value) -> Result<()> {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let (item, brackets) = field.get("items").map_or((field, ""), |item| (item, "[]"));
        let required = schema["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        let kind = kind(item);
        writeln!(
            page,
            "| `{prefix}{name}{brackets}` | {kind}{} | {meaning} |",
            if required { ", required" } else { "" }
        )?;
        if kind == "object" {
            rows(page, &format!("{prefix}{name}{brackets}."), item)?;
        }
    }
    Ok(())
}

fn kind(schema: &Value) -> String {
    let has = |property| schema["properties"].get(property).is_some();
    match schema["enum"].as_array() {
        Some(choices) => choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
        None if has("matchLabels") => "label selector".into(),
        None if has("lastTransitionTime") => "condition".into(),
        None => schema["type"].as_str().unwrap_or("integer or string").into(),
    }
}
