//! What happens in one run: a seed goes in, and a cluster to start from and a list of events come out.
//!
//! This file has the types. `generate` draws a script from a seed, `display` puts one into words, and `simplify` makes
//! the smaller scripts that shrinking tries.

mod display;
mod generate;
mod policies;
mod random;
mod simplify;

use models::{
    linux, names,
    time::{Span, Time},
};
use serde_json::Value;

use crate::host::Defect;

/// Every run starts on Monday, 4 May 2026. No time zone in the scripts changes its clocks in the months that follow.
pub(super) const START: Time = match Time::from_timestamp(1_777_852_800, 0) {
    Some(start) => start,
    None => Time::UNIX_EPOCH,
};
/// The minor version that hosts start with. One older release is on offer too.
pub(super) const FIRST_MINOR: u64 = 20;
/// The `beforeDrain` hook of every policy that has an `afterCancel` hook.
pub(super) const SET_HOOK: &str = "set-noout";
/// The `afterCancel` hook that undoes it.
pub(super) const UNSET_HOOK: &str = "unset-noout";

/// The description of one run. The same script always gives the same story.
#[derive(Clone, Debug)]
pub struct Script {
    /// The seed of the timing: latencies, boot times and lost writes.
    pub(super) seed: u64,
    /// The values of the operator's chart.
    pub(super) values: Value,
    pub(super) nodes: Vec<NodeSpec>,
    pub(super) workloads: Vec<WorkloadSpec>,
    pub(super) policies: Vec<NamedPolicy>,
    /// Whether some of the controller's writes are lost, and the controller sometimes dies after a write.
    pub(super) flaky: bool,
    /// Whether pauses and holds lapse by themselves, as with `--for`. Otherwise somebody removes them.
    pub(super) pauses_lapse: bool,
    /// Whether the run ends with one more rollout, which must go as `kubectl brs plan` says.
    pub(super) checks_forecast: bool,
    /// Whether Nodes say how much room they have, and pods how much they need.
    pub(super) shows_room: bool,
    /// How many nodes an autoscaler may add for placeholder pods.
    pub(super) spare_nodes: usize,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) struct NodeSpec {
    pub pool: Option<&'static str>,
    pub zone: &'static str,
    pub has_gpus: bool,
    pub has_csi_driver: bool,
    pub has_static_pod: bool,
    /// How many replicas fit on the node.
    pub capacity: usize,
    pub is_linux: bool,
}

impl NodeSpec {
    /// The label that opts the node in, with its value.
    pub fn managed_label(&self) -> (&'static str, &'static str) {
        if self.is_linux {
            (linux::DRIVER_LABEL, linux::DRIVER)
        } else {
            (names::INTERFACE_LABEL, names::INTERFACE_VERSION)
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct WorkloadSpec {
    pub name: &'static str,
    pub kind: Kind,
    pub replicas: usize,
    /// The `maxUnavailable` of the workload's PodDisruptionBudget, if it has one.
    pub pdb_max_unavailable: Option<usize>,
    /// How long a pod takes to become Ready.
    pub startup_time: Span,
    /// Whether the pods cannot start while the workload `dns` has no Ready pod.
    pub needs_dns: bool,
}

/// A user's UpdatePolicy.
#[derive(Clone, Debug)]
pub(super) struct NamedPolicy {
    pub name: &'static str,
    pub spec: Value,
}

/// What owns a workload's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    /// A static pod, which its Node owns.
    Static,
    Job,
    /// A pod with no controller.
    Bare,
}

/// How a pod fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symptom {
    /// The pod crashes before it is Ready.
    Crashes,
    /// The pod runs, and never becomes Ready.
    Hangs,
    /// The pod is Ready for 40 seconds between crashes.
    Flaps,
}

/// An event, which happens `delay` after its cue. The wait for the cue begins when the step before has happened.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub cue: Option<Cue>,
    pub delay: Span,
    pub event: Event,
}

/// An act of the operator that a step can wait for. Rollouts take minutes out of weeks, so an event at a random time
/// would hardly ever meet one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cue {
    Admission,
    Cordon,
    Reboot,
    Uncordon,
    Halt,
}

/// Something that a user or a fault does to the cluster.
///
/// A script is drawn before anything exists, so it cannot name a node or a workload. A `choice` picks one of the
/// candidates that exist when the event happens, modulo their number.
#[derive(Clone, Debug)]
pub(super) enum Event {
    Publish(NewRelease),
    /// Something happens to the newest release that is on offer.
    Release(ReleaseEvent),
    Policy {
        name: &'static str,
        event: PolicyEvent,
    },
    Node {
        among: Candidates,
        choice: usize,
        event: NodeEvent,
    },
    Workload {
        choice: usize,
        event: WorkloadEvent,
    },
    Cluster(ClusterEvent),
    /// Somebody asks `kubectl brs why` about a node that waits, and does as it says.
    FollowAdvice {
        choice: usize,
    },
}

