//! The commands `reboot` and `maintenance start`. Their options go in. What they will do to nodes is printed, and the
//! NodeOperations that they have created come out.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};
use models::{
    operation::{NodeOperation, NodeOperationSpec},
    time::Time,
};
use planner::{ClusterState, forecast};
use serde_json::json;
use service::client::list_some;

use super::{
    arguments::{RebootOptions, StartOptions},
    request::Request,
    wait,
};
use crate::{
    cluster::Cluster,
    display::{DRY_RUN, object_reference, some_names},
    fleet::Fleet,
    output::{Format, Output, Style, exit_code},
    steer::{self, Consent},
};

const CONCURRENT_REQUESTS: usize = 8;

/// The requests of one command, with what the user should know of them.
#[derive(Default)]
struct Batch {
    requests: Vec<Request>,
    warnings: Vec<String>,
}

pub(super) async fn reboot(cluster: &Cluster, options: RebootOptions, format: Option<Format>) -> Result<Output> {
    let fleet = Fleet::read(cluster).await?;
    let state = fleet.with_nodes(cluster).await?;
    let user = steer::own_name(cluster).await;
    let mut spec = NodeOperationSpec::reboot("");
    spec.reason = options.reason.clone();
    spec.now = options.now;
    spec.cross_freezes = options.cross_freezes;

    let mut batch = Batch::default();
    let mut refusals = Vec::new();
    for node in chosen_nodes(cluster, &state, &options).await? {
        match Request::new(&state, &node, &spec, user.as_deref()) {
            Ok(request) => batch.requests.push(request),
            Err(refusal) if !options.node.is_empty() => bail!("nothing was requested: {refusal}"),
            // One node in maintenance must not keep a whole pool from its reboot.
            Err(refusal) => refusals.push((node, refusal)),
        }
    }
    if let Some((_, first)) = refusals.first() {
        ensure!(!batch.requests.is_empty(), "nothing was requested: {first}");
        let nodes: Vec<&str> = refusals.iter().map(|(node, _)| node.as_str()).collect();
        batch.warnings.push(format!("Left out: {}. For example, {first}", some_names(&nodes)));
    }
    submit(cluster, &fleet, state, batch, options.consent, format).await
}

pub(super) async fn maintenance(cluster: &Cluster, options: StartOptions, format: Option<Format>) -> Result<Output> {
    let fleet = Fleet::read(cluster).await?;
    let state = fleet.with_nodes(cluster).await?;
    let user = steer::own_name(cluster).await;
    let mut spec = NodeOperationSpec::maintenance();
    spec.reason = options.reason;
    spec.cross_freezes = options.cross_freezes;

    let request = Request::new(&state, &options.node, &spec, user.as_deref())?;
    let batch = Batch { requests: vec![request], warnings: Vec::new() };
    let mut output = submit(cluster, &fleet, state, batch, options.consent, format).await?;
    if options.wait && !options.consent.dry_run && output.exit_code == exit_code::SUCCESS {
        wait::until_empty(cluster, &options.node, options.timeout, &mut output).await?;
    }
    Ok(output)
}

async fn chosen_nodes(cluster: &Cluster, state: &ClusterState, options: &RebootOptions) -> Result<BTreeSet<String>> {
    if let Some(selector) = &options.selector {
        let labelled = ListParams::default().labels(selector);
        let nodes = list_some(cluster.all::<Node>(), labelled, |node| node.metadata.name).await;
        let nodes = nodes.with_context(|| format!("cannot list the nodes with {selector}"))?;
        ensure!(!nodes.is_empty(), "no node has the labels {selector}");
        return Ok(nodes.into_iter().collect());
    }
    let Some(policy) = &options.policy else { return Ok(options.node.iter().cloned().collect()) };
    ensure!(state.policies.contains_key(policy), "there is no policy {policy}");
    let mut members = forecast::outlook(state, service::now());
    members.retain(|_, outlook| outlook.policy.as_ref() == Some(policy));
    ensure!(!members.is_empty(), "policy {policy} has no nodes");
    Ok(members.into_keys().collect())
}

/// Says what the requests will do, asks if that is risky, and creates them.
async fn submit(
    cluster: &Cluster,
    fleet: &Fleet,
    mut state: ClusterState,
    batch: Batch,
    consent: Consent,
    format: Option<Format>,
) -> Result<Output> {
    let Batch { requests, mut warnings } = batch;
    let now = service::now();
    warnings.extend(steer::warn_of_controller(fleet.controller).map(String::from));
    let effects = effects(&mut state, &requests, now);
    let risks = crossed_freezes(&state, &requests, now);
    steer::show_preview(&effects, &warnings, &risks, format)?;
    if !consent.dry_run {
        steer::ask_if_risky(&risks, consent)?;
    }

    let operations = cluster.all::<NodeOperation>();
    let creations = requests.iter().map(async |request| (request, request.create(&operations, consent.dry_run).await));
    let mut results = stream::iter(creations).buffered(CONCURRENT_REQUESTS);
    let mut output = Output::default();
    let mut created = Vec::new();
    while let Some((request, result)) = results.next().await {
        let node = request.object.name_any();
        match result {
            Ok(()) if consent.dry_run => {}
            Ok(()) => created.push(node),
            Err(error) if requests.len() == 1 => return Err(error.context(format!("nothing was requested for {node}"))),
            Err(error) => {
                let failure = format!("Nothing was requested for {node}: {}", service::describe(error.as_ref()));
                output.line(Style::Alarm, &failure);
                output.exit_code = exit_code::FAILURE;
                warnings.push(failure);
            }
        }
    }

    if consent.dry_run {
        output.line(Style::Plain, DRY_RUN);
    } else if !created.is_empty() {
        output.line(
            Style::Plain,
            format!("Requested for {}. `kubectl brs status` shows the progress.", some_names(&created)),
        );
    }
    let changed: Vec<_> = created.iter().map(|node| object_reference::<NodeOperation>(node)).collect();
    warnings.extend(risks);
    output.json = json!({"changed": changed, "effects": effects, "warnings": warnings});
    Ok(output)
}

/// Makes the requests in a copy of the cluster's state, and words what comes of them.
fn effects(state: &mut ClusterState, requests: &[Request], now: Time) -> Vec<String> {
    state.operations = Default::default();
    for request in requests {
        let node = request.object.name_any();
        state.operations.insert(node.clone(), Ok(request.object.clone().into()));
        forecast::assume_answered(state, &node, now);
    }
    steer::describe_operations(&forecast::operation_outlooks(state, now))
}

/// A warning for each policy whose present freeze the requests cross.
fn crossed_freezes(state: &ClusterState, requests: &[Request], now: Time) -> Vec<String> {
    let outlooks = forecast::outlook(state, now);
    let crossing = requests.iter().filter(|request| request.object.spec.cross_freezes);
    let policies: BTreeSet<&String> =
        crossing.filter_map(|request| outlooks.get(&request.object.name_any())?.policy.as_ref()).collect();
    policies
        .into_iter()
        .filter_map(|name| steer::crossed_freeze(&state.fleet, state.policies.get(name)?, now, now))
        .collect()
}
