//! Whether a version has been promoted to a node's policy. The node and the version go in, and a blocker comes out until
//! the version is old enough, has passed the earlier policies and clusters, has soaked there, and is approved.
//!
//! The approval is checked last, so that nobody is asked to approve a version which is not ready for it.

use models::{
    policy::ClusterSpec,
    time::{Span, Time},
    version::Version,
};

use super::{Blocker, ClusterWait, Eligibility, context::Context};
use crate::{cluster::Policy, snapshot::NodeView, timed::Timers};

pub(super) fn check<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    version: &'a Version,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let policy = node.policy?;
    if let Some(blocker) = check_age(context, node, version, timers) {
        return Some(blocker);
    }
    if let Some(blocker) = check_earlier_policies(context, node, policy, version, timers) {
        return Some(blocker);
    }
    for cluster in &policy.extensions.after_clusters {
        let Some(why) = check_cluster(context, cluster, policy, version, timers) else { continue };
        // A controller that has just started has read nothing, and a drain often restarts the controller. So only an
        // answer cancels an update.
        let is_admitted = node.admission().is_some_and(|admission| admission.order.version == *version);
        if !(is_no_answer(why) && is_admitted) {
            return Some(Blocker::AwaitingCluster { version, cluster, why });
        }
    }
    policy.lacks_approval(version).then_some(Blocker::AwaitingApproval { version, policy: &policy.name })
}

/// Whether the wait for an older `version` is the one to show, in place of the wait for a `newer` one.
pub(super) fn outranks(node: &NodeView, version: &Version, blocker: &Blocker, newer: &Eligibility) -> bool {
    match blocker {
        // Releases may come faster than they mature, and then nobody would ever be asked.
        Blocker::AwaitingApproval { .. } => !matches!(newer, Eligibility::Blocked(_, Blocker::AwaitingApproval { .. })),
        // The node stays due the same version, and so keeps its place in the queue and a trigger that has fired.
        Blocker::AwaitingCluster { why, .. } => is_no_answer(*why) && node.due() == Some(version),
        _ => false,
    }
}

fn is_no_answer(why: ClusterWait) -> bool {
    matches!(why, ClusterWait::NotReadYet | ClusterWait::Unreadable(_))
}

fn check_age<'a>(context: &Context, node: &NodeView, version: &'a Version, timers: &mut Timers) -> Option<Blocker<'a>> {
    let min_age = node.rules().min_age;
    if min_age == Span::ZERO {
        return None;
    }
    let Some(release) = context.rollouts.draft.release(version) else {
        return Some(Blocker::ReleaseHasNoAge(version));
    };
    let until = end_of_wait(context, release.first_seen, min_age, timers)?;
    Some(Blocker::ReleaseTooNew { version, until })
}

fn check_earlier_policies<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    own: &Policy,
    version: &'a Version,
    timers: &mut Timers,
) -> Option<Blocker<'a>> {
    let mut last_to_finish = None;
    for policy in &node.rules().after {
        let Some(finished_at) = context.finished_at(policy, version) else {
            let exists = context.snapshot.cluster.policies.contains_key(policy);
            return Some(Blocker::AwaitingPolicy { version, policy, exists });
        };
        last_to_finish = last_to_finish.max(Some((finished_at, policy)));
    }
    let (finished_at, policy) = last_to_finish?;
    let until = end_of_wait(context, finished_at, own.extensions.after_soak, timers)?;
    Some(Blocker::SoakingInPolicy { version, policy, until })
}

fn check_cluster<'a>(
    context: &Context<'a>,
    cluster: &ClusterSpec,
    own: &Policy,
    version: &Version,
    timers: &mut Timers,
) -> Option<ClusterWait<'a>> {
    let snapshot = context.snapshot;
    let reading = snapshot.cluster.clusters.get(cluster);
    let Some(remote) = reading.and_then(|reading| reading.fresh(snapshot.now)) else {
        return Some(ClusterWait::NotReadYet);
    };
    if let Some(error) = &remote.error {
        return Some(ClusterWait::Unreadable(error));
    }
    if remote.halted.contains(version) {
        return Some(ClusterWait::Halted);
    }
    let Some(finished_at) = remote.finished.get(version) else { return Some(ClusterWait::Unfinished) };
    let until = end_of_wait(context, *finished_at, own.extensions.after_soak, timers)?;
    Some(ClusterWait::Soaking { until })
}

/// When a wait that began at `since` ends, unless it has ended.
fn end_of_wait(context: &Context, since: Time, wait: Span, timers: &mut Timers) -> Option<Time> {
    let until = since + wait;
    if wait == Span::ZERO || until <= context.snapshot.now {
        return None;
    }
    timers.wake_at(until);
    Some(until)
}
