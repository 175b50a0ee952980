//! The output of the eligibility stage: what a node is due, and everything that can block it.
//!
//! To add a reason to wait, add a [`Blocker`], and return it from the check of its group. `docs/extending.md` has the steps.

use models::{
    drain::Protection,
    ledger::Release,
    ledger_extensions::RebootStop,
    linux::{DueReboot, LinuxReport},
    marks::BadRecord,
    pause::Pause,
    policy::ClusterSpec,
    shadow::Failure,
    time::Time,
    version::Version,
};

use crate::{
    analysis::rollback::NoWayBack,
    cluster::{Gate, MachineName, Pod, Remover},
    snapshot::{Standstill, Work},
};

/// Whether a node's update or operation may go on, leaving the other nodes aside.
#[derive(Clone, Debug)]
pub(crate) enum Eligibility<'a> {
    /// There is no work to do.
    Idle(Idle<'a>),
    /// The node may not go on. It is due this version, if that is known.
    Blocked(Option<&'a Version>, Blocker<'a>),
    Eligible(Target<'a>),
}

/// The work that a node is to leave service for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target<'a> {
    pub work: Work<'a>,
    pub urgency: Urgency,
}

/// How urgent the work is. The scheduler serves the first variant first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Urgency {
    /// The node leaves a release that has failed on it, or that a person has rolled back. It skips windows, freezes, gates and the canary.
    Rollback,
    /// The policy's `expedite` names the version, or the work is maintenance or a reboot with `now`. The node skips windows and gates.
    Expedited,
    Ordinary,
}

