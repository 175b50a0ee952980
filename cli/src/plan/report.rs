//! The output of `plan`. A forecast goes in, and its batches, the nodes that it leaves out, the pods that go down, the
//! next windows and the expected finish come out.

use k8s_openapi::api::core::v1::{Node, Pod};
use models::{
    clock::Clock,
    policy::UpdatePolicy,
    shadow::Reason,
    time::{Span, Time},
};
use planner::{
    PodRef,
    forecast::{Batch, Downtime, Forecast, LeftOut, PlannedNode, Window},
};
use serde_json::{Value, json};

use crate::{
    display::{object_reference, rounded, work_name},
    output::{Format, Output, Style},
};

const HEADER: [&str; 4] = ["BATCH", "STARTS", "TO", "NODES"];

pub(super) struct Report {
    pub forecast: Forecast,
    pub windows: Vec<PolicyWindows>,
    /// The duration of one node's update that the forecast assumes.
    pub per_node: Span,
    pub is_measured: bool,
    pub clock: Clock,
}

/// The next windows of one policy.
pub(super) struct PolicyWindows {
    pub policy: String,
    pub clock: Clock,
    pub windows: Vec<Window>,
}

pub(super) fn show(report: Report, format: Option<Format>, now: Time) -> Output {
    let Report { forecast, windows, per_node, is_measured, clock } = report;
    let mut output = Output::new(forecast_json(&forecast, &windows, is_measured));
    match forecast.finish {
        None => output.line(Style::Heading, "No node would be updated."),
        Some(finish) => {
            output.table("", &batch_rows(&forecast.batches, clock), format);
            match forecast.unplanned {
                0 => {}
                1 => output.line(Style::Plain, "1 more node follows."),
                count => output.line(Style::Plain, format!("{count} more nodes follow.")),
            }
            let basis = if is_measured { "as measured" } else { "a guess until one has been measured" };
            let pace = format!("at {} a node ({basis})", rounded(per_node));
            if can_finish(&forecast) {
                output.line(Style::Heading, format!("Expected finish: {}, {pace}", clock.show(finish)));
            } else {
                let lacks_room = !forecast.downtime.surges_without_room.is_empty();
                let cause = if lacks_room { "replacements have no room" } else { "nodes are left out" };
                output.line(Style::Heading, format!("No finish is in sight while {cause}. Times are {pace}."));
            }
        }
    }
    if !forecast.left_out.is_empty() {
        let rows: Vec<_> = forecast.left_out.iter().map(left_out_row).collect();
        output.line(Style::Heading, "Left out:");
        output.table("  ", &rows, format);
    }
    show_downtime(&mut output, &forecast.downtime, format);
    for policy in &windows {
        show_windows(&mut output, policy, now);
    }
    output
}

/// Whether every node that a policy governs is updated in the end.
fn can_finish(forecast: &Forecast) -> bool {
    forecast.downtime.surges_without_room.is_empty()
        && forecast.left_out.iter().all(|left_out| left_out.reason == Reason::NoPolicy)
}

fn show_downtime(output: &mut Output, downtime: &Downtime, format: Option<Format>) {
    if !downtime.without_room.is_empty() {
        let rows: Vec<_> = downtime.without_room.iter().map(|pod| vec![pod.node.clone(), pod.path()]).collect();
        output.line(Style::Heading, "These pods fit on no other node, and will wait until theirs is back:");
        output.table("  ", &rows, format);
    }
    if !downtime.surges_without_room.is_empty() {
        let rows: Vec<_> = downtime.surges_without_room.iter().map(|pod| vec![pod.node.clone(), pod.path()]).collect();
        output.line(
            Style::Heading,
            "These pods' replacements fit on no other node, so theirs is updated only if one is added:",
        );
        output.table("  ", &rows, format);
    }
    if !downtime.not_surged.is_empty() {
        let rows: Vec<_> =
            downtime.not_surged.iter().map(|(pod, why)| vec![pod.node.clone(), pod.path(), why.clone()]).collect();
        output.line(Style::Heading, "These pods get no replacement first, so their workloads will be down:");
        output.table("  ", &rows, format);
    }
}

