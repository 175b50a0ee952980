//! The planner's output: the writes that the controller is to make, and when it is to plan again.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    ledger::Ledger,
    ledger_extensions::LedgerExtensions,
    marks::Marks,
    node_conditions::MaintenanceConditions,
    operation::NodeOperationStatus,
    policy::{ClusterSpec, SilenceSpec, UpdatePolicyStatus},
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Reason, Step},
    time::{Span, Time},
};
use serde_json::Value;

use crate::cluster::{ClusterState, Gate, MachineName, Pod};

/// What the controller is to do now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// At most one write for each object, the most urgent first. No write depends on another.
    pub writes: Vec<Write>,
    /// The gates that some node waits for. The controller must keep reading these.
    pub gates: Vec<Gate>,
    /// The policies in other clusters that some node depends on. The controller must keep reading these too.
    pub clusters: Vec<ClusterSpec>,
    /// The silences that the controller must keep up. No write waits for them.
    pub silences: Vec<Silence>,
    /// When to plan again, unless an object changes sooner.
    pub wake_at: Option<Time>,
    /// Whether the plan depends on any pod, PodDisruptionBudget, Deployment, DaemonSet or volume. While it does not, their
    /// changes need no new plan; [`Impact`](crate::Impact) has the exceptions.
    pub reads_workloads: bool,
}

/// The part of a [`Plan`] that is for the nodes which hold a slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotsPlan {
    /// The plan's writes for those nodes, in the same order.
    pub writes: Vec<Write>,
    /// All the plan's silences, since only those nodes have any.
    pub silences: Vec<Silence>,
    /// When to plan for those nodes again, unless an object changes sooner.
    pub wake_at: Option<Time>,
}

/// The silence of one node in one Alertmanager.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Silence {
    /// The node's name.
    pub node: String,
    /// The entry of the policy's `silences`.
    pub spec: SilenceSpec,
}

/// One request to Kubernetes. It is conditional on the version of its object in the [`ClusterState`].
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Replace the ledger and its extensions.
    Ledger(Box<Ledger>, Box<LedgerExtensions>),
    /// Create the shadow of this node.
    CreateShadow(String),
    /// Delete the shadow of this node.
    DeleteShadow(String),
    /// Replace the spec of this node's shadow.
    Spec(String, Box<BottlerocketShadowSpec>),
    /// Replace the status of this node's shadow.
    Status(String, Box<BottlerocketShadowStatus>),
    /// Change the marks on this Node.
    Marks(String, Box<Marks>),
    /// Write the marks that a Node keeps after its update, and then add the slot to [`ClusterState::released_slots`].
    ///
    /// The write is made even if it changes nothing. Its success proves that the cache had not missed a cordon.
    ReleaseNode {
        /// The Node's name.
        node: String,
        /// The marks that the Node is to have.
        marks: Box<Marks>,
        /// The slot's ID.
        slot: String,
    },
    /// Ask the API server whether a slot's Node is gone, and if so add the slot to [`ClusterState::released_slots`].
    ///
    /// The cache is no proof, since it may lack the Node only because it is behind.
    ConfirmGone {
        /// The Node's name.
        node: String,
        /// The Node's UID.
        uid: String,
        /// The slot's ID.
        slot: String,
    },
    /// Change the conditions of this Node that tell of maintenance.
    NodeConditions(String, MaintenanceConditions),
    /// Create the request for the reboot that this Linux node is due in its present boot.
    RequestReboot {
        /// The node's name.
        node: String,
        /// The fingerprint of the node's packages.
        installed: String,
    },
    /// Delete this node's operation.
    DeleteOperation(String),
    /// Replace the status of this node's operation.
    OperationStatus(String, Box<NodeOperationStatus>),
    /// Add the operator's finalizer to this node's operation (`true`), or remove it (`false`).
    OperationFinalizer(String, bool),
    /// Ask the API server whether a slot's operation is gone, and if so add the slot to [`ClusterState::gone_operations`].
    ConfirmOperationGone {
        /// The Node's name.
        node: String,
        /// The slot's ID.
        slot: String,
    },
    /// Replace the status of this policy.
    PolicyStatus(String, Box<UpdatePolicyStatus>),
    /// Create a hook's Job.
    StartHook {
        /// The Job's name.
        job: String,
        /// The CronJob whose template the Job copies.
        cron_job: String,
        /// The node that the hook runs for.
        node: String,
    },
    /// Create a Job of placeholder pods.
    CreatePlaceholders(Box<PlaceholderSpec>),
    /// Delete the placeholder Job of this name, with its pods.
    DeletePlaceholders(String),
    /// Detach a pod from its ReplicaSet, which then starts a replacement. The request reads the pod afresh.
    DetachPod(PodRef),
    /// Take the next step in putting a detached pod back. This request reads the pod afresh too.
    ReattachPod(PodRef),
    /// Add the annotation `skip-remediation` to this Machine (`true`), or remove it (`false`).
    SkipRemediation(MachineName, bool),
}