/// Why there is no work to do.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Idle<'a> {
    /// The node runs the newest version that its policy allows. The host may have chosen one that it does not allow.
    UpToDate { running: &'a Version, not_allowed: Option<&'a Version>, checked_at: Time },
    /// The policy wants this version, and the host is not offered it.
    NotOffered { wanted: &'a Version, checked_at: Time },
    /// The host's owner has set this `version-lock`.
    LockedByHost(&'a str),
    /// A Linux node has checked, and needs no reboot.
    NoRebootDue { report: &'a LinuxReport, checked_at: Option<Time> },
    /// A Linux node needs a reboot, which is the work of its operation.
    RebootDue(&'a DueReboot),
    /// The node's operation has been deleted, or asks for other work than it did.
    RequestWithdrawn,
    /// The boot that the node's operation names is not the present one.
    OtherBoot,
}

/// What keeps one node from going on. The variants are grouped by the file that checks for them.
#[derive(Clone, Debug)]
pub(crate) enum Blocker<'a> {
    // permission.rs: the node has no valid policy.
    /// The node has lost the label that makes it managed.
    Unmanaged,
    NoPolicy,
    /// The node has lost a user's policy. The generated `default` adopts it at this time, or never.
    PolicyLost {
        adopted_at: Option<Time>,
    },
    InvalidPolicy {
        policy: &'a str,
        mistake: &'a str,
    },

    // target.rs: the host has not said what it is offered.
    /// No agent has reported, and the kubelet names another OS.
    NotBottlerocket,
    NoAgent,
    /// The agent has not had one answer from the host's API, and this is its error.
    HostNeverReached(&'a str),
    /// The host's check for updates has failed with this error.
    CheckFailed(&'a str),
    NotChecked,

    // target.rs: the version may not go to this node.
    Halted {
        version: &'a Version,
        release: &'a Release,
    },
    /// Another node has yet to roll back from the version.
    RollbackPending {
        version: &'a Version,
        node: &'a str,
    },
    FailedOnThisNode(&'a Version),
    /// A person has asked the node to roll back, and it has no other version to go to either.
    CannotRollBack(NoWayBack<'a>),

    // promotion.rs: the version has not been promoted to the node's policy.
    /// The policy has a `minAge`, and no host has been offered the version.
    ReleaseHasNoAge(&'a Version),
    ReleaseTooNew {
        version: &'a Version,
        until: Time,
    },
    /// A policy in `version.after` has not finished with the version.
    AwaitingPolicy {
        version: &'a Version,
        policy: &'a str,
        exists: bool,
    },
    /// That policy has finished, and `version.afterSoak` has not passed.
    SoakingInPolicy {
        version: &'a Version,
        policy: &'a str,
        until: Time,
    },
    /// A policy in `version.afterClusters` holds the version back.
    AwaitingCluster {
        version: &'a Version,
        cluster: &'a ClusterSpec,
        why: ClusterWait<'a>,
    },
    AwaitingApproval {
        version: &'a Version,
        policy: &'a str,
    },

    // linux.rs: the controller asks for no reboot of a Linux node, or the host cannot take one now.
    /// The agent has not checked in the node's present boot. `is_overdue` says that one which runs would have by now.
    RebootNotChecked {
        is_overdue: bool,
    },
    /// The node's last reboot has not helped.
    StillDue(&'a DueReboot),
    /// A NodeOperation that the controller must not replace has the node's name.
    RequestInTheWay,
    /// The host has this obstacle.
    HostBusy(&'a str),

    // operation.rs: the request cannot be carried out.
    /// The agent has not answered the request. `is_overdue` says that one which runs and can would have by now.
    AgentHasNotAnswered {
        is_overdue: bool,
    },
    RebootsStopped {
        policy: &'a str,
        stop: &'a RebootStop,
    },

    // permission.rs: somebody has said no.
    Decommissioned,
    FleetPaused(&'a Pause),
    FleetPausedByChart,
    PolicyPaused {
        policy: &'a str,
        pause: &'a Pause,
    },
    /// This policy has `spec.paused`.
    PolicyPausedBySpec(&'a str),
    /// The `maxUnavailable` of this policy is zero.
    PolicyLimitIsZero(&'a str),
    FleetLimitIsZero,
    Held(&'a Pause),
    DoNotDisrupt,
    BeingRemoved(Remover),
    MachineBeingDeleted,

    // availability.rs: the node is in no state to be drained.
    UnreadableMarks(&'a BadRecord),
    NotReady,
    CordonedByAnother,
    NoBootId,
    LastReadyNode,
    MachineNotFound(&'a MachineName),
    MachineNotReadYet(&'a MachineName),
    NodeTooNew {
        until: Time,
    },

    // schedule.rs: no node of the policy may be cordoned now. `opens` is absent if the schedule never opens again.
    Standstill(Standstill<'a>),
    OutsideWindow {
        opens: Option<Time>,
    },
    Frozen {
        reason: String,
        ends: Time,
        opens: Option<Time>,
    },

    // backoff.rs: the last attempt has failed.
    /// `is_drain_blocked` says that the drain would still be refused.
    BackingOff {
        failure: &'a Failure,
        until: Time,
        is_drain_blocked: bool,
    },
    /// The download has failed, and that is not in the history yet. The order stays in the shadow until it is.
    DownloadFailed(Box<Failure>),
    /// The failed download's order has to be withdrawn before a new one is given.
    DownloadToRepeat(Box<Failure>),

    // gates.rs: a gate is closed.
    /// The policy forbids disrupting this pod.
    ProtectedPod {
        pod: &'a Pod,
        why: Protection,
    },
    /// The policy has this hook, and the chart's `hooks.enabled` is off.
    HooksDisabled(&'a str),
    MissingHook(&'a str),
    /// The policy has `availability.surge`, and the chart's `surge.enabled` is off.
    SurgeDisabled,
    /// The policy has the capacity `Provision`, and the chart's `hooks.enabled` is off.
    PlaceholdersDisabled,
    /// This pod matches `gates.blockingPods`.
    BlockingPod(&'a Pod),
    /// `why` is absent if the gate has no fresh reading.
    ClosedGate {
        gate: &'a Gate,
        why: Option<&'a str>,
    },
}

/// Why a policy in another cluster holds a version back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ClusterWait<'a> {
    /// The cluster has no fresh reading.
    NotReadYet,
    Unreadable(&'a str),
    Halted,
    Unfinished,
    /// The policy has finished, and `version.afterSoak` has not passed.
    Soaking {
        until: Time,
    },
}

impl<'a> Eligibility<'a> {
    /// The version that the node is to get, now or once nothing blocks it.
    pub fn due(&self) -> Option<&'a Version> {
        match self {
            Self::Idle(_) => None,
            Self::Blocked(due, _) => *due,
            Self::Eligible(target) => target.work.version(),
        }
    }
}

impl Blocker<'_> {
    /// Whether a person has stopped updates, for as long as they like.
    pub fn is_pause(&self) -> bool {
        matches!(
            self,
            Self::Decommissioned
                | Self::FleetPaused(_)
                | Self::FleetPausedByChart
                | Self::PolicyPaused { .. }
                | Self::PolicyPausedBySpec(_)
                | Self::PolicyLimitIsZero(_)
                | Self::FleetLimitIsZero
                | Self::Standstill(Standstill::OldController)
        )
    }
}
