//! The section of `status` about NodeOperations. A fleet goes in, and lines and JSON about its unfinished requests come out.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use models::{
    clock::Clock,
    operation::{OperationPhase, OperationType},
    time::Time,
};
use planner::cluster::Operation;
use serde_json::{Value, json};

use crate::{
    display::{object_reference, some_names},
    fleet::Fleet,
    output::{Output, Style},
};

pub(super) fn show(output: &mut Output, fleet: &Fleet, clock: Clock) {
    // A pool's reboot has a request for each node, and most of them wait for the same thing.
    let mut waiting_reboots = BTreeMap::<&str, Vec<&str>>::new();
    for (node, operation) in fleet.active_operations() {
        let phase = operation.status.phase.clone().unwrap_or(OperationPhase::Pending);
        let message = operation.status.message.as_deref().unwrap_or("the controller has not seen the request yet");
        if operation.spec.type_ == OperationType::Reboot && phase == OperationPhase::Pending {
            waiting_reboots.entry(message).or_default().push(node);
            continue;
        }
        let style = if phase == OperationPhase::Unhealthy { Style::Alarm } else { Style::Heading };
        output.line(style, describe(node, operation, &phase, message, clock));
    }
    for (message, nodes) in waiting_reboots {
        output.line(Style::Heading, format!("To be rebooted: {} ({message})", some_names(&nodes)));
    }
    for (node, fault) in fleet.operations.iter().filter_map(|(node, stored)| Some((node, stored.as_ref().err()?))) {
        output.line(Style::Alarm, format!("The NodeOperation {node} cannot be read: {fault}"));
    }
}

fn describe(node: &str, operation: &Operation, phase: &OperationPhase, message: &str, clock: Clock) -> String {
    let why = operation.spec.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let author = &operation.author;
    match since(operation).filter(|_| *phase == OperationPhase::InMaintenance) {
        Some(since) => format!("{node} is in maintenance since {}, for {author}{why}", clock.show(since)),
        None => format!("The {} of {node} is {phase} ({message}), for {author}{why}", operation.spec.type_.noun()),
    }
}

/// Since when the node has been drained, or else since when the request has stood.
fn since(operation: &Operation) -> Option<Time> {
    operation.status.commit.as_ref().map(|commit| commit.at).or(operation.requested_at())
}

pub(super) fn json(fleet: &Fleet) -> Vec<Value> {
    let mut entries = Vec::new();
    for (node, operation) in fleet.active_operations() {
        entries.push(json!({
            "node": object_reference::<Node>(node),
            "type": operation.spec.type_,
            "phase": operation.status.phase,
            "message": operation.status.message,
            "requestedBy": operation.author,
            "reason": operation.spec.reason,
            "since": since(operation),
        }));
    }
    entries
}
