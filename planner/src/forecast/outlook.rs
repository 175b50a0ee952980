//! What is next for each node. The cluster's state goes in, and an [`Outlook`] for each managed node comes out.
//!
//! The plugin's commands compare the outlook before and after a change to say what the change will do, and `why` takes
//! its advice from it. It knows nothing of the queue. Pods and PodDisruptionBudgets count if the state has them.

use std::collections::BTreeMap;

use models::{policy::Capacity, shadow::Reason, time::Time, version::Version};

use super::first_stages::with_eligibility;
use crate::{
    analysis::rollback,
    availability::{Departure, Room},
    cluster::ClusterState,
    eligibility::{Blocker, Checkpoint, Eligibility, FleetEligibility, Urgency},
    render::{self, Adviser},
    rollout::Rollouts,
    scheduler::{DrainObstacle, PdbIndex},
    snapshot::{NodeView, Snapshot},
};

/// One node's present and its next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outlook {
    /// The name of the node's policy.
    pub policy: Option<String>,
    /// The version that the node runs.
    pub running: Option<Version>,
    /// What happens to the node next.
    pub next: Next,
    /// The version that a requested rollback would take the node to, or why there is none. For a node that has committed,
    /// that is a rollback from its new version.
    pub way_back: Result<Version, String>,
    /// What ends a wait that `next` does not show: a drain that would be refused, a lack of room, or a version that the host is not offered.
    pub other_advice: Option<String>,
}

/// What happens to a node next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    /// There is no version for the node to get, as this message says.
    Stays(String),
    /// Something holds the node back.
    Waits(Wait),
    /// The node gets this version as soon as the limit and the canary allow.
    Starts {
        /// The version that the node gets.
        version: Version,
        /// Whether this is a rollback.
        is_rollback: bool,
    },
    /// The node's update to this version is under way, and goes on.
    Continues(Version),
    /// The node's update to this version is under way, and is cancelled.
    Cancelled(Version),
    /// The node has committed to its reboot into this version, so nothing stops it.
    Committed(Version),
}

/// What holds a node back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The version that the node is due, if that is known.
    pub version: Option<Version>,
    /// The reason that the node's status gives.
    pub reason: Reason,
    /// The message that the node's status gives.
    pub message: String,
    /// What ends the wait.
    pub advice: String,
    /// The policy or the node that this one waits for, if it waits for one.
    pub awaited: Option<Awaited>,
}

/// Who else has to move first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// The policy of this name has to finish with the version.
    Policy(String),
    /// The node of this name has failed on the version, or has yet to roll back from it.
    Node(String),
}

/// The outlook of each managed node, by name.
pub type Outlooks = BTreeMap<String, Outlook>;

/// Works out what is next for each managed node.
pub fn outlook(cluster: &ClusterState, now: Time) -> Outlooks {
    with_eligibility(cluster, now, outlooks)
}

fn outlooks<'a>(
    snapshot: &'a Snapshot<'a>,
    rollouts: &'a Rollouts<'a>,
    eligibility: &FleetEligibility<'a>,
) -> Outlooks {
    let mut outlooks = BTreeMap::new();
    let mut pdbs = PdbIndex::new(snapshot);
    let mut room = Room::new(snapshot);
    for node in snapshot.nodes.iter().filter(|node| node.object.managed) {
        let draft = &rollouts.draft;
        let adviser = Adviser { cluster: snapshot.cluster, draft, node, due: None, now: snapshot.now };
        let obstacle = pdbs.obstacle(node);
        let next = next(snapshot, eligibility, &adviser, obstacle);
        let other_advice = match eligibility.of_idle(node).map(|assessment| &assessment.eligibility) {
            Some(Eligibility::Idle(idle)) => adviser.for_idle(idle),
            Some(Eligibility::Blocked(..)) => None,
            Some(Eligibility::Eligible(_)) if lacks_required_room(&mut room, node) => Some(adviser.for_shortage()),
            Some(Eligibility::Eligible(_)) | None => obstacle.map(|obstacle| adviser.for_obstacle(obstacle)),
        };
        let way_back = match (&next, node.update_admission().and_then(|admission| admission.from_version.as_ref())) {
            (Next::Committed(version), Some(from)) => {
                rollback::check_requested_return(draft, node, Some(version), from)
            }
            _ => rollback::version_on_request(draft, node),
        };
        let outlook = Outlook {
            policy: node.policy.map(|policy| policy.name.clone()),
            running: node.running.clone(),
            next,
            way_back: way_back.cloned().map_err(render::describe_no_way_back),
            other_advice,
        };
        outlooks.insert(node.name.to_owned(), outlook);
    }
    outlooks
}

