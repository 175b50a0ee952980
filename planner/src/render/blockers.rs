//! The words for the eligibility stage. A [`Blocker`] or an [`Idle`] goes in, and a reason and a message come out.
//!
//! `Reason` is released, and cannot gain a variant. A new blocker takes the nearest reason, with a message of its own.

use models::{
    ledger::Halt,
    shadow::Reason,
    text::one_line,
    time::{self, Time},
    version::Version,
};

use super::status::NodeStatus;
use crate::{
    cluster::Remover,
    eligibility::{Blocker, Idle},
    snapshot::Standstill,
};

pub(super) fn status<'a>(blocker: &Blocker) -> NodeStatus<'a> {
    NodeStatus::new(reason(blocker), message(blocker))
}

pub(super) fn idle_status<'a>(idle: &Idle) -> NodeStatus<'a> {
    match *idle {
        Idle::UpToDate { running, not_allowed, checked_at } => {
            let checked = time::show(checked_at);
            let message = match not_allowed {
                Some(version) => format!("runs {running}; the policy does not allow {version} (checked {checked})"),
                None => format!("runs {running} (checked {checked})"),
            };
            NodeStatus::new(Reason::UpToDate, message)
        }
        Idle::NotOffered { wanted, checked_at } => {
            let causes = "its release wave has not come, or it is not published";
            let message =
                format!("{wanted} is not offered to this host: {causes} (checked {})", time::show(checked_at));
            NodeStatus::new(Reason::NotOffered, message)
        }
        Idle::LockedByHost(lock) => {
            NodeStatus::new(Reason::LockedByHost, format!("the host's own version-lock is {lock}"))
        }
    }
}

pub(super) fn describe_halt(version: &Version, halt: &Halt) -> String {
    format!("{version} is halted after a failure on {}", halt.message)
}

fn reason(blocker: &Blocker) -> Reason {
    use Blocker::*;
    match blocker {
        Unmanaged | NoPolicy | PolicyLost { .. } => Reason::NoPolicy,
        InvalidPolicy { .. } | Standstill(self::Standstill::BadValues(_)) => Reason::InvalidPolicy,
        NoAgent => Reason::NoAgent,
        CheckFailed(_) => Reason::CheckFailed,
        NotChecked | DownloadToRepeat(_) => Reason::Queued,
        Halted { .. } | RollbackPending { .. } | FailedOnThisNode(_) => Reason::Halted,
        ReleaseHasNoAge(_) => Reason::NotOffered,
        ReleaseTooNew { .. } | NodeTooNew { .. } => Reason::TooNew,
        AwaitingPolicy { .. } => Reason::AwaitingPolicy,
        Decommissioned | FleetPaused(_) | FleetPausedByChart | PolicyPaused { .. } | ZeroLimit => Reason::Paused,
        Standstill(self::Standstill::OldController) => Reason::Paused,
        Held(_) | DoNotDisrupt => Reason::Held,
        BeingRemoved(_) | MachineBeingDeleted | MachineNotFound(_) | MachineNotReadYet(_) => Reason::Unavailable,
        UnreadableMarks(_) | NotReady | CordonedByAnother | NoBootId | LastReadyNode => Reason::Unavailable,
        OutsideWindow { .. } => Reason::OutsideWindow,
        Frozen { .. } => Reason::Frozen,
        BackingOff { is_drain_blocked: false, .. } | DownloadFailed(_) => Reason::BackingOff,
        BackingOff { is_drain_blocked: true, .. } | ProtectedPod { .. } => Reason::Blocked,
        MissingHook(_) | BlockingPod(_) | PrometheusGate { .. } => Reason::GateClosed,
    }
}

