//! The command `why`. A node's name goes in, and out come the reason that the controller gives for it, the facts of its
//! shadow, the nodes that it waits for, and what would end the wait at its root.

mod chain;
mod linux;
mod operation;
mod remedy;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use models::{
    clock::Clock,
    linux::LinuxReport,
    marks::{Mark, Marks},
    names,
    pause::Pause,
    schedule::Tz,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus, Reason},
    time::{Span, Time},
};
use planner::{advice_to_manage, cluster::FleetSettings, describe_pause};
use serde_json::json;
use service::client;

use self::chain::Waits;
use crate::{
    cluster::Cluster,
    display::{NO_CONTROLLER, describe_failure, describe_work, object_reference, rounded},
    fleet::{Controller, Fleet},
    output::{Output, Style},
    same_cluster::SameCluster,
    workloads,
};

struct Explanation {
    /// The name of a [`Reason`], or `Unseen` or `NotManaged` for a node that the controller has given none.
    reason: String,
    message: String,
    remedy: String,
}

pub(crate) async fn run(cluster: &Cluster, name: &str, same_cluster: &SameCluster) -> Result<Output> {
    let name = names::check(name.trim_start_matches("node/"))?;
    let node = client::get(&cluster.all::<Node>(), &name).await?;
    let node = node.with_context(|| format!("there is no node {name}"))?;
    let (status, linux_report) = read_shadow(cluster, &name).await?;
    let now = service::now();
    // A user who may read only this node still gets its reason, with less exact advice.
    let fleet = Fleet::read(cluster).await.ok();
    let waits = match &fleet {
        Some(fleet) => read_waits(cluster, fleet, &name).await.ok(),
        None => None,
    };
    let clock = waits.as_ref().and_then(|waits| waits.clock(&name, now)).unwrap_or(Clock::new(Tz::UTC, now));

    let own = match status.reason {
        Some(reason) => explain_reason(&name, reason, &status, waits.as_ref()),
        None => explain_missing_reason(&name, &node, fleet.as_ref().map(|fleet| &fleet.settings)),
    };
    let awaited = waits.as_ref().map(|waits| explain_chain(&name, waits)).unwrap_or_default();
    let remedy = match awaited.last() {
        Some((root, explanation)) => format!("Look at {root}. {}", explanation.remedy),
        None => own.remedy,
    };
    let remedy = same_cluster.aim(&remedy);

    let awaited_json: Vec<_> = awaited
        .iter()
        .map(
            |(node, why)| json!({"node": object_reference::<Node>(node), "reason": why.reason, "message": why.message}),
        )
        .collect();
    let operation = waits.as_ref().and_then(|waits| waits.operation(&name));
    let mut output = Output::new(json!({
        "node": object_reference::<Node>(&name),
        "operation": operation.map(|operation| json!({"spec": operation.spec, "status": operation.status})),
        "reason": own.reason,
        "message": own.message,
        "waitsFor": awaited_json,
        "remedy": remedy,
        "status": status,
        "linux": linux_report,
    }));
    if fleet.as_ref().is_some_and(|fleet| fleet.controller == Controller::Down) {
        output.line(Style::Alarm, NO_CONTROLLER);
    }
    let style = if status.reason.is_some_and(Reason::needs_attention) { Style::Alarm } else { Style::Heading };
    output.line(style, format!("{name}: {}", own.reason));
    output.line(Style::Plain, format!("  {}", own.message));
    if let Some(operation) = operation {
        output.line(Style::Heading, operation::describe(operation));
    }
    for (node, explanation) in &awaited {
        output.line(Style::Heading, format!("That waits for {node}: {}", explanation.reason));
        output.line(Style::Plain, format!("  {}", explanation.message));
    }
    let mut lines = match &linux_report {
        Some(report) => {
            let policy = waits.as_ref().and_then(|waits| waits.state().policies.get(status.policy.as_ref()?));
            linux::details(report, policy)
        }
        None => version_details(&status, clock),
    };
    lines.extend(details(&status, now));
    lines.extend(overlooked(&node, &status, operation.is_some(), clock, now));
    for detail in lines {
        output.line(Style::Plain, detail);
    }
    output.line(Style::Heading, "What would change it");
    output.line(Style::Plain, format!("  {remedy}"));
    Ok(output)
}

/// Reads the Nodes. It also reads the pods and the hooks, if the root of the node's wait may be one of them.
async fn read_waits(cluster: &Cluster, fleet: &Fleet, node: &str) -> Result<Waits> {
    let waits = Waits::new(fleet.with_nodes(cluster).await?);
    let root = waits.chain(node).pop().unwrap_or(node);
    let reason = waits.status(root).and_then(|status| status.reason);
    let has_request = waits.operation(root).is_some();
    if !has_request && !matches!(reason, Some(Reason::Blocked | Reason::GateClosed | Reason::Paused)) {
        return Ok(waits);
    }
    // A pause that only the controller sees is the pod of Brupop's old controller.
    if !has_request && reason == Some(Reason::Paused) && waits.of(root).is_some() {
        return Ok(waits);
    }
    let mut state = waits.into_state();
    // A user who may not list pods still gets the advice that needs none.
    workloads::read(cluster, &mut state).await.ok();
    Ok(Waits::new(state))
}

