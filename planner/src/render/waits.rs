//! The words for the scheduler. A [`Wait`] goes in, and a reason and a message come out.

use models::{clock::Clock, drain, shadow::Reason};

use super::status::NodeStatus;
use crate::{
    analysis::Regression,
    availability::surge::NoSurge,
    scheduler::{DrainObstacle, SlotLimit, Wait, WaitReason},
};

pub(super) fn status<'a>(wait: &Wait, clock: Clock) -> NodeStatus<'a> {
    let Wait { work, limit, .. } = wait;
    let version = work.stored_version();
    let message = match wait.reason {
        WaitReason::Drain(obstacle) => {
            let message = format!("{}; it is tried after the other nodes", describe_obstacle(obstacle));
            return NodeStatus::new(Reason::Blocked, message);
        }
        WaitReason::NoRoom(ref shortage) => return NodeStatus::new(Reason::Blocked, shortage.to_string()),
        // What holds up the head of the queue changes with every batch, and must not cost a write for each node behind it.
        _ if wait.is_far_back && limit.unhealthy_node.is_none() && limit.node_in_maintenance.is_none() => {
            format!("waiting behind other nodes (limit {})", limit.max_unavailable)
        }
        _ if wait.is_far_back => describe_limit(limit),
        WaitReason::OtherDrains => "waiting for other nodes to finish draining".into(),
        WaitReason::Canary => format!("waiting for the canary of {version}"),
        WaitReason::CanarySoak { until } => format!("the canary of {version} soaks until {}", clock.show(until)),
        WaitReason::RebootCanary => "waiting for the first node to come back from its reboot".into(),
        WaitReason::Analysis(regression) if regression.is_starting() => describe_starting(regression),
        WaitReason::Analysis(regression) => format!("nothing starts while {regression}"),
        WaitReason::PolicyLimit => describe_limit(limit),
        WaitReason::Growth(size) => format!("waiting for a slot (rollout.growth allows {size} so far)"),
        WaitReason::FleetLimit(most) => format!("waiting for a slot (at most {most} in the whole fleet)"),
        WaitReason::FullLedger => "waiting for a slot (the ledger has no room for more)".into(),
        WaitReason::Topology { key, value: Some(value) } => format!("waiting for the nodes with {key}={value}"),
        WaitReason::Topology { key, value: None } => format!("waiting for the nodes without the label {key}"),
        WaitReason::Pdb(name) => format!("waiting for its turn under PodDisruptionBudget {name}"),
        WaitReason::RoomAfterOthers => {
            "waiting for other nodes to come back, so that there is room for its pods".into()
        }
        WaitReason::NodesWithRoom => "waiting behind nodes whose pods fit elsewhere".into(),
        WaitReason::Download => "waiting to download".into(),
    };
    NodeStatus::new(Reason::Queued, message)
}

pub(crate) fn describe_obstacle(obstacle: DrainObstacle) -> String {
    match obstacle {
        DrainObstacle::TwoPdbs { pod, first, second } => {
            format!(
                "pod {} is under two PodDisruptionBudgets, {first} and {second}, which Kubernetes refuses",
                pod.path()
            )
        }
        DrainObstacle::SpentPdb { pod, name, pdb } => drain::refused_by_budget(name, &pod.path(), pdb.none_is_ready),
        DrainObstacle::LastDrain(failure) => failure.message.clone(),
    }
}

/// Why a pod gets no replacement before it is evicted.
pub(crate) fn describe_no_surge(why: NoSurge) -> String {
    match why {
        NoSurge::NoDeployment => "it belongs to a StatefulSet or another controller, and not to a Deployment".into(),
        NoSurge::Recreate => "its Deployment has the strategy Recreate".into(),
        NoSurge::ZeroMaxSurge => "its Deployment has a maxSurge of zero".into(),
        NoSurge::RollingOut => "its Deployment is in the middle of a rollout".into(),
        NoSurge::SingleNodeVolume(pvc) => format!("the volume of its claim {pvc} can be attached to only one node"),
        NoSurge::PinnedToNode => "it or its volume is tied to this node".into(),
        NoSurge::IgnoresCordon => "it ignores the cordon, so a replacement could land on the same node".into(),
    }
}

/// The wait for a pod that is starting on another node, which has been updated.
pub(super) fn describe_starting(regression: &Regression) -> String {
    format!("waiting for pod {} to start on {}", regression.pod.path(), regression.node)
}

fn describe_limit(limit: &SlotLimit) -> String {
    let most = limit.max_unavailable;
    if let Some(node) = limit.node_in_maintenance.filter(|_| limit.unhealthy_node.is_none()) {
        return format!("waiting for a slot (limit {most}); {node} is in maintenance and keeps one");
    }
    match limit.unhealthy_node {
        Some(node) => format!("waiting for a slot (limit {most}); {node} is unhealthy and keeps one"),
        None if limit.counts_other_nodes => {
            format!("waiting for a slot (limit {most}, and nodes that are down for other reasons count too)")
        }
        None => format!("waiting for a slot (limit {most})"),
    }
}
