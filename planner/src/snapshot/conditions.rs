//! The times that the planner keeps for each node. A shadow's conditions go in, and [`NodeConditions`] come out.
//!
//! These times are stored as conditions because the shadow's released schema cannot gain a field.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::time::{self, Time};

/// The condition that a shadow has while its node has lost a user's policy.
pub const POLICY_LOST: &str = "PolicyLost";

/// The other condition types, and the one reason that is read back.
pub(crate) mod names {
    pub const ELIGIBLE: &str = "Eligible";
    pub const HELD_BACK: &str = "HeldBack";
    pub const UPDATE_OFFERED: &str = "UpdateOffered";
    pub const ROLLBACK_WINDOW: &str = "RollbackWindow";
    /// The reason of [`HELD_BACK`] that stands for [`HeldBackBy::Gate`](super::HeldBackBy::Gate).
    pub const GATE_CLOSED: &str = "GateClosed";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeConditions {
    pub trigger: TriggerState,
    /// Since when no policy of a user has selected the node, after one did.
    pub policy_lost: Option<Time>,
    /// Whether the node's policy is a user's policy named `default`. The name alone could be the generated policy's.
    pub has_users_default: bool,
    /// When the node returned to service, for as long as its rollback window is open.
    pub rollback_window: Option<Time>,
    /// Since when the host has been offered some newer version than it runs.
    pub update_offered: Option<Time>,
}

/// Which firings of its policy's triggers count for a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TriggerState {
    /// Firings after this time count for the node.
    pub eligible_since: Option<Time>,
    /// What has kept the node from starting after a firing that counts.
    pub held_back: Option<HeldBack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HeldBack {
    pub since: Time,
    pub by: HeldBackBy,
}

/// What keeps a node from starting, as far as a trigger cares. The later variant is the stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HeldBackBy {
    /// A gate, or an inconclusive analysis. Both are checked after a firing, so a new firing still counts for the node.
    Gate,
    /// Anything else, such as a pause. No new firing counts for the node meanwhile.
    NotEligible,
}

impl NodeConditions {
    pub fn read(stored: &[Condition]) -> Self {
        let mut read = Self::default();
        for condition in stored {
            let since = || time::from_kubernetes(&condition.last_transition_time);
            let is_true = condition.status == "True";
            match condition.type_.as_str() {
                names::ELIGIBLE if is_true => read.trigger.eligible_since = Some(since()),
                names::HELD_BACK if is_true => {
                    let by =
                        if condition.reason == names::GATE_CLOSED { HeldBackBy::Gate } else { HeldBackBy::NotEligible };
                    read.trigger.held_back = Some(HeldBack { since: since(), by });
                }
                POLICY_LOST if is_true => read.policy_lost = Some(since()),
                POLICY_LOST => read.has_users_default = true,
                names::ROLLBACK_WINDOW if is_true => read.rollback_window = Some(since()),
                names::UPDATE_OFFERED if is_true => read.update_offered = Some(since()),
                _ => {}
            }
        }
        read
    }
}
