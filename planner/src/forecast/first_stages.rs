//! Runs the stages up to eligibility, for a look at the nodes that writes nothing. The cluster's state goes in, and the
//! stages' values are lent to the caller.

use models::time::Time;

use crate::{
    analysis::{self, Analyzed},
    cluster::ClusterState,
    eligibility::{self, FleetEligibility},
    rollout::{self, Rollouts},
    snapshot::{self, Snapshot},
};

/// The values are lent and not returned, because each borrows from those before it.
pub(super) fn with_eligibility<T>(
    cluster: &ClusterState,
    now: Time,
    look: impl for<'a> FnOnce(&'a Snapshot<'a>, &'a Rollouts<'a>, &FleetEligibility<'a>) -> T,
) -> T {
    let snapshot = snapshot::take(cluster, now);
    let Analyzed { analysis, draft } = analysis::analyze(&snapshot).value;
    let rollouts = rollout::advance(&snapshot, &analysis, draft).value;
    let eligibility = eligibility::assess(&snapshot, &analysis, &rollouts).value;
    look(&snapshot, &rollouts, &eligibility)
}
