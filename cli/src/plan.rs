//! The command `plan`. A copy of the cluster and any proposed policies go in, the controller's own planner plays the
//! rollout forward on them, and its batches, the nodes that it leaves out and the expected finish come out.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::{
    batch::v1::CronJob,
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{ResourceExt, api::ListParams};
use models::{
    policy::UpdatePolicy,
    time::{self, Span},
};
use planner::{
    ClusterState,
    forecast::{Batch, Forecast, LeftOut, forecast},
};
use serde_json::{Value, json};
use service::{
    client::{list, list_each},
    decommission,
    policy::ReadPolicy,
};

use crate::{
    cluster::Cluster,
    display::{object_reference, rounded},
    fleet::Fleet,
    output::{Format, Output, Style},
};

/// How long one node's update is taken to last until an update has been measured.
const GUESSED_UPDATE_TIME: Span = Span::minutes(5);
/// How long the forecast may compute. The nodes that it has not reached by then are only counted.
const FORECAST_TIME_LIMIT: Duration = Duration::from_secs(5);
/// The column `WAVE` numbers the batches. Its name is released, as is the JSON key `waves`.
const HEADER: [&str; 4] = ["WAVE", "STARTS", "TO", "NODES"];

pub(crate) async fn run(cluster: &Cluster, proposed: Vec<UpdatePolicy>, format: Option<Format>) -> Result<Output> {
    let mut fleet = Fleet::read(cluster).await?;
    for policy in proposed {
        apply_locally(&mut fleet, policy);
    }
    let measured = fleet.median_update_time();
    let per_node = measured.unwrap_or(GUESSED_UPDATE_TIME);
    let now = service::now();

    let mut state = fleet.to_cluster_state(fleet.ledger()?);
    // The fleet is freed before the pods are read, because both are large in a large cluster.
    drop(fleet);
    read_rest_of_cluster(cluster, &mut state).await?;
    let forecast = forecast(state, now, per_node, FORECAST_TIME_LIMIT);

    let mut output = Output::new(forecast_json(&forecast, measured.is_some()));
    match forecast.finish {
        None => output.line(Style::Heading, "No node would be updated."),
        Some(finish) => {
            output.table("", &batch_rows(&forecast.batches), format);
            match forecast.unplanned {
                0 => {}
                1 => output.line(Style::Plain, "1 more node follows."),
                count => output.line(Style::Plain, format!("{count} more nodes follow.")),
            }
            let basis = if measured.is_some() { "as measured" } else { "a guess until one has been measured" };
            let estimate =
                format!("Expected finish: {}, at {} a node ({basis})", time::show(finish), rounded(per_node));
            output.line(Style::Heading, estimate);
        }
    }
    if !forecast.left_out.is_empty() {
        let rows: Vec<_> = forecast.left_out.iter().map(left_out_row).collect();
        output.line(Style::Heading, "Left out:");
        output.table("  ", &rows, format);
    }
    Ok(output)
}

/// Changes the fleet as `kubectl apply` would. That keeps the annotations that a file does not set, such as the one
/// that `kubectl brs pause` writes.
fn apply_locally(fleet: &mut Fleet, mut policy: UpdatePolicy) {
    let name = policy.name_any();
    if let Some(stored) = fleet.policies.get(&name) {
        for (key, value) in stored.policy.annotations() {
            if !policy.annotations().contains_key(key) {
                policy.annotations_mut().insert(key.clone(), value.clone());
            }
        }
    }
    fleet.policies.insert(name, ReadPolicy { policy, fault: None });
}

/// Adds what the planner needs beyond the operator's own objects.
async fn read_rest_of_cluster(cluster: &Cluster, state: &mut ClusterState) -> Result<()> {
    state.installation = decommission::installation(&cluster.client, &cluster.namespace).await.unwrap_or_default();

    list_each(cluster.all::<Node>(), ListParams::default(), |node| {
        state.nodes.insert(node.name_any(), planner::cluster::Node::from(&node));
    })
    .await?;

    for pdb in list(cluster.all::<PodDisruptionBudget>(), ListParams::default()).await? {
        let key = (pdb.namespace().unwrap_or_default(), pdb.name_any());
        state.pdbs.insert(key, planner::cluster::Pdb::from(&pdb));
    }

    let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    list_each(cluster.all::<Pod>(), unfinished, |pod| {
        state.pods.apply(&pod, &cluster.namespace);
    })
    .await?;

    for cron_job in list(cluster.namespaced::<CronJob>(), ListParams::default()).await? {
        let is_suspended = cron_job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true));
        if is_suspended {
            state.hook_templates.insert(cron_job.name_any());
        }
    }
    Ok(())
}

fn forecast_json(forecast: &Forecast, is_measured: bool) -> Value {
    let batches: Vec<Value> = forecast.batches.iter().map(batch_json).collect();
    let left_out: Vec<Value> = forecast.left_out.iter().map(left_out_json).collect();
    json!({
        "waves": batches,
        "notPlanned": left_out,
        "laterNodes": forecast.unplanned,
        "finish": forecast.finish,
        "measured": is_measured,
    })
}

fn batch_json(batch: &Batch) -> Value {
    let mut nodes = Vec::new();
    for (name, version) in &batch.nodes {
        nodes.push(json!({"node": object_reference::<Node>(name), "version": version}));
    }
    json!({"starts": batch.starts, "nodes": nodes})
}

fn left_out_json(left_out: &LeftOut) -> Value {
    json!({"node": object_reference::<Node>(&left_out.node), "reason": left_out.reason, "message": left_out.message})
}

fn batch_rows(batches: &[Batch]) -> Vec<Vec<String>> {
    let mut rows = vec![HEADER.map(String::from).to_vec()];
    for (index, batch) in batches.iter().enumerate() {
        let number = index + 1;
        let mut versions: Vec<String> = batch.nodes.iter().map(|(_, version)| version.to_string()).collect();
        versions.sort();
        versions.dedup();
        let names: Vec<&str> = batch.nodes.iter().map(|(name, _)| name.as_str()).collect();
        rows.push(vec![number.to_string(), time::show(batch.starts), versions.join(","), names.join(" ")]);
    }
    rows
}

fn left_out_row(left_out: &LeftOut) -> Vec<String> {
    vec![left_out.node.clone(), format!("{:?}", left_out.reason), left_out.message.clone()]
}
