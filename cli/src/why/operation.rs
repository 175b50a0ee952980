//! What `why` says of a node's NodeOperation. The operation goes in, and its state comes out, with what would move it on.

use models::operation::{OperationPhase, OperationType};
use planner::{cluster::Operation, forecast::OperationOutlook};

/// The line that tells of an unfinished request.
pub(super) fn describe(operation: &Operation) -> String {
    let why = operation.spec.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let phase = operation.status.phase.as_ref().unwrap_or(&OperationPhase::Pending);
    let request = format!("Request: {}, for {}{why}: {phase}", operation.spec.type_.noun(), operation.author);
    // The node's own message is the operation's once it holds a slot.
    match operation.status.message.as_ref().filter(|_| *phase == OperationPhase::Pending) {
        Some(message) => format!("{request}, {message}"),
        None => request,
    }
}

/// The advice for an unfinished request, unless the advice for the node's update or drain is the better one.
pub(super) fn remedy(node: &str, operation: &Operation, outlook: Option<&OperationOutlook>) -> Option<String> {
    if let Some(wait) = outlook.and_then(|outlook| outlook.wait.as_ref()) {
        return Some(wait.advice.clone());
    }
    let is_reboot = operation.spec.type_ == OperationType::Reboot;
    let end = if is_reboot {
        operation.command_to_cancel_reboot(node)
    } else {
        format!("`kubectl brs maintenance end {node}`")
    };
    let advice = match operation.status.phase.as_ref()? {
        _ if operation.status.reason.as_deref() == Some("Blocked") => return None,
        OperationPhase::Pending if outlook?.update.is_some() => return None,
        OperationPhase::Pending => "It waits for other nodes. `kubectl brs plan` says when its turn comes.".into(),
        OperationPhase::Preparing | OperationPhase::Draining => {
            format!("Nothing is needed. To call it off, run {end}.")
        }
        OperationPhase::InMaintenance => format!("Once the work on it is done, run {end}."),
        // The rest is of an update whose reboot has served the request.
        _ if operation.status.admission.is_none() => return None,
        OperationPhase::Unhealthy => {
            format!(
                "Fix what the message names, or replace the node. If it is meant to have lost that resource or CSI driver, run `kubectl brs retry --node {node}`."
            )
        }
        _ => "Nothing is needed. The node returns to service once it is healthy.".into(),
    };
    Some(advice)
}
