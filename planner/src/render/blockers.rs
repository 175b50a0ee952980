//! The words for the eligibility stage. A [`Blocker`] or an [`Idle`] goes in, and a reason and a message come out.
//!
//! `Reason` is released, and cannot gain a variant. A new blocker takes the nearest reason, with a message of its own.

use std::fmt;

use models::{
    clock::Clock, ledger::Release, ledger_extensions::RebootStop, linux::DueReboot, pause::Pause, policy::ClusterSpec,
    shadow::Reason, text::one_line, time::Time, version::Version,
};

use super::status::NodeStatus;
use crate::{
    analysis::{
        ROLLED_BACK,
        rollback::{NoWayBack, is_rolled_back},
    },
    cluster::Remover,
    eligibility::{Blocker, ClusterWait, Idle},
    ledger_draft::halt_message,
    snapshot::Standstill,
};

/// How many packages a message names.
const PACKAGES_SHOWN: usize = 3;

const FOR_GOOD: &str = "for good: the schedule never opens again";

pub(crate) fn status<'a>(blocker: &Blocker, clock: Clock) -> NodeStatus<'a> {
    NodeStatus::new(reason(blocker), message(blocker, clock))
}

pub(crate) fn idle_status<'a>(idle: &Idle, clock: Clock) -> NodeStatus<'a> {
    let with_check = |checked_at: Time| format!("{idle} (checked {})", clock.show(checked_at));
    match *idle {
        Idle::UpToDate { checked_at, .. } | Idle::NoRebootDue { checked_at: Some(checked_at), .. } => {
            NodeStatus::new(Reason::UpToDate, with_check(checked_at))
        }
        Idle::NotOffered { checked_at, .. } => NodeStatus::new(Reason::NotOffered, with_check(checked_at)),
        Idle::LockedByHost(_) => NodeStatus::new(Reason::LockedByHost, idle.to_string()),
        Idle::RebootDue(_) => NodeStatus::new(Reason::Queued, idle.to_string()),
        Idle::NoRebootDue { checked_at: None, .. } | Idle::RequestWithdrawn | Idle::OtherBoot => {
            NodeStatus::new(Reason::UpToDate, idle.to_string())
        }
    }
}

/// Why a node gets no version, without the time of its host's last check.
impl fmt::Display for Idle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::UpToDate { running, not_allowed: None, .. } => write!(f, "runs {running}"),
            Self::UpToDate { running, not_allowed: Some(version), .. } => {
                write!(f, "runs {running}; the policy does not allow {version}")
            }
            Self::NotOffered { wanted, .. } => {
                write!(f, "{wanted} is not offered to this host: its release wave has not come, or it is not published")
            }
            Self::LockedByHost(lock) => write!(f, "the host's own version-lock is {lock}"),
            Self::NoRebootDue { report, .. } => write!(f, "runs {}; no reboot is due", report.runs()),
            Self::RebootDue(due) => write!(f, "a reboot is due{}", for_packages(due)),
            Self::RequestWithdrawn => write!(f, "its NodeOperation was deleted or changed"),
            Self::OtherBoot => write!(f, "the node has rebooted since the request was made"),
        }
    }
}

pub(super) fn describe_halt(version: &Version, release: &Release) -> String {
    format!("{version} is halted {}", halt_cause(release))
}

/// The cause of a release's halt, in words that follow "is halted".
pub fn halt_cause(release: &Release) -> String {
    const REQUEST: &str = "because somebody has asked to roll back from it";
    if !is_rolled_back(release) {
        let failure = release.halt.as_ref().map_or("", |halt| &halt.message);
        return format!("after a failure on {failure}");
    }
    match release.failures.iter().find(|(node, _)| *node != ROLLED_BACK) {
        Some((node, blame)) => format!("after a failure on {}; and {REQUEST}", halt_message(node, blame)),
        None => REQUEST.into(),
    }
}

/// Why the requested reboots of a policy are stopped.
pub fn describe_stop(policy: &str, stop: &RebootStop) -> String {
    let RebootStop { node, message, .. } = stop;
    format!("the reboots of policy {policy} are stopped, since {node} did not come back healthy: {message}")
}

pub(crate) fn describe_no_way_back(why: NoWayBack) -> String {
    match why {
        NoWayBack::NoEarlierVersion => "its history shows no earlier version".into(),
        NoWayBack::LockedByHost => "its host has a version-lock of its own".into(),
        NoWayBack::HasFailed(version) => format!("{version}, which it ran before, has failed on it too"),
        NoWayBack::Withdrawn(version) => format!("{version}, which it ran before, can no longer be downloaded"),
        NoWayBack::Halted(version) => format!("{version}, which it ran before, is halted"),
        NoWayBack::Newer(version) => format!("{version}, which it ran before, is newer"),
        NoWayBack::Skipped(version) => format!("{version}, which it ran before, is in version.skip"),
    }
}

