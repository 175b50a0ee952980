//! The CRDs, as templates of the chart `bottlerocket-shadow`.

use anyhow::Result;
use kube::{CustomResourceExt, core::crd::merge_crds};
use models::{names, policy::UpdatePolicy, protocol, shadow};
use serde_json::{Value, json};

use crate::NOTICE;

const NAMESPACE: &str = "NAMESPACE_VALUE";
const PORT: &str = "PORT_VALUE";

pub fn shadows() -> Result<String> {
    let mut crd =
        json!(merge_crds(vec![shadow::BottlerocketShadow::crd(), shadow::v1::BottlerocketShadow::crd()], "v2")?);
    // The apiserver fills in the caBundle.
    let service = json!({"name": names::APISERVER, "namespace": NAMESPACE, "port": PORT, "path": protocol::CONVERT});
    let webhook = json!({"clientConfig": {"service": service}, "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    template(crd)
}

pub fn policies() -> Result<String> {
    let mut crd = json!(UpdatePolicy::crd());
    keep_unknown_fields(&mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]);
    template(crd)
}

/// Has the API server store a misspelt field, so that the webhook and the controller can refuse it. It would
/// otherwise be dropped in silence, and `nodeSelector: {pool: web}` would select every node.
fn keep_unknown_fields(schema: &mut Value) {
    if let Some(items) = schema.get_mut("items") {
        keep_unknown_fields(items);
    }
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.values_mut().for_each(keep_unknown_fields);
        schema["x-kubernetes-preserve-unknown-fields"] = true.into();
    }
}

fn template(mut crd: Value) -> Result<String> {
    tidy(&mut crd);
    let yaml = serde_saphyr::to_string(&crd)?;
    let yaml = yaml
        .replace(NAMESPACE, "{{ quote .Values.namespace }}")
        .replace(PORT, "{{ int .Values.apiserver_service_port }}");
    Ok(format!("{{{{/* {NOTICE} */ -}}}}\n{yaml}"))
}

/// Unwraps descriptions, which `kubectl explain` wraps by itself, and drops what Kubernetes would warn of or what
/// GitOps tools would show as a difference for ever.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            fields.retain(|_, field| field.as_array().is_none_or(|list| !list.is_empty()));
            if fields.get("format").is_some_and(|format| format == "uint32") {
                fields.extend([("format".into(), json!("int64")), ("maximum".into(), json!(u32::MAX))]);
            }
            if let Some(Value::String(description)) = fields.get_mut("description") {
                *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
            }
            fields.values_mut().for_each(tidy);
        }
        Value::Number(number) if number.as_f64() == Some(0.0) => *number = 0.into(),
        _ => {}
    }
}
