//! What the planner returns.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    ledger::Ledger,
    ledger_extensions::LedgerExtensions,
    marks::Marks,
    policy::{PrometheusGate, UpdatePolicyStatus},
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Reason, Step},
    time::Time,
};

use crate::{ClusterState, cluster::MachineName};

/// What to do now.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// At most one for each object, the most pressing first. They do not depend on each other.
    pub writes: Vec<Write>,
    /// The gates that some node waits behind, and that must therefore be read.
    pub gates: Vec<PrometheusGate>,
    /// When to plan again, unless something changes sooner.
    pub wake_at: Option<Time>,
    /// The next time at which a decision may change. It is later than `wake_at` if only a heartbeat is due then.
    pub(crate) deadline: Option<Time>,
}

/// One request to make. Each is conditional on the version of its object in the [`ClusterState`].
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
    /// Write the marks that a slot leaves behind, even if they are no change; then count the slot as settled. The
    /// write proves that the Node was seen as it is, with no cordon that the cache had missed.
    ReleaseNode {
        /// The Node.
        node: String,
        /// Its marks.
        marks: Box<Marks>,
        /// The slot's ID.
        slot: String,
    },
    /// Ask the API server whether a slot's Node is gone, and if so count the slot as settled. A cache that lacks a
    /// Node may merely be behind.
    ConfirmGone {
        /// The Node's name.
        node: String,
        /// Its UID.
        uid: String,
        /// The slot's ID.
        slot: String,
    },
    /// Replace the status of this policy.
    PolicyStatus(String, Box<UpdatePolicyStatus>),
    /// Create a hook's Job.
    StartHook {
        /// The Job's name.
        job: String,
        /// The CronJob to copy.
        cron_job: String,
        /// The node that it is for.
        node: String,
    },
    /// Put our mark on this Machine, or take it off.
    SkipRemediation(MachineName, bool),
}

impl Write {
    /// Whether it only rewords a status or moves a count in it. No decision waits for such a write.
    pub fn is_minor(&self, world: &ClusterState) -> bool {
        let same = |old: &[Condition], new: &[Condition]| {
            old.iter().map(|c| (&c.type_, &c.status)).eq(new.iter().map(|c| (&c.type_, &c.status)))
        };
        match self {
            Self::Status(node, new) => world.status(node).is_some_and(|old| {
                // The Event of the admission has told of this, and it takes a moment if the image is there.
                let checking_image = (new.reason, new.step) == (Some(Reason::Updating), Some(Step::Downloading));
                (checking_image || (old.reason, old.step) == (new.reason, new.step))
                    && (&old.history, &old.due, &old.policy) == (&new.history, &new.due, &new.policy)
                    && same(&old.conditions, &new.conditions)
            }),
            Self::PolicyStatus(name, new) => {
                world.policies.get(name).and_then(|policy| policy.status.as_ref()).is_some_and(|old| {
                    (old.reason, old.observed_generation) == (new.reason, new.observed_generation)
                        && same(&old.conditions, &new.conditions)
                })
            }
            _ => false,
        }
    }
}