/// The status of a node's shadow, which is empty if there is no shadow, and the report of a Linux node.
async fn read_shadow(cluster: &Cluster, node: &str) -> Result<(BottlerocketShadowStatus, Option<LinuxReport>)> {
    let shadows = cluster.namespaced::<BottlerocketShadow>();
    let Some(shadow) = client::get_checked(&shadows, &names::shadow_name(node)).await? else {
        return Ok(Default::default());
    };
    match shadow.whole() {
        Ok(shadow) => Ok((shadow.status.unwrap_or_default(), LinuxReport::of(&shadow.metadata))),
        Err(fault) => bail!("the shadow of {node} cannot be read, so the node is left as it is: {fault}"),
    }
}

fn explain_reason(node: &str, reason: Reason, status: &BottlerocketShadowStatus, waits: Option<&Waits>) -> Explanation {
    Explanation {
        reason: format!("{reason:?}"),
        message: status.message.clone().unwrap_or_default(),
        remedy: remedy::for_node(node, reason, status, waits),
    }
}

/// Explains each node that `node` waits for. The last one is the root of the wait.
fn explain_chain<'w>(node: &'w str, waits: &'w Waits) -> Vec<(&'w str, Explanation)> {
    let mut explained = Vec::new();
    for awaited in waits.chain(node) {
        if let Some(status) = waits.status(awaited)
            && let Some(reason) = status.reason
        {
            explained.push((awaited, explain_reason(awaited, reason, status, Some(waits))));
        }
    }
    explained
}

fn explain_missing_reason(name: &str, node: &Node, settings: Option<&FleetSettings>) -> Explanation {
    let settings = settings.cloned().unwrap_or_default();
    let node = planner::cluster::Node::new(node, &settings);
    if node.managed {
        Explanation {
            reason: "Unseen".into(),
            message: "the controller has said nothing of it".into(),
            remedy: "Run `kubectl brs doctor`, which checks the controller.".into(),
        }
    } else {
        let message = if node.is_linux { "Linux nodes are not enabled" } else { "it is not labelled for updates" };
        Explanation {
            reason: "NotManaged".into(),
            message: message.into(),
            remedy: advice_to_manage(name, &node, &settings),
        }
    }
}

/// What somebody has done to the Node that its reason does not show, since the reason names only one thing.
fn overlooked(
    node: &Node,
    status: &BottlerocketShadowStatus,
    has_request: bool,
    clock: Clock,
    now: Time,
) -> Vec<String> {
    let mut lines = Vec::new();
    let hold = node.annotations().get(names::HOLD_ANNOTATION).map(|text| Pause::parse(text));
    let unshown_hold = hold.filter(|hold| hold.is_in_force(now) && status.reason != Some(Reason::Held));
    if let Some(hold) = &unshown_hold {
        lines.push(format!("{}.", describe_pause("The node is also held", hold, clock)));
    }
    let marks = Marks::of(node).ok();
    // The advice for the reason `Held` says this too.
    if unshown_hold.is_some() && !has_request && marks.as_ref().is_some_and(|marks| marks.has_foreign(Mark::Cordon)) {
        lines.push(format!(
            "It is cordoned by hand too, which the limit may not count. If it is out for maintenance, run \
             `kubectl brs maintenance start {name}`, and then `kubectl brs unhold {name}`.",
            name = node.name_any()
        ));
    }
    let has_operators_cordon = marks.is_some_and(|marks| marks.owns(Mark::Cordon));
    if has_operators_cordon && status.reason == Some(Reason::Updating) {
        lines.push(
            "Its cordon is the operator's, and goes when the work ends. Neither a hold nor `kubectl cordon` keeps \
             it. To keep the node out, ask for its maintenance."
                .into(),
        );
    }
    lines
}

/// A line for each fact that the status has about a Bottlerocket host.
fn version_details(status: &BottlerocketShadowStatus, clock: Clock) -> Vec<String> {
    let mut lines = Vec::new();
    if !status.current_version.is_empty() {
        lines.push(format!("Runs: {}", status.current_version));
    }
    if let Some(report) = &status.agent
        && let Some(checked_at) = report.checked_at
    {
        let choice = match &report.chosen {
            Some(version) => version.to_string(),
            None => "no update".to_owned(),
        };
        lines.push(format!("Host's choice: {choice}, as of {}", clock.show(checked_at)));
    }
    lines
}

/// A line for each other fact that the status has.
fn details(status: &BottlerocketShadowStatus, now: Time) -> Vec<String> {
    let age = |since: Time| rounded(Span::between(since, now));
    let mut lines = Vec::new();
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
    if let Some(attempt) = status.history.last() {
        let outcome = match &attempt.failure {
            Some(failure) => describe_failure(failure),
            None => "succeeded".to_owned(),
        };
        lines.push(format!("Last attempt: {}, {} ago, {outcome}", describe_work(attempt), age(attempt.ended)));
    }
    lines
}
