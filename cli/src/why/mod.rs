//! The command `why`. A node's name goes in, and out come the reason that the controller gives for it, the facts of its
//! shadow and what would change that reason.

mod remedy;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::ResourceExt;
use models::{
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus, Reason},
    time::{self, Span, Time},
};
use planner::cluster::StoredLedger;
use serde_json::json;
use service::client::{self, with_timeout};

use crate::{
    cluster::Cluster,
    display::{describe_failure, object_reference, rounded},
    output::{Output, Style},
};

struct Explanation {
    /// The name of a [`Reason`], or `Unseen` or `NotManaged` for a node that the controller has given none.
    reason: String,
    message: String,
    remedy: String,
}

pub(crate) async fn run(cluster: &Cluster, name: &str) -> Result<Output> {
    let name = names::check(name.trim_start_matches("node/"))?;
    let node = client::get(&cluster.all::<Node>(), &name).await?;
    let node = node.with_context(|| format!("there is no node {name}"))?;
    let status = read_status(cluster, &name).await?;
    let Explanation { reason, message, remedy } = match status.reason {
        Some(reason) => explain_reason(cluster, &name, reason, &status).await,
        None => explain_missing_reason(&name, &node),
    };

    let mut output = Output::new(json!({
        "node": object_reference::<Node>(&name),
        "reason": reason,
        "message": message,
        "remedy": remedy,
        "status": status,
    }));
    let style = if status.reason.is_some_and(Reason::needs_attention) { Style::Alarm } else { Style::Heading };
    output.line(style, format!("{name}: {reason}"));
    output.line(Style::Plain, format!("  {message}"));
    for detail in details(&status, service::now()) {
        output.line(Style::Plain, detail);
    }
    output.line(Style::Heading, "What would change it");
    output.line(Style::Plain, format!("  {remedy}"));
    Ok(output)
}

/// The status of a node's shadow, which is empty if there is no shadow.
async fn read_status(cluster: &Cluster, node: &str) -> Result<BottlerocketShadowStatus> {
    let shadows = cluster.namespaced::<BottlerocketShadow>();
    let Some(shadow) = client::get_checked(&shadows, &names::shadow_name(node)).await? else {
        return Ok(BottlerocketShadowStatus::default());
    };
    match shadow.whole() {
        Ok(shadow) => Ok(shadow.status.unwrap_or_default()),
        Err(fault) => bail!("the shadow of {node} cannot be read, so the node is left as it is: {fault}"),
    }
}

async fn explain_reason(
    cluster: &Cluster,
    node: &str,
    reason: Reason,
    status: &BottlerocketShadowStatus,
) -> Explanation {
    let remedy = if reason == Reason::Halted && ledger_has_no_halt(cluster, status).await {
        remedy::FOR_ROLLBACK.to_owned()
    } else {
        remedy::for_reason(reason, node, status)
    };
    Explanation { reason: format!("{reason:?}"), message: status.message.clone().unwrap_or_default(), remedy }
}

fn explain_missing_reason(name: &str, node: &Node) -> Explanation {
    if names::is_managed(node.labels()) {
        Explanation {
            reason: "Unseen".into(),
            message: "the controller has said nothing of it".into(),
            remedy: "`kubectl brs doctor` checks the controller.".into(),
        }
    } else {
        Explanation {
            reason: "NotManaged".into(),
            message: "it is not labelled for updates".into(),
            remedy: format!("`kubectl label node {name} {}={}`", names::INTERFACE_LABEL, names::INTERFACE_VERSION),
        }
    }
}

/// Whether the ledger is known to have no halt of the version that a node is due. A rollback also makes a node show
/// `Halted`, and `kubectl brs retry` does not help then.
async fn ledger_has_no_halt(cluster: &Cluster, status: &BottlerocketShadowStatus) -> bool {
    let config_maps = cluster.namespaced::<ConfigMap>();
    let Ok(config_map) = with_timeout(config_maps.get(names::LEDGER)).await else { return false };
    let Ok(stored) = StoredLedger::try_from(&config_map) else { return false };
    let Some(due) = &status.due else { return false };
    stored.ledger.halt(&due.version).is_none()
}

/// A line for each fact that the status has.
fn details(status: &BottlerocketShadowStatus, now: Time) -> Vec<String> {
    let age = |since: Time| rounded(Span::between(since, now));
    let mut lines = Vec::new();
    if !status.current_version.is_empty() {
        lines.push(format!("Runs: {}", status.current_version));
    }
    if let Some(due) = &status.due {
        lines.push(format!("Is to get: {}, and has waited {}", due.version, age(due.since)));
    }
    if let Some(policy) = &status.policy {
        lines.push(format!("Policy: {policy}"));
    }
    if let Some(step) = status.step
        && let Some(since) = status.step_since
    {
        lines.push(format!("Step: {step:?}, for {}", age(since)));
    }
    if let Some(report) = &status.agent
        && let Some(checked_at) = report.checked_at
    {
        let choice = match &report.chosen {
            Some(version) => version.to_string(),
            None => "no update".to_owned(),
        };
        lines.push(format!("Host's choice: {choice}, as of {}", time::show(checked_at)));
    }
    if let Some(attempt) = status.history.last() {
        let outcome = match &attempt.failure {
            Some(failure) => describe_failure(failure),
            None => "succeeded".to_owned(),
        };
        lines.push(format!("Last attempt: {}, {} ago, {outcome}", attempt.to, age(attempt.ended)));
    }
    lines
}