fn reason(blocker: &Blocker) -> Reason {
    use Blocker::*;
    match blocker {
        Unmanaged | NoPolicy | PolicyLost { .. } => Reason::NoPolicy,
        InvalidPolicy { .. } | Standstill(self::Standstill::BadValues(_)) => Reason::InvalidPolicy,
        NotBottlerocket | NoAgent | AgentHasNotAnswered { is_overdue: true } => Reason::NoAgent,
        AgentHasNotAnswered { is_overdue: false } => Reason::Queued,
        RebootNotChecked { is_overdue: true } => Reason::NoAgent,
        RebootNotChecked { is_overdue: false } => Reason::Queued,
        RebootsStopped { .. } | StillDue(_) | RequestInTheWay => Reason::Halted,
        HostBusy(_) => Reason::Unavailable,
        HostNeverReached(_) | CheckFailed(_) => Reason::CheckFailed,
        NotChecked | DownloadToRepeat(_) => Reason::Queued,
        Halted { .. } | RollbackPending { .. } | FailedOnThisNode(_) | CannotRollBack(_) => Reason::Halted,
        ReleaseHasNoAge(_) => Reason::NotOffered,
        ReleaseTooNew { .. } | NodeTooNew { .. } => Reason::TooNew,
        AwaitingCluster { why: ClusterWait::Halted, .. } => Reason::Halted,
        AwaitingPolicy { .. } | SoakingInPolicy { .. } => Reason::AwaitingPolicy,
        AwaitingCluster { .. } | AwaitingApproval { .. } => Reason::AwaitingPolicy,
        Decommissioned | FleetPaused(_) | FleetPausedByChart | PolicyPaused { .. } => Reason::Paused,
        PolicyPausedBySpec(_) | PolicyLimitIsZero(_) | FleetLimitIsZero => Reason::Paused,
        Standstill(self::Standstill::OldController) => Reason::Paused,
        Held(_) | DoNotDisrupt => Reason::Held,
        BeingRemoved(_) | MachineBeingDeleted | MachineNotFound(_) | MachineNotReadYet(_) => Reason::Unavailable,
        UnreadableMarks(_) | NotReady | CordonedByAnother | NoBootId | LastReadyNode => Reason::Unavailable,
        OutsideWindow { .. } => Reason::OutsideWindow,
        Frozen { .. } => Reason::Frozen,
        BackingOff { is_drain_blocked: false, .. } | DownloadFailed(_) => Reason::BackingOff,
        BackingOff { is_drain_blocked: true, .. } | ProtectedPod { .. } => Reason::Blocked,
        SurgeDisabled | PlaceholdersDisabled => Reason::GateClosed,
        HooksDisabled(_) | MissingHook(_) | BlockingPod(_) | ClosedGate { .. } => Reason::GateClosed,
    }
}