/// A Job of placeholder pods, without what the controller copies from its own pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PlaceholderSpec {
    /// The Job's name.
    pub job: String,
    /// The node whose pods the placeholders stand for.
    pub node: String,
    /// How many pods the Job has.
    pub count: usize,
    /// After this long Kubernetes is to end the pods.
    pub expires_after: Span,
    /// The pods' spec, with one container that has only its resources and ports.
    pub pod: Value,
}

/// Names a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The name of the pod's node.
    pub node: String,
}

impl PodRef {
    pub(crate) fn new(pod: &Pod, node: &str) -> Self {
        Self { namespace: pod.group.namespace.clone(), name: pod.name(), node: node.into() }
    }

    /// The pod as `namespace/name`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Write {
    /// The node whose Node, shadow or operation the write is to, if it is to one.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::CreateShadow(node)
            | Self::DeleteShadow(node)
            | Self::Spec(node, _)
            | Self::Status(node, _)
            | Self::Marks(node, _)
            | Self::ReleaseNode { node, .. }
            | Self::NodeConditions(node, _)
            | Self::RequestReboot { node, .. }
            | Self::DeleteOperation(node)
            | Self::OperationStatus(node, _)
            | Self::OperationFinalizer(node, _) => Some(node),
            Self::Ledger(..)
            | Self::PolicyStatus(..)
            | Self::ConfirmGone { .. }
            | Self::ConfirmOperationGone { .. }
            | Self::StartHook { .. }
            | Self::CreatePlaceholders(_)
            | Self::DeletePlaceholders(_)
            | Self::DetachPod(_)
            | Self::ReattachPod(_)
            | Self::SkipRemediation(..) => None,
        }
    }

    /// Whether the write only rewords a status or changes a count in it. No decision waits for such a write, so the
    /// controller may delay it.
    pub fn is_minor(&self, cluster: &ClusterState) -> bool {
        match self {
            Self::Status(node, new) => cluster.status(node).is_some_and(|old| is_minor_for_shadow(old, new)),
            Self::OperationStatus(node, new) => {
                cluster.operation(node).is_some_and(|old| is_minor_for_operation(&old.status, new))
            }
            Self::PolicyStatus(name, new) => {
                let old = cluster.policies.get(name).and_then(|policy| policy.status.as_ref());
                old.is_some_and(|old| is_minor_for_policy(old, new))
            }
            _ => false,
        }
    }
}

fn is_minor_for_shadow(old: &BottlerocketShadowStatus, new: &BottlerocketShadowStatus) -> bool {
    // The check of the image takes only a moment, and the admission's Event has already announced the update.
    let is_checking_image = new.reason == Some(Reason::Updating) && new.step == Some(Step::Downloading);
    let is_same_step = old.reason == new.reason && old.step == new.step;
    (is_checking_image || is_same_step)
        && old.history == new.history
        && old.due == new.due
        && old.policy == new.policy
        && have_same_truth(&old.conditions, &new.conditions)
}

fn is_minor_for_operation(old: &NodeOperationStatus, new: &NodeOperationStatus) -> bool {
    old.phase == new.phase
        && old.reason == new.reason
        && old.request == new.request
        && old.policy == new.policy
        && old.admission == new.admission
        && have_same_truth(&old.conditions, &new.conditions)
}

fn is_minor_for_policy(old: &UpdatePolicyStatus, new: &UpdatePolicyStatus) -> bool {
    old.reason == new.reason
        && old.observed_generation == new.observed_generation
        && have_same_truth(&old.conditions, &new.conditions)
}

fn have_same_truth(old: &[Condition], new: &[Condition]) -> bool {
    old.len() == new.len() && old.iter().zip(new).all(|(old, new)| old.type_ == new.type_ && old.status == new.status)
}
