//! The CRDs. The types of `models` go in, and templates of the chart `bottlerocket-shadow` come out.

use anyhow::Result;
use kube::{CustomResourceExt, core::crd::merge_crds};
use models::{names, operation::NodeOperation, policy::PolicyExtensions, protocol, shadow};
use serde_json::{Map, Value, json};

use crate::notice::NOTICE;

// Helm's expressions replace these placeholders after the YAML is written, because the serializer would quote them.
const NAMESPACE_PLACEHOLDER: &str = "NAMESPACE_VALUE";
const PORT_PLACEHOLDER: &str = "PORT_VALUE";

pub fn shadows() -> Result<String> {
    let versions = vec![shadow::BottlerocketShadow::crd(), shadow::v1::BottlerocketShadow::crd()];
    let mut crd = json!(merge_crds(versions, "v2")?);
    let service = json!({
        "name": names::APISERVER,
        "namespace": NAMESPACE_PLACEHOLDER,
        "port": PORT_PLACEHOLDER,
        "path": protocol::CONVERT,
    });
    // The webhook has no caBundle here, because the operator's apiserver fills it in.
    let webhook = json!({"clientConfig": {"service": service}, "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    to_helm_template(crd)
}

pub fn policies() -> Result<String> {
    let mut crd = PolicyExtensions::crd();
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    preserve_unknown_fields(&mut schema["properties"]["spec"]);
    to_helm_template(crd)
}

pub fn operations() -> Result<String> {
    to_helm_template(json!(NodeOperation::crd()))
}

/// Makes the API server store a misspelt field, so that the webhook and the controller can refuse it. The field would
/// otherwise be dropped in silence, and `nodeSelector: {pool: web}` would select every node.
fn preserve_unknown_fields(schema: &mut Value) {
    if let Some(items) = schema.get_mut("items") {
        preserve_unknown_fields(items);
    }
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        for field in fields.values_mut() {
            preserve_unknown_fields(field);
        }
        schema["x-kubernetes-preserve-unknown-fields"] = json!(true);
    }
}

fn to_helm_template(mut crd: Value) -> Result<String> {
    normalize(&mut crd);
    let yaml = serde_saphyr::to_string(&crd)?
        .replace(NAMESPACE_PLACEHOLDER, "{{ quote .Values.namespace }}")
        .replace(PORT_PLACEHOLDER, "{{ int .Values.apiserver_service_port }}");
    let comment = ["{{/* ", NOTICE, " */ -}}"].concat();
    Ok(format!("{comment}\n{yaml}"))
}

/// Rewrites a CRD, at every depth, into the form in which Kubernetes stores it. Kubernetes would otherwise warn of it,
/// or GitOps tools would show a difference for ever.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                normalize(item);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !is_empty_array(field));
            replace_unsigned_format(fields);
            unwrap_description(fields);
            for field in fields.values_mut() {
                normalize(field);
            }
        }
        // The minimum of an unsigned integer is generated as `0.0`, and stored as `0`.
        Value::Number(number) if number.as_f64() == Some(0.0) => *number = 0.into(),
        _ => {}
    }
}

fn is_empty_array(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty)
}

/// Kubernetes does not know the format `uint32`, so an `int64` with a maximum takes its place.
fn replace_unsigned_format(schema: &mut Map<String, Value>) {
    if schema.get("format").is_some_and(|format| format == "uint32") {
        schema.insert("format".to_owned(), json!("int64"));
        schema.insert("maximum".to_owned(), json!(u32::MAX));
    }
}

/// Joins the lines of a description, because `kubectl explain` wraps the text by itself.
fn unwrap_description(schema: &mut Map<String, Value>) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        let words: Vec<&str> = description.split_whitespace().collect();
        *description = words.join(" ");
    }
}