fn message(blocker: &Blocker, clock: Clock) -> String {
    use Blocker::*;
    match blocker {
        Unmanaged => "the node's label was taken off".into(),
        NoPolicy => "no UpdatePolicy selects the node".into(),
        PolicyLost { adopted_at: None } => {
            "the node has lost its UpdatePolicy, and waits for another, since defaultPolicy.adoptAfter is never".into()
        }
        PolicyLost { adopted_at: Some(at) } => format!(
            "the node has lost its UpdatePolicy; policy default takes over at {} (defaultPolicy.adoptAfter)",
            clock.show(*at)
        ),
        InvalidPolicy { policy, mistake } => format!("policy {policy} is invalid: {mistake}"),

        NotBottlerocket => "the node is labelled for updates, but does not seem to run Bottlerocket".into(),
        NoAgent => {
            let advice = "see whether its pod runs, and tolerates the node's taints";
            format!("no agent of this operator has reported from the node; {advice}")
        }
        HostNeverReached(error) | CheckFailed(error) => (*error).into(),
        NotChecked => "the host has not checked for updates yet".into(),

        Halted { version, release } => describe_halt(version, release),
        RollbackPending { version, node } => {
            format!("{version} goes to no other node until {node} has rolled back from it")
        }
        FailedOnThisNode(version) => format!("{version} has failed on this node, which waits for a newer version"),
        CannotRollBack(why) => format!("the node is to roll back, but cannot: {}", describe_no_way_back(*why)),
        ReleaseHasNoAge(version) => {
            format!("no host has been offered {version}, so version.minAge has not begun to count")
        }
        ReleaseTooNew { version, until } => format!("{version} is too new until {}", clock.show(*until)),
        AwaitingPolicy { version, policy, exists: true } => format!("policy {policy} has not finished with {version}"),
        AwaitingPolicy { version, policy, exists: false } => {
            format!("policy {policy}, which must finish with {version} first, does not exist")
        }
        SoakingInPolicy { version, policy, until } => {
            format!("{version} soaks in policy {policy} until {}", clock.show(*until))
        }
        AwaitingCluster { version, cluster, why } => describe_cluster(version, cluster, *why, clock),
        AwaitingApproval { version, policy } => format!("{version} waits for approval in policy {policy}"),

        RebootNotChecked { is_overdue: false } => "the agent has not checked yet whether a reboot is due".into(),
        RebootNotChecked { is_overdue: true } => {
            "the agent has not reported from the node's present boot; it is not running, or cannot store its report".into()
        }
        StillDue(due) => format!(
            "a reboot is still due{} after the node has rebooted; it gets no other until its packages change",
            for_packages(due)
        ),
        RequestInTheWay => {
            "a reboot is due, but the node's name is taken by a NodeOperation that the controller cannot replace".into()
        }
        HostBusy(obstacle) => (*obstacle).into(),

        AgentHasNotAnswered { is_overdue: false } => "waiting for the node's agent to answer".into(),
        AgentHasNotAnswered { is_overdue: true } => {
            "the node's agent has not answered; it is not running, cannot reach its host, or is too old to know NodeOperations".into()
        }
        RebootsStopped { policy, stop } => describe_stop(policy, stop),

        Decommissioned => "the operator is decommissioned".into(),
        FleetPaused(pause) => describe_pause("the whole fleet is paused", pause, clock),
        FleetPausedByChart => "the whole fleet is paused: fleet.paused is set".into(),
        PolicyPaused { policy, pause } => describe_pause(&format!("policy {policy} is paused"), pause, clock),
        PolicyPausedBySpec(policy) => format!("policy {policy} is paused by its spec.paused"),
        PolicyLimitIsZero(policy) => format!("rollout.maxUnavailable is zero in policy {policy}"),
        FleetLimitIsZero => "the chart's fleet.maxUnavailable is zero".into(),
        Held(hold) => describe_pause("the node is held", hold, clock),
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
        NodeTooNew { until } => format!("the node is too new until {}", clock.show(*until)),

        Standstill(self::Standstill::BadValues(mistake)) => {
            format!("no update starts until the chart's values are corrected: {mistake}")
        }
        Standstill(self::Standstill::OldController) => {
            "no update starts until the pod of Brupop's old controller is gone".into()
        }
        OutsideWindow { opens: Some(opens) } => format!("outside the window; next window {}", clock.show(*opens)),
        OutsideWindow { opens: None } => format!("outside the window {FOR_GOOD}"),
        Frozen { reason, ends, opens } => describe_freeze(reason, *ends, *opens, clock),

        BackingOff { failure, until, .. } => format!("{}; next try at {}", failure.message, clock.show(*until)),
        DownloadFailed(failure) | DownloadToRepeat(failure) => failure.message.clone(),

        ProtectedPod { pod, why } => format!("pod {} {}", pod.path(), why.describe()),
        HooksDisabled(hook) => format!("hook {hook} cannot run, since the chart's hooks.enabled is off"),
        MissingHook(hook) => format!("hook {hook} is not a suspended CronJob in the operator's namespace"),
        SurgeDisabled => "the policy has availability.surge, but the chart's surge.enabled is off".into(),
        PlaceholdersDisabled => {
            "availability.capacity is Provision, but the controller may create no Jobs while the chart's hooks.enabled is off".into()
        }
        BlockingPod(pod) => format!("pod {} matches gates.blockingPods", pod.path()),
        ClosedGate { gate, why } => {
            one_line(&format!("gate {} is closed: {}", gate.name(), why.unwrap_or("it has not been read yet")))
        }
    }
}

fn describe_cluster(version: &Version, cluster: &ClusterSpec, why: ClusterWait, clock: Clock) -> String {
    let ClusterSpec { name, policy, .. } = cluster;
    match why {
        ClusterWait::NotReadYet => format!("{version} waits for cluster {name}, which has not been read yet"),
        ClusterWait::Unreadable(error) => {
            one_line(&format!("{version} waits for cluster {name}, which cannot be read: {error}"))
        }
        ClusterWait::Halted => format!("{version} is halted in cluster {name}"),
        ClusterWait::Unfinished => format!("policy {policy} in cluster {name} has not finished with {version}"),
        ClusterWait::Soaking { until } => format!("{version} soaks in cluster {name} until {}", clock.show(until)),
    }
}

/// Adds to `what` the end and the reason of a pause or a hold, if it has them.
pub fn describe_pause(what: &str, pause: &Pause, clock: Clock) -> String {
    let mut message = what.to_owned();
    if let Some(until) = pause.until {
        message += &format!(" until {}", clock.show(until));
    }
    if !pause.reason.is_empty() {
        message += &format!(": {}", pause.reason);
    }
    message
}

fn describe_freeze(reason: &str, ends: Time, opens: Option<Time>, clock: Clock) -> String {
    let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
    match opens {
        None => format!("frozen{reason} {FOR_GOOD}"),
        Some(opens) if opens == ends => format!("frozen {}{reason}", clock.show_end(ends)),
        Some(opens) => format!("frozen {}{reason}; next window {}", clock.show_end(ends), clock.show(opens)),
    }
}

/// The words ` for libc6, linux-base`, or none if the host names no package.
fn for_packages(due: &DueReboot) -> String {
    let (shown, others) = due.packages.split_at(due.packages.len().min(PACKAGES_SHOWN));
    match (shown.is_empty(), others.is_empty()) {
        (true, _) => String::new(),
        (false, true) => format!(" for {}", shown.join(", ")),
        (false, false) => format!(" for {} and more", shown.join(", ")),
    }
}
