//! The times that the planner keeps for each node. They are stored as conditions of its shadow, which this reads and writes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::time::{self, Time};

/// The condition that a shadow has while its node has lost a user's policy.
pub const POLICY_LOST: &str = "PolicyLost";
const ELIGIBLE: &str = "Eligible";
const HELD_BACK: &str = "HeldBack";
const ROLLBACK_WINDOW: &str = "RollbackWindow";
const GATE_CLOSED: &str = "GateClosed";

/// Whether the planner writes the conditions of this type, on a shadow or a policy. It keeps all others as they are.
pub(crate) fn is_planners(kind: &str) -> bool {
    ["Ready", "UpToDate", "Decommissioned", POLICY_LOST, ELIGIBLE, HELD_BACK, ROLLBACK_WINDOW].contains(&kind)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeConditions {
    /// Since when the firings of its policy's triggers count for it.
    pub eligible: Option<Time>,
    /// Since when it has been held back, after a firing that counts.
    pub held_back: Option<(Time, Hold)>,
    /// Since when no policy of a user has selected it, after one did.
    pub policy_lost: Option<Time>,
    /// Whether its policy is a user's own `default`. The name in its status does not tell that from the generated one.
    pub has_users_default: bool,
    /// When it returned to service, for as long as its rollback window is open.
    pub rollback_window: Option<Time>,
}

/// What holds a node back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hold {
    /// A gate, or a doubt about the release. These are judged after a firing, so the firing counts all the same.
    Gate,
    /// Anything for which a firing does not count.
    NotEligible,
}

impl NodeConditions {
    pub fn read(stored: &[Condition]) -> Self {
        let mut conditions = Self::default();
        for condition in stored {
            let since = || time::from_kubernetes(&condition.last_transition_time);
            match (condition.type_.as_str(), condition.status == "True") {
                (ELIGIBLE, true) => conditions.eligible = Some(since()),
                (HELD_BACK, true) if condition.reason == GATE_CLOSED => {
                    conditions.held_back = Some((since(), Hold::Gate))
                }
                (HELD_BACK, true) => conditions.held_back = Some((since(), Hold::NotEligible)),
                (POLICY_LOST, true) => conditions.policy_lost = Some(since()),
                (POLICY_LOST, false) => conditions.has_users_default = true,
                (ROLLBACK_WINDOW, true) => conditions.rollback_window = Some(since()),
                _ => {}
            }
        }
        conditions
    }

    /// The conditions to store.
    pub fn write(&self, now: Time) -> Vec<Condition> {
        let (held_since, hold) = self.held_back.unzip();
        let hold = if hold == Some(Hold::Gate) { GATE_CLOSED } else { "NotEligible" };
        let rows = [
            (ELIGIBLE, "True", "UpdateDue", self.eligible),
            (HELD_BACK, "True", hold, held_since),
            (POLICY_LOST, "True", "NotSelected", self.policy_lost),
            (POLICY_LOST, "False", "OwnDefault", self.has_users_default.then_some(now)),
            (ROLLBACK_WINDOW, "True", "Returned", self.rollback_window),
        ];
        let condition = |(kind, status, reason, since): (&str, &str, &str, Option<Time>)| {
            Some(Condition {
                last_transition_time: time::to_kubernetes(since?),
                type_: kind.into(),
                status: status.into(),
                reason: reason.into(),
                message: String::new(),
                observed_generation: None,
            })
        };
        rows.into_iter().filter_map(condition).collect()
    }

    /// Whether storing `self` would give `stored`. Conditions keep whole seconds.
    pub fn is_stored_as(&self, stored: &Self) -> bool {
        let seconds = |own: &Self| {
            let times = [own.eligible, own.held_back.map(|(since, _)| since), own.policy_lost, own.rollback_window];
            (
                times.map(|time| time.map(|time| time.timestamp())),
                own.held_back.map(|(_, hold)| hold),
                own.has_users_default,
            )
        };
        self == stored || seconds(self) == seconds(stored)
    }
}
