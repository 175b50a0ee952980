//! The command `maintenance end`. A node's name goes in, and its NodeOperation is deleted.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Preconditions};
use models::{
    attribution,
    marks::Mark,
    operation::{NodeOperation, OperationType},
};
use planner::cluster::Operation;
use serde_json::json;
use service::client::{self, with_timeout};

use super::{arguments::EndOptions, wait};
use crate::{
    cluster::Cluster,
    display::{DRY_RUN, object_reference},
    fleet::Fleet,
    output::{Format, Output, Style},
    steer,
};

pub(super) async fn maintenance(cluster: &Cluster, options: EndOptions, format: Option<Format>) -> Result<Output> {
    let EndOptions { node: name, wait, timeout, consent } = options;
    let operations = cluster.all::<NodeOperation>();
    let operation = client::get(&operations, &name).await?.map(Operation::from);
    let operation = operation.with_context(|| format!("nobody has asked for the maintenance of {name}"))?;
    ensure!(
        operation.spec.type_ == OperationType::Maintenance,
        "the request for {name} is a {}; to call that off, run {}",
        operation.spec.type_.noun(),
        operation.command_to_cancel_reboot(&name)
    );

    let node = client::get(&cluster.all::<Node>(), &name).await?.as_ref().map(planner::cluster::Node::from);
    let effects = [effect(&name, &operation, node.as_ref())];
    let mut fleet = Fleet::default();
    fleet.read_controller(cluster).await;
    let mut warnings = Vec::from_iter(steer::warn_of_controller(fleet.controller).map(String::from));
    let user = steer::own_name(cluster).await;
    let mut risks = Vec::new();
    // A request from Git or from `kubectl apply` names nobody.
    let is_anothers = operation.author != attribution::UNKNOWN && user.is_some_and(|user| user != operation.author);
    if is_anothers && !operation.deleting {
        let why = operation.spec.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        risks.push(format!(
            "it was {} who asked for this maintenance{why}, and may still be at work.",
            operation.author
        ));
    }
    steer::show_preview(&effects, &warnings, &risks, format)?;
    if !consent.dry_run {
        steer::ask_if_risky(&risks, consent)?;
    }

    let same_request = Preconditions { uid: Some(operation.uid.clone()), resource_version: None };
    let params = DeleteParams { dry_run: consent.dry_run, ..DeleteParams::default() }.preconditions(same_request);
    with_timeout(operations.delete(&name, &params)).await?;

    warnings.extend(risks);
    let changed = Vec::from_iter((!consent.dry_run).then(|| object_reference::<NodeOperation>(&name)));
    let mut output = Output::new(json!({"changed": changed, "effects": effects, "warnings": warnings}));
    if consent.dry_run {
        output.line(Style::Plain, DRY_RUN);
        return Ok(output);
    }
    output.line(Style::Plain, format!("The request for {name} is deleted."));
    if wait {
        wait::until_back(cluster, &name, &operation.uid, timeout, &mut output).await?;
    }
    Ok(output)
}

fn effect(name: &str, operation: &Operation, node: Option<&planner::cluster::Node>) -> String {
    let has_foreign_cordon =
        node.and_then(|node| node.marks.as_ref().ok()).is_some_and(|marks| marks.has_foreign(Mark::Cordon));
    let what = if has_foreign_cordon {
        format!(
            "frees its slot, and keeps the cordon that somebody set by hand. To lift that, run `kubectl uncordon {name}`"
        )
    } else if operation.status.commit.is_some() {
        "returns to service once it is healthy".into()
    } else {
        "its maintenance is called off, before it was empty".into()
    };
    format!("1 node ({name}): {what}.")
}
