//! The words for a NodeOperation. The decisions about its node go in, and its phase, reason and message come out.

use models::{
    names,
    operation::{NodeOperationStatus, OperationPhase, OperationType},
    shadow::{Cause, Reason, State},
};

use crate::{
    cluster::Operation,
    eligibility::{Blocker, Eligibility},
    lifecycle::{Activity, Transition},
    render::{Decisions, blockers, status::NodeStatus, waits},
    scheduler::Assignment,
    snapshot::NodeView,
};

/// One operation, with all that bears on it.
pub(super) struct Subject<'d, 'a> {
    pub operation: &'a Operation,
    pub node: Option<&'a NodeView<'a>>,
    /// The transition of the operation's own slot.
    pub transition: Option<&'a Transition<'a>>,
    /// What the node's shadow is to say.
    pub node_status: Option<&'d NodeStatus<'a>>,
}

pub(super) struct Summary {
    pub phase: OperationPhase,
    pub reason: String,
    pub message: String,
}

impl Summary {
    fn new(phase: OperationPhase, reason: &str, message: impl Into<String>) -> Self {
        Self { phase, reason: reason.into(), message: message.into() }
    }

    fn pending(status: NodeStatus) -> Self {
        Self::new(OperationPhase::Pending, &format!("{:?}", status.reason), status.message)
    }
}

/// Returns `None` if the stored summary stays as it is. `status` has the admission and the request as they are to be.
pub(super) fn of(decisions: &Decisions, subject: &Subject, status: &NodeOperationStatus) -> Option<Summary> {
    let Some(node) = subject.node else {
        if status.finished_at.is_some() {
            return None;
        }
        let message = "there is no Node of this name; delete the request, and make one with the name of a node";
        return Some(Summary::new(OperationPhase::Pending, "NodeNotFound", message));
    };
    if let Some(transition) = subject.transition {
        return of_attempt(node, transition, subject.node_status, status);
    }
    if subject.operation.deleting || status.admission.is_some() {
        return None;
    }
    if node.requested_work().is_some() {
        return of_wait(decisions, node, subject.node_status);
    }
    if status.finished_at.is_some() {
        return None;
    }
    Some(of_ended_boot(decisions, node, status))
}

/// The summary of an operation that holds a slot.
fn of_attempt(
    node: &NodeView,
    transition: &Transition,
    node_status: Option<&NodeStatus>,
    status: &NodeOperationStatus,
) -> Option<Summary> {
    let admission = status.admission.as_ref()?;
    let is_empty = matches!(transition.decision.activity, Some(Activity::InMaintenance { .. }));
    let phase = match status.state() {
        _ if transition.needs_a_person() => OperationPhase::Unhealthy,
        _ if is_empty => OperationPhase::InMaintenance,
        State::StagedAndPerformedUpdate => OperationPhase::Preparing,
        State::RebootedIntoUpdate if node.commit().is_none() => OperationPhase::Draining,
        // A node in maintenance whose shadow cannot be read has no activity, and is as empty as it was.
        State::RebootedIntoUpdate if OperationType::of_attempt(&admission.id)? != OperationType::Reboot => return None,
        State::RebootedIntoUpdate => OperationPhase::Rebooting,
        State::MonitoringUpdate | State::Idle => OperationPhase::Verifying,
        State::ErrorReset => OperationPhase::Cancelling,
    };
    let is_blocked = node_status.is_some_and(|status| status.reason == Reason::Blocked);
    let reason = if is_blocked { "Blocked".into() } else { phase.to_string() };
    let message = node_status.map_or("the node holds a slot", |status| &status.message);
    Some(Summary::new(phase, &reason, message))
}

/// The summary of a request that has work to do, and no slot.
fn of_wait(decisions: &Decisions, node: &NodeView, node_status: Option<&NodeStatus>) -> Option<Summary> {
    let clock = node.clock(decisions.snapshot.now);
    let queued = |message| Some(Summary::pending(NodeStatus::new(Reason::Queued, message)));
    let Some(assessment) = decisions.eligibility.of_idle_operation(node) else {
        let transition = decisions.transition(node).filter(|transition| transition.work().is_update())?;
        return match node_status {
            Some(status) if transition.needs_a_person() => {
                let message =
                    format!("its update has failed, and the node is out of service already: {}", status.message);
                Some(Summary::pending(NodeStatus::new(Reason::Unhealthy, message)))
            }
            _ if node.is_due_a_reboot() => {
                queued(format!("the node reboots for its update to {}", transition.slot.version))
            }
            _ => queued(format!("waiting for the node's update to {} to end", transition.slot.version)),
        };
    };
    match &assessment.eligibility {
        Eligibility::Idle(_) => None,
        Eligibility::Blocked(_, Blocker::Unmanaged) if node.object.is_linux => {
            let message = "the operator does not manage the Linux node, since the chart's linux.enabled is off";
            Some(Summary::new(OperationPhase::Pending, "NotManaged", message))
        }
        Eligibility::Blocked(_, Blocker::Unmanaged) => {
            let label = format!("{}={}", names::INTERFACE_LABEL, names::INTERFACE_VERSION);
            let message = format!("the operator does not manage the node, which lacks the label {label}");
            Some(Summary::new(OperationPhase::Pending, "NotManaged", message))
        }
        Eligibility::Blocked(_, blocker) => Some(Summary::pending(blockers::status(blocker, clock))),
        Eligibility::Eligible(_) => {
            if let Some(version) = decisions.eligibility.next_work(node)?.work.version() {
                return queued(format!("the node reboots for its update to {version}"));
            }
            match decisions.assignments.by_node[node].as_ref()? {
                Assignment::Wait(wait) => Some(Summary::pending(waits::status(wait, clock))),
                Assignment::Admit | Assignment::Prepare(_) => None,
            }
        }
    }
}

/// The summary of a reboot whose node is no longer in the boot that the request names.
fn of_ended_boot(decisions: &Decisions, node: &NodeView, status: &NodeOperationStatus) -> Summary {
    if node.requested_at().is_none() {
        let message = format!(
            "there is nothing to do: the node's boot ID is {}, and the request names another",
            node.object.boot_id
        );
        return Summary::new(OperationPhase::Succeeded, "OtherBoot", message);
    }
    if let Some(transition) = decisions.transition(node) {
        let version = &transition.slot.version;
        if transition.needs_a_person() {
            return Summary::new(
                OperationPhase::Unhealthy,
                "Unhealthy",
                format!("the node is not healthy after its update to {version}"),
            );
        }
        return Summary::new(
            OperationPhase::Verifying,
            "Verifying",
            format!("the node has rebooted for its update to {version}"),
        );
    }
    if status.node_uid.is_some() && !status.is_answered_by(&node.object.uid) {
        return Summary::new(OperationPhase::Failed, "NodeReplaced", "the Node was deleted, and another has its name");
    }
    let last_failure = node.attempts_for_request().next().and_then(|past| past.failure.as_ref());
    match last_failure.filter(|failure| failure.cause == Cause::Unhealthy) {
        Some(failure) => Summary::new(OperationPhase::Failed, "Unhealthy", &failure.message),
        None => Summary::new(OperationPhase::Succeeded, "Rebooted", "the node has rebooted"),
    }
}