fn message(blocker: &Blocker) -> String {
    use Blocker::*;
    match blocker {
        Unmanaged => "the node's label was taken off".into(),
        NoPolicy => "no UpdatePolicy selects the node".into(),
        PolicyLost { adopted_at: None } => {
            "the node has lost its UpdatePolicy, and waits for another, since defaultPolicy.adoptAfter is never".into()
        }
        PolicyLost { adopted_at: Some(at) } => format!(
            "the node has lost its UpdatePolicy; policy default takes over at {} (defaultPolicy.adoptAfter)",
            time::show(*at)
        ),
        InvalidPolicy { policy, mistake } => format!("policy {policy} is invalid: {mistake}"),

        NoAgent => {
            let advice = "see whether its pod runs, and tolerates the node's taints";
            format!("no agent of this operator has reported from the node; {advice}")
        }
        CheckFailed(error) => (*error).into(),
        NotChecked => "the host has not checked for updates yet".into(),

        Halted { version, halt } => describe_halt(version, halt),
        RollbackPending { version, node } => {
            format!("{version} goes to no other node until {node} has rolled back from it")
        }
        FailedOnThisNode(version) => format!("{version} has failed on this node, which waits for a newer version"),
        ReleaseHasNoAge(version) => format!("no host has been offered {version}, so it has no age yet"),
        ReleaseTooNew { version, until } => format!("{version} is too new until {}", time::show(*until)),
        AwaitingPolicy { version, policy, exists: true } => format!("policy {policy} has not finished with {version}"),
        AwaitingPolicy { version, policy, exists: false } => {
            format!("policy {policy}, which must finish with {version} first, does not exist")
        }

        Decommissioned => "the operator is decommissioned".into(),
        FleetPaused(why) => with_reason("the whole fleet is paused", why),
        FleetPausedByChart => "the whole fleet is paused: fleet.paused is set".into(),
        PolicyPaused { policy, why } => with_reason(&format!("policy {policy} is paused"), why),
        ZeroLimit => "the limit of unavailable nodes is zero".into(),
        Held(why) => with_reason("the node is held", why),
        DoNotDisrupt => "the node has the annotation karpenter.sh/do-not-disrupt".into(),
        BeingRemoved(Remover::ClusterAutoscaler) => "cluster-autoscaler is removing it".into(),
        BeingRemoved(Remover::Karpenter) => "Karpenter is removing it".into(),
        BeingRemoved(Remover::Unknown) => "it is being deleted".into(),
        MachineBeingDeleted => "its Machine is being deleted".into(),

        UnreadableMarks(bad) => bad.to_string(),
        NotReady => "the Node is not Ready".into(),
        CordonedByAnother => "somebody else has cordoned it".into(),
        NoBootId => "the kubelet reports no boot ID, so a reboot could not be seen".into(),
        LastReadyNode => "every other node is NotReady, and the last one working is not drained".into(),
        MachineNotFound((namespace, name)) => {
            format!("its Machine {namespace}/{name} was not found in the management cluster")
        }
        MachineNotReadYet((namespace, name)) => {
            format!("its Machine {namespace}/{name} has not been read yet from the management cluster")
        }
        NodeTooNew { until } => format!("the node is too new until {}", time::show(*until)),

        Standstill(self::Standstill::BadValues(mistake)) => {
            format!("no update starts until the chart's values are corrected: {mistake}")
        }
        Standstill(self::Standstill::OldController) => {
            "no update starts until the pod of Brupop's old controller is gone".into()
        }
        OutsideWindow { opens } => format!("outside the window {}", until(*opens)),
        Frozen { reason, opens } if reason.is_empty() => format!("frozen {}", until(*opens)),
        Frozen { reason, opens } => format!("frozen ({reason}) {}", until(*opens)),

        BackingOff { failure, until, .. } => format!("{}; next try at {}", failure.message, time::show(*until)),
        DownloadFailed(failure) | DownloadToRepeat(failure) => failure.message.clone(),

        ProtectedPod { pod, why } => format!("pod {} {why}", pod.path()),
        MissingHook(hook) => {
            format!("hook {hook} is not a suspended CronJob in the operator's namespace, or hooks.enabled is off")
        }
        BlockingPod(pod) => format!("pod {} matches gates.blockingPods", pod.path()),
        PrometheusGate { gate, why } => {
            one_line(&format!("gate {} is closed: {}", gate.name, why.unwrap_or("it has not been read yet")))
        }
    }
}

/// Adds the reason that a person gave for a pause or a hold, if they gave one.
fn with_reason(what: &str, why: &str) -> String {
    if why.is_empty() { what.into() } else { format!("{what}: {why}") }
}

fn until(opens: Option<Time>) -> String {
    match opens {
        Some(opens) => format!("until {}", time::show(opens)),
        None => "for good: the schedule never opens again".into(),
    }
}
