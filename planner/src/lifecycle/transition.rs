//! The output of the lifecycle stage for one slot. The render stage turns it into writes and a status.

use models::{
    ledger::Slot,
    ledger_extensions::SlotExtension,
    marks::{BadRecord, Marks},
    shadow::{Baseline, Failure, Order, Step},
    time::{Span, Time},
    version::Version,
};

use crate::{
    analysis::{Regression, recovery::Recovery},
    availability::{Shape, Shortage},
    cluster::{MachineName, Pod},
    eligibility::{Blocker, Idle, TriggerUpdate},
    snapshot::{Attempt, Work},
    timed::Timers,
};

/// What happens to one slot in this pass.
pub(crate) struct Transition<'a> {
    /// The slot as it is stored.
    pub slot: &'a Slot,
    pub decision: Decision<'a>,
    pub effects: Effects<'a>,
}

/// The part of a transition that goes into the node's shadow, or into its operation.
#[derive(Default)]
pub(crate) struct Decision<'a> {
    /// The change to the admission, if there is one.
    pub next: Option<Next<'a>>,
    /// What the status is to say. With none, the status stays as it is.
    pub activity: Option<Activity<'a>>,
    /// The version that the node is to get.
    pub due: Option<&'a Version>,
}

/// The phase that a node enters, with what its admission is to record.
pub(crate) enum Next<'a> {
    /// `Preparing`, under a new admission.
    Admit(NewAdmission),
    /// The phase that Brupop 1.4 had reached, under a new admission.
    TakeOver(NewAdmission),
    /// `Releasing`, under a new admission that has failed at once.
    Refuse(NewAdmission, Failure),
    /// `Aborting`, under a new admission that stands for one which was lost.
    RevertLost(NewAdmission, Failure),
    /// `Draining`, with the health that the node must get back.
    Drain(Baseline),
    /// Still `Draining`, under the policy's present drain rules.
    KeepDraining,
    /// `Verifying`, after the reboot or the maintenance.
    Verify,
    /// `Releasing`, after a good attempt.
    Succeed,
    /// `Aborting` or `Unhealthy`.
    Abort(Abort<'a>),
    /// `Releasing`, after an attempt that has failed before it could change the host.
    AbortAndRelease(Abort<'a>),
    /// `Releasing`, after `Aborting` or `Unhealthy`.
    Release,
    /// `Verifying` again, after `Unhealthy`.
    Recover,
    /// `Preparing` again, after `Unhealthy`, for a rollback or a newer version.
    Repair(Order),
}

pub(crate) struct NewAdmission {
    pub order: Order,
    /// Whether the node's last drain was refused. This one then cordons it all the same, and tries the refused pods.
    pub try_blockers: bool,
}

/// Why an attempt ends early.
#[derive(Clone)]
pub(crate) enum Abort<'a> {
    Failed(Failure),
    /// The attempt is cancelled, because something blocks the node.
    Blocked(Blocker<'a>),
    /// The attempt is cancelled, because there is no longer any work to do.
    NotDue(Idle<'a>),
}

impl From<Failure> for Abort<'_> {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// What a node with a slot is doing, or what it waits for.
pub(crate) enum Activity<'a> {
    CheckingImage(&'a Version),
    /// The agent has yet to take up the admission of an operation.
    AwaitingAgent,
    ProtectingMachine,
    /// The node is not cordoned while the analysis of its version is inconclusive.
    AwaitingAnalysis(&'a Regression<'a>),
    /// The node is not cordoned while this DaemonSet pod or static pod is starting.
    AwaitingDaemon(&'a Pod),
    RunningHook(HookWait<'a>),
    /// The node is cordoned ahead of its drain, for placeholders or replacements.
    Cordoning,
    AwaitingRoom(Shortage<'a>),
    AwaitingPlaceholders(PlaceholderCount),
    /// This pod stays until its replacement is Ready.
    AwaitingSurge {
        pod: &'a Pod,
        is_detached: bool,
    },
    Draining,
    /// The agent has reported this step of the drain, with this detail.
    DrainStep(Step, &'a str),
    /// This PodDisruptionBudget allows the next eviction once this pod, which replaces an evicted one, is Ready.
    AwaitingReplacement {
        pod: &'a Pod,
        pdb: &'a str,
    },
    Rebooting {
        deadline: Time,
    },
    InMaintenance {
        since: Time,
        reason: Option<&'a str>,
    },
    /// The node has rebooted, or its maintenance has ended.
    Back,
    /// The node's health check fails for this reason.
    AwaitingHealth(String),
    ReturningToService,
    /// A pod on the node makes the analysis inconclusive.
    AwaitingOwnPod(&'a Regression<'a>),
    /// An evicted workload does not have its `ready` pods back. The analysis may be inconclusive too.
    AwaitingWorkload {
        name: &'a str,
        ready: u32,
        regression: Option<&'a Regression<'a>>,
    },
    /// The node is healthy after a failure, which stands until then.
    Recovering {
        until: Time,
    },
    Soaking {
        until: Time,
    },
    /// The node is back in service, and its load balancers get until then to notice.
    Rejoining {
        until: Time,
    },
    WithdrawingFailure,
    Succeeded,
    Aborting(Abort<'a>),
    KeptOut(KeptOut<'a>),
    Recovered,
    Repairing(&'a Version),
    RevertingLostUpdate,
    /// The slot's operation is gone, and this keeps the node from returning to service.
    OperationLost {
        problem: String,
        needs_a_person: bool,
    },
    UnprotectingMachine,
    ReleasingSlot,
    UnreadableMarks(&'a BadRecord),
}

/// A hook whose Job has not ended.
pub(crate) struct HookWait<'a> {
    pub hook: &'a str,
    pub job: String,
    /// Why the Job could not be created, if it could not.
    pub refusal: Option<&'a str>,
}

/// A node that keeps its slot after a failure.
pub(crate) struct KeptOut<'a> {
    pub failure: &'a Failure,
    /// What is still wrong with the node.
    pub problem: String,
    /// Whether the node takes pods all the same, because they have nowhere else to go.
    pub is_uncordoned: bool,
    pub needs_a_person: bool,
}

/// The part of a transition that goes to other objects than the shadow.
pub(crate) struct Effects<'a> {
    /// The Node's new marks, if they change.
    pub marks: Option<Marks>,
    pub release: Option<NodeRelease>,
    /// Whether to ask the API server if the slot's operation is gone.
    pub confirm_operation_gone: bool,
    /// The Machine whose protection from remediation is to be turned on (`true`) or off (`false`).
    pub machine: Option<(&'a MachineName, bool)>,
    /// The hook whose Job is to be created, and the Job's name.
    pub start_hook: Option<(&'a str, String)>,
    pub create_placeholders: Vec<Placeholders<'a>>,
    /// The names of the placeholder Jobs to delete.
    pub delete_placeholders: Vec<&'a String>,
    /// The pods to detach from their ReplicaSets.
    pub detach: Vec<&'a Pod>,
    pub trigger: Option<TriggerUpdate>,
    /// The slot's extension in the ledger, as it is to be.
    pub(super) extension: SlotExtension,
    /// The recovery of the node's own failure on this version.
    pub(super) recovery: Option<(&'a Version, Recovery)>,
    /// How the slot has ended, if it is freed in this pass.
    pub(super) outcome: Option<Outcome>,
    pub(super) timers: Timers,
}

/// A Job of placeholder pods, all of one shape.
pub(crate) struct Placeholders<'a> {
    pub job: String,
    pub shape: Shape<'a>,
    pub count: usize,
    /// After this long Kubernetes ends the pods, in case no controller does.
    pub expires_after: Span,
}

/// How far the placeholders of one node are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlaceholderCount {
    pub wanted: usize,
    /// How many are on a node that stays in service.
    pub scheduled: usize,
    /// Whether every Job exists, and has all its pods.
    pub are_created: bool,
}

/// The request that must succeed before a slot may be freed.
pub(crate) enum NodeRelease {
    /// Write these marks to the Node.
    WriteMarks(Box<Marks>),
    /// Confirm that the Node has been deleted.
    ConfirmGone,
}

/// How a slot has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    /// The work was not done, or the node was deleted for no reason that concerns the release.
    NotDone,
    /// The Node was deleted while it was down after its commit.
    Vanished,
}

impl<'a> Decision<'a> {
    /// The node stays in its phase.
    pub(super) fn stay(activity: Activity<'a>) -> Self {
        Self { next: None, activity: Some(activity), due: None }
    }

    pub(super) fn enter(next: Next<'a>, activity: Activity<'a>) -> Self {
        Self { next: Some(next), activity: Some(activity), due: None }
    }
}

impl<'a> Transition<'a> {
    pub fn work(&self) -> Work<'a> {
        Work::of_attempt(&self.slot.id, &self.slot.version)
    }

    /// Whether the node keeps its slot until a person acts or a repair is possible.
    pub fn needs_a_person(&self) -> bool {
        match &self.decision.activity {
            Some(Activity::KeptOut(kept_out)) => kept_out.needs_a_person,
            Some(Activity::OperationLost { needs_a_person, .. }) => *needs_a_person,
            Some(Activity::UnreadableMarks(_)) => true,
            _ => false,
        }
    }
}

impl Effects<'_> {
    pub(super) fn new(now: Time, extension: SlotExtension) -> Self {
        Self {
            marks: None,
            release: None,
            confirm_operation_gone: false,
            machine: None,
            start_hook: None,
            create_placeholders: Vec::new(),
            delete_placeholders: Vec::new(),
            detach: Vec::new(),
            trigger: None,
            extension,
            recovery: None,
            outcome: None,
            timers: Timers::new(now),
        }
    }

    /// Gives the Node these marks, if they are a change and the attempt may make it.
    pub(super) fn set_marks(&mut self, attempt: &Attempt, marks: Marks) {
        if attempt.may_edit_marks() && marks != *attempt.marks {
            self.marks = Some(marks);
        }
    }
}