fn lacks_required_room<'a>(room: &mut Room<'a>, node: &NodeView<'a>) -> bool {
    if node.availability().capacity != Capacity::Require {
        return false;
    }
    let alone = Departure::of(room, node);
    room.shortage(&[&alone]).is_some()
}

fn next<'a>(
    snapshot: &Snapshot,
    fleet: &FleetEligibility<'a>,
    adviser: &Adviser<'a>,
    obstacle: Option<DrainObstacle>,
) -> Next {
    let node = adviser.node;
    let clock = node.clock(snapshot.now);
    if node.is_in_maintenance() {
        let version = fleet.at(node, Checkpoint::Commit).value.eligibility.due().cloned();
        let message = "it is in maintenance".into();
        let advice = adviser.for_maintenance();
        return Next::Waits(Wait { version, reason: Reason::Unavailable, message, advice, awaited: None });
    }
    let checkpoint = match node.update_admission().filter(|admission| !admission.ended) {
        // What an operation does to the node is no reason to say that its update waits.
        None if node.has_operation_slot() => Checkpoint::Commit,
        None => Checkpoint::Admission,
        Some(admission) if admission.failure.is_some() => Checkpoint::Repair,
        Some(admission) => return next_in_update(fleet, node, &admission.order.attempt, &admission.order.version),
    };
    let assessment = fleet.of_idle(node).cloned().unwrap_or_else(|| fleet.at(node, checkpoint).value);
    match assessment.eligibility {
        Eligibility::Idle(idle) => Next::Stays(idle.to_string()),
        Eligibility::Eligible(target) => Next::Starts {
            version: target.work.stored_version().clone(),
            is_rollback: target.urgency == Urgency::Rollback,
        },
        Eligibility::Blocked(version, blocker) => {
            let status = render::blocker_status(&blocker, clock);
            let advice = match (&blocker, obstacle) {
                // A back-off ends when its PodDisruptionBudget gives way, so the advice is about that.
                (Blocker::BackingOff { failure, .. }, Some(obstacle)) if failure.budget.is_some() => {
                    adviser.for_obstacle(obstacle)
                }
                _ => Adviser { due: version, ..*adviser }.for_blocker(&blocker),
            };
            Next::Waits(Wait {
                version: version.cloned(),
                reason: status.reason,
                message: status.message,
                advice,
                awaited: awaited(&blocker, snapshot),
            })
        }
    }
}

fn next_in_update<'a>(fleet: &FleetEligibility<'a>, node: &'a NodeView<'a>, attempt: &str, version: &Version) -> Next {
    let commit = node.status().and_then(|status| status.commit.as_ref());
    if commit.is_some_and(|commit| commit.attempt == attempt) || node.runs(version) {
        return Next::Committed(version.clone());
    }
    let drain = node.marks().and_then(|marks| marks.record.drain.as_ref());
    let is_cordoned = drain.is_some_and(|drain| drain.cordoned_at.is_some());
    let checkpoint = if is_cordoned { Checkpoint::Commit } else { Checkpoint::Cordon };
    match fleet.at(node, checkpoint).value.eligibility {
        Eligibility::Eligible(target) if target.work.version() == Some(version) => Next::Continues(version.clone()),
        _ => Next::Cancelled(version.clone()),
    }
}

fn awaited(blocker: &Blocker, snapshot: &Snapshot) -> Option<Awaited> {
    match blocker {
        Blocker::AwaitingPolicy { policy, exists: true, .. } => Some(Awaited::Policy((*policy).into())),
        Blocker::RollbackPending { node, .. } => Some(Awaited::Node((*node).into())),
        Blocker::Halted { version, release } => {
            // Only a node that still runs the version can recover, and no recovery lifts the halt of a rollback.
            if rollback::is_rolled_back(release) {
                return None;
            }
            let failed =
                release.failures.keys().find(|name| snapshot.node(name).is_some_and(|node| node.runs(version)))?;
            Some(Awaited::Node(failed.clone()))
        }
        _ => None,
    }
}