fn pod_json(pod: &PodRef) -> Value {
    let mut reference = object_reference::<Pod>(&pod.name);
    reference["namespace"] = json!(pod.namespace);
    json!({"pod": reference, "node": object_reference::<Node>(&pod.node)})
}

fn show_windows(output: &mut Output, policy: &PolicyWindows, now: Time) {
    output.line(Style::Heading, format!("Next windows of policy {}:", policy.policy));
    for window in &policy.windows {
        let opens = if window.opens == now { "now".into() } else { policy.clock.show(window.opens) };
        match window.closes {
            Some(closes) => {
                output.line(Style::Plain, format!("  {opens}, for {}", rounded(Span::between(window.opens, closes))))
            }
            None => output.line(Style::Plain, format!("  {opens}")),
        }
    }
}

fn forecast_json(forecast: &Forecast, windows: &[PolicyWindows], is_measured: bool) -> Value {
    let batches: Vec<Value> = forecast.batches.iter().map(batch_json).collect();
    let left_out: Vec<Value> = forecast.left_out.iter().map(left_out_json).collect();
    let without_room: Vec<Value> = forecast.downtime.without_room.iter().map(pod_json).collect();
    let surges_without_room: Vec<Value> = forecast.downtime.surges_without_room.iter().map(pod_json).collect();
    let mut not_surged = Vec::new();
    for (pod, why) in &forecast.downtime.not_surged {
        let mut entry = pod_json(pod);
        entry["message"] = json!(why);
        not_surged.push(entry);
    }
    // The key `waves` is released, and holds the batches.
    json!({
        "waves": batches,
        "notPlanned": left_out,
        "podsWithoutRoom": without_room,
        "podsNotSurged": not_surged,
        "surgesWithoutRoom": surges_without_room,
        "laterNodes": forecast.unplanned,
        "finish": forecast.finish,
        "canFinish": can_finish(forecast),
        "measured": is_measured,
        "nextWindows": windows_json(windows),
    })
}

fn windows_json(policies: &[PolicyWindows]) -> Vec<Value> {
    let mut entries = Vec::new();
    for PolicyWindows { policy, windows, .. } in policies {
        for window in windows {
            let policy = object_reference::<UpdatePolicy>(policy);
            entries.push(json!({"policy": policy, "opens": window.opens, "closes": window.closes}));
        }
    }
    entries
}

fn batch_json(batch: &Batch) -> Value {
    let mut nodes = Vec::new();
    for PlannedNode { name, version, operation } in &batch.nodes {
        nodes.push(json!({"node": object_reference::<Node>(name), "version": version, "work": work_name(*operation)}));
    }
    json!({"starts": batch.starts, "nodes": nodes})
}

fn left_out_json(left_out: &LeftOut) -> Value {
    json!({"node": object_reference::<Node>(&left_out.node), "reason": left_out.reason, "message": left_out.message})
}

fn batch_rows(batches: &[Batch], clock: Clock) -> Vec<Vec<String>> {
    let mut rows = vec![HEADER.map(String::from).to_vec()];
    for (index, batch) in batches.iter().enumerate() {
        let number = index + 1;
        let mut versions: Vec<String> = batch.nodes.iter().map(describe_work).collect();
        versions.sort();
        versions.dedup();
        let names: Vec<&str> = batch.nodes.iter().map(|node| node.name.as_str()).collect();
        rows.push(vec![number.to_string(), clock.show(batch.starts), versions.join(","), names.join(" ")]);
    }
    rows
}

fn describe_work(node: &PlannedNode) -> String {
    node.operation.map_or_else(|| node.version.to_string(), |type_| type_.noun().to_owned())
}

fn left_out_row(left_out: &LeftOut) -> Vec<String> {
    vec![left_out.node.clone(), format!("{:?}", left_out.reason), left_out.message.clone()]
}