/// A release with the next minor version.
#[derive(Clone, Copy, Debug)]
pub(super) struct NewRelease {
    pub defect: Option<Defect>,
    /// Whether the release reaches every second host only later.
    pub in_waves: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ReleaseEvent {
    Recall,
    /// The release loses its defect, as when the cause is put right on the nodes.
    Fix,
    Retry,
    /// Somebody approves the release in every policy.
    Approve,
    /// Somebody takes those approvals back.
    Revoke,
    FinishInOtherCluster,
    HaltInOtherCluster,
}

/// A `release_choice` picks one of the three newest releases.
#[derive(Clone, Debug)]
pub(super) enum PolicyEvent {
    Apply {
        spec: Value,
    },
    Delete,
    /// The spec gets a mistake.
    Invalidate,
    Pause {
        lasts: Span,
    },
    Pin {
        release_choice: usize,
    },
    Expedite {
        release_choice: usize,
        lasts: Span,
        cross_freezes: bool,
    },
    /// Somebody asks to roll the policy's nodes back from the newest version that any of them runs.
    RollBack,
}

/// The nodes among which an event picks one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Candidates {
    All,
    Linux,
    Admitted,
    /// The nodes that do not run the newest version in the fleet.
    Outdated,
    /// The nodes that run the newest version in the fleet.
    Updated,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum NodeEvent {
    Hold {
        lasts: Span,
    },
    MoveToPool(Option<&'static str>),
    /// The node loses the label that puts it under the operator's management.
    Unlabel {
        lasts: Span,
    },
    /// Somebody runs `kubectl cordon`.
    Cordon {
        lasts: Span,
    },
    Delete,
    PowerCut {
        lasts: Span,
    },
    /// A DaemonSet's selector stops matching the node.
    Deselect,
    RestartPod {
        choice: usize,
    },
    RestartAgent,
    Operation(OperationEvent),
    /// The event does nothing on a Bottlerocket node.
    Linux(LinuxEvent),
    /// Somebody asks to roll the node back from the version that it runs.
    RollBack,
    /// Somebody with a shell on the host downloads and activates the newest release, and deactivates it later.
    ActivateByHand {
        /// Whether their refresh came before that release, so that the host labels the image with the one before.
        mislabelled: bool,
        lasts: Span,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum OperationEvent {
    Reboot(Urgency),
    /// Every node of the node's pool is to reboot.
    RebootPool {
        urgency: Urgency,
        /// For how long the pool has a setting with which no host comes back Ready, if it has one.
        bad_setting_lasts: Option<Span>,
    },
    Maintenance {
        lasts: Span,
        crosses_freezes: bool,
        /// For how long the host is switched off once it is empty. That may outlast the request.
        off_for: Option<Span>,
        /// Whether somebody uncordons the node halfway through.
        is_uncordoned: bool,
    },
    /// Somebody deletes the node's request. With `force` they remove its finalizer too.
    Delete {
        force: bool,
    },
    /// A GitOps tool edits the node's request into one for a reboot.
    Rewrite,
    RetryReboots,
}

/// When a reboot may begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    InWindow,
    Now,
    AcrossFreezes,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum LinuxEvent {
    /// A package asks for a reboot, and may go on asking after each boot.
    Patch {
        sentinel_returns: bool,
    },
    /// Every Linux host gets a new kernel, with which it may not become Ready for a while.
    PatchAll {
        bad_kernel_lasts: Option<Span>,
    },
    RemoveSentinel,
    /// A package manager holds its lock.
    Lock {
        lasts: Span,
    },
    BreakCheck {
        lasts: Span,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum WorkloadEvent {
    /// The workload gets a new revision, whose pods may have a symptom.
    Deploy(Option<Symptom>),
    Scale {
        replicas: usize,
    },
    /// All the workload's pods have a symptom for a while.
    Outage {
        symptom: Symptom,
        lasts: Span,
    },
    /// The workload gets one more replica, and none of its new pods can be scheduled.
    Unschedulable {
        lasts: Span,
    },
}

#[derive(Clone, Debug)]
pub(super) enum ClusterEvent {
    PauseFleet {
        lasts: Span,
    },
    AddNode {
        spec: NodeSpec,
        on_newest: bool,
    },
    RunPod {
        kind: Kind,
        do_not_disrupt: bool,
        lasts: Span,
    },
    CloseGates {
        lasts: Span,
    },
    RefuseJobs {
        lasts: Span,
    },
    StopController {
        lasts: Span,
    },
    /// The controller's watches expire, and it lists everything again.
    Relist,
    RepositoryDown {
        lasts: Span,
    },
    OtherClusterDown {
        lasts: Span,
    },
}
