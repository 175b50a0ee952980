//! Scenarios for NodeOperations, and the steps that they share.

mod maintenance;
mod reboots;
mod requests;

use brupop_integ::REMEDIATION_LABEL;

use crate::prelude::*;

/// Applies a node's operation, as a GitOps tool would.
pub async fn apply_operation(s: &Sandbox, node: &str, spec: Value) -> Result<String> {
    let operation = json!({
        "apiVersion": "brupop.bottlerocket.aws/v1",
        "kind": "NodeOperation",
        "metadata": {"name": node},
        "spec": spec,
    });
    s.apply(&operation.to_string()).await
}

/// The spec of a reboot that ends the node's present boot.
fn reboot_spec(s: &Sandbox, node: &str) -> Value {
    json!({"type": "Reboot", "bootID": s.view().node(node)["status"]["nodeInfo"]["bootID"]})
}

pub async fn wait_for_phase(s: &Sandbox, node: &str, phase: &str, text: &str) -> Result<()> {
    s.until(&format!("the request for {node} is {phase}: {text}"), |view| view.has_phase(node, phase, text)).await
}

/// Waits until a node's operation gives this reason.
pub async fn wait_for_request_reason(s: &Sandbox, node: &str, reason: &str) -> Result<()> {
    let what = format!("the request for {node} says {reason}");
    s.until(&what, |view| view.operation(node)["status"]["reason"] == reason).await
}

fn is_excluded_from_remediation(view: &View, node: &str) -> bool {
    view.node(node)["metadata"]["labels"][REMEDIATION_LABEL] == "true"
}

/// Waits until a node has no slot, and no longer tells other tools of any work.
async fn wait_until_in_service(s: &Sandbox, node: &str) -> Result<()> {
    s.until(&format!("{node} is in service"), |view| {
        view.ledger()["slots"][node].is_null()
            && !view.is_cordoned(node)
            && view.maintenance_conditions(node).is_empty()
            && !is_excluded_from_remediation(view, node)
    })
    .await
}

/// Waits until the leading controller has this value for a series.
async fn wait_for_metric(s: &Sandbox, series: &str, value: f64) -> Result<()> {
    retry_until_ok(s, &format!("{series} is {value}"), async || {
        let mut samples = s.leader().await?.metrics("/metrics").await?;
        let name = series.split('{').next().unwrap_or_default();
        samples.retain(|other, count| other.starts_with(name) && *count > 0.0);
        anyhow::ensure!(samples.get(series) == Some(&value), "there are {samples:?}");
        Ok(())
    })
    .await
}
