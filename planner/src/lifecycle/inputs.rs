//! The outputs of the earlier stages, as the lifecycle of each node reads them.

use std::cell::RefCell;

use models::time::Time;

use crate::{
    analysis::Analysis,
    availability::Room,
    eligibility::FleetEligibility,
    rollout::Rollouts,
    snapshot::{Attempt, Snapshot},
};

pub(super) struct Inputs<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub analysis: &'a Analysis<'a>,
    pub rollouts: &'a Rollouts<'a>,
    pub eligibility: &'a FleetEligibility<'a>,
    /// The slots share what has been found out about the room on the nodes.
    pub room: RefCell<Room<'a>>,
    pub now: Time,
}

impl Inputs<'_> {
    /// Whether the stored ledger has a failure of the node itself, and not of a workload, on the attempt's version.
    pub fn has_stored_failure(&self, attempt: &Attempt) -> bool {
        let release = self.snapshot.cluster.ledger.ledger.releases.get(attempt.version());
        let blame = release.and_then(|release| release.failures.get(attempt.node.name));
        blame.is_some_and(|blame| blame.revision.is_none())
    }
}
