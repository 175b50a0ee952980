//! The nodes that a forecast does not update. The cluster's state goes in, and each such node comes out with its reason.

use std::collections::BTreeSet;

use models::{
    pause::Pause,
    shadow::{Cause, Reason},
    time::Time,
};

use super::{first_stages::with_eligibility, operation_outlooks};
use crate::{
    cluster::ClusterState,
    eligibility::{Blocker, Checkpoint, Eligibility, FleetEligibility},
    render::{blocker_status, describe_obstacle},
    scheduler::{DrainObstacle, PdbIndex},
    snapshot::{self, Snapshot},
};

/// A node that is not up to date and gets no update.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    /// The node's name.
    pub node: String,
    /// The reason that its status gives.
    pub reason: Reason,
    /// The message that its status gives.
    pub message: String,
}

/// Finds the nodes that are blocked by something that the forecast cannot play forward, and puts a hold on each.
pub(super) fn hold_blocked_nodes(cluster: &mut ClusterState, now: Time) -> Vec<LeftOut> {
    let blocked = with_eligibility(cluster, now, |snapshot, _, eligibility| blocked_nodes(snapshot, eligibility));
    for left_out in &blocked {
        if let Some(node) = cluster.nodes.get_mut(&left_out.node) {
            node.hold = Some(Pause::default());
        }
    }
    blocked
}

/// The nodes that are not up to date at the end of the forecast, apart from those that were `blocked` from its start.
pub(super) fn waiting_nodes(cluster: &ClusterState, blocked: &[LeftOut], now: Time) -> Vec<LeftOut> {
    let blocked: BTreeSet<_> = blocked.iter().map(|left_out| left_out.node.as_str()).collect();
    let operations = operation_outlooks(cluster, now);
    let mut waiting = Vec::new();
    for node in &snapshot::take(cluster, now).nodes {
        let Some(status) = node.status() else { continue };
        let (Some(reason), Some(message)) = (status.reason, &status.message) else { continue };
        if blocked.contains(node.name) {
            continue;
        }
        // A node in maintenance is left out only of an update that it is due.
        if node.is_in_maintenance() && node.due().is_none() {
            continue;
        }
        if reason != Reason::UpToDate {
            waiting.push(LeftOut { node: node.name.into(), reason, message: message.clone() });
        } else if let Some(work) = node.requested_work()
            && let Some(message) = node.operation.and_then(|operation| operation.status.message.as_ref())
        {
            let wait = operations.get(node.name).and_then(|outlook| outlook.wait.as_ref());
            let reason = wait.map_or(Reason::Queued, |wait| wait.reason);
            waiting.push(LeftOut {
                node: node.name.into(),
                reason,
                message: format!("its {} waits: {message}", work.noun()),
            });
        }
    }
    waiting
}

/// The nodes whose drain would be refused, that have a pod which holds them back, or that wait for a gate.
fn blocked_nodes<'a>(snapshot: &'a Snapshot<'a>, eligibility: &FleetEligibility<'a>) -> Vec<LeftOut> {
    let mut pdbs = PdbIndex::new(snapshot);
    let mut blocked = Vec::new();
    for node in snapshot.nodes.iter().filter(|node| node.admission().is_none()) {
        // The last checkpoint has only the blockers that do not pass with time.
        let assessments =
            [eligibility.operation_at(node, Checkpoint::Commit), eligibility.at(node, Checkpoint::Commit)];
        let targets = assessments.into_iter().filter_map(|assessment| match assessment.value.eligibility {
            Eligibility::Eligible(target) => Some(target),
            Eligibility::Idle(_) | Eligibility::Blocked(..) => None,
        });
        // The most urgent work skips the most gates.
        let Some(target) = targets.min_by_key(|target| target.urgency) else { continue };
        if let Some(blocker) = eligibility.closed_gate(node, target).filter(has_no_end) {
            let status = blocker_status(&blocker, node.clock(snapshot.now));
            blocked.push(LeftOut { node: node.name.into(), reason: status.reason, message: status.message });
            continue;
        }

        let Some(obstacle) = pdbs.obstacle(node) else { continue };
        let lasts = match obstacle {
            // A drain that was only too slow may well succeed at the next try, and one for an earlier version is old news.
            DrainObstacle::LastDrain(failure) => {
                let is_current = node.last_attempt().is_some_and(|attempt| attempt.to == *target.work.stored_version());
                is_current && failure.cause != Cause::DrainTimedOut
            }
            _ => !pdbs.is_spent_by_drains(obstacle),
        };
        if lasts {
            let message = describe_obstacle(obstacle);
            blocked.push(LeftOut { node: node.name.into(), reason: Reason::Blocked, message });
        }
    }
    blocked
}

/// Whether a pod or a gate holds a node back, and nothing says when that ends.
fn has_no_end(blocker: &Blocker) -> bool {
    match blocker {
        Blocker::ProtectedPod { pod, .. } => pod.protected_until.is_none_or(|until| until == Time::MAX_UTC),
        Blocker::BlockingPod(_) | Blocker::PlaceholdersDisabled | Blocker::ClosedGate { why: Some(_), .. } => true,
        _ => false,
    }
}
