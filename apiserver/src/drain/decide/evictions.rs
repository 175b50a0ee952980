//! The step that evicts all the pods, one [`Group`] after the other. The state of a cordoned node that still has pods
//! goes in, and an action comes out.
//!
//! A pod that is refused holds back the later groups for a while, so that a drain which fails on it has evicted little.
//! The later groups then follow, since some PodDisruptionBudgets (PDBs) allow a disruption only after other pods have
//! left.

use std::collections::BTreeMap;

use models::{
    drain::Role,
    shadow::{Cause, Step},
    time::{Span, Time},
};

use super::{
    pdb_limit::{self, SpentPdb},
    refusals,
};
use crate::drain::{
    DrainAction, DrainState, PodIndex, PodToEvict,
    drained_in_vain::{MAX_OBSTACLES, ObstacleId},
    message::Message,
};

/// After a pod's grace period, the kubelet needs a moment to kill the pod and report that.
const KILL_LAG: Span = Span::seconds(5);

/// The groups in which pods are evicted, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// Pods that an earlier drain could not evict. They are the likeliest to be refused.
    KnownObstacle,
    /// Pods under a PDB, and pods that must not be evicted. They go early, so that a drain which fails on one has
    /// evicted little.
    Protected,
    Ordinary,
    /// System-critical pods under a PDB. Other pods may need the critical ones in order to stop.
    CriticalUnderPdb,
    Critical,
    /// The controller's and the apiserver's pods. One of them may be running this very drain.
    Operator,
}

/// Evicts the first group that has pods to try, or else waits for the pods that are refused or stopping.
pub(super) fn evict_in_groups(state: &DrainState, cordoned_at: Time, evicting_since: Time, now: Time) -> DrainAction {
    let rules = &state.permit.rules;
    let deadline = evicting_since + rules.timeout;
    let refusals_hold_until = (cordoned_at + rules.blocked_timeout).min(evicting_since + rules.timeout.half());
    let stopping = state.stopping_pods();

    // `refused` gathers the running pods of each group that has nothing left to try in this round.
    let mut refused: Vec<PodIndex> = Vec::new();
    let mut only_refused_are_left = stopping.is_empty();
    for (group, pods) in running_pods_by_group(state) {
        let follows_refused_pods = !refused.is_empty();
        // Evicting the operator's pods frees no PDB, so they stay until the node is sure to be emptied.
        if group == Group::Operator && follows_refused_pods {
            break;
        }
        let may_pass_refused_pods = refusals_hold_until <= now && refusals::evicting_others_may_help(state, &refused);
        let is_held_up = follows_refused_pods && !may_pass_refused_pods;
        let waits_for_stopping_pods = stopping.iter().any(|&index| must_stop_before(&state.pods[index], group));
        if is_held_up || waits_for_stopping_pods {
            only_refused_are_left = false;
            break;
        }

        let to_try = pdb_limit::pods_to_try(state, &pods, SpentPdb::TryNoPod);
        if !to_try.is_empty() {
            return DrainAction::Evict(to_try);
        }
        refused.extend(pods);
    }

    if refused.is_empty() {
        return wait_for_stopping_pods(state, stopping, deadline, now);
    }
    // Once the obstacles are recorded, `evicting_others_may_help` is false, so the next action is the failure below.
    if deadline <= now && only_refused_are_left && refusals::evicting_others_may_help(state, &refused) {
        let obstacles = refusals::obstacles(state, &refused);
        return DrainAction::RecordObstacles(obstacles.into_iter().take(MAX_OBSTACLES).collect());
    }
    let failure = refusals::failure_of_pods(state, Cause::DrainTimedOut, &refused);
    refusals::retry_or_fail(failure, evicting_since, deadline, now)
}

fn running_pods_by_group(state: &DrainState) -> BTreeMap<Group, Vec<PodIndex>> {
    let mut groups: BTreeMap<Group, Vec<PodIndex>> = BTreeMap::new();
    for index in state.running_pods() {
        let group = group_of(state, &state.pods[index]);
        groups.entry(group).or_default().push(index);
    }
    groups
}

fn group_of(state: &DrainState, pod: &PodToEvict) -> Group {
    if pod.role == Role::Operator {
        return Group::Operator;
    }
    if state.known_obstacles.contains(&ObstacleId::of(&pod.obstacle())) {
        return Group::KnownObstacle;
    }
    if pod.forbidden.is_some() {
        return Group::Protected;
    }
    match &pod.pdb {
        Some(_) if pod.critical => Group::CriticalUnderPdb,
        Some(_) => Group::Protected,
        None if pod.critical => Group::Critical,
        None => Group::Ordinary,
    }
}

/// Whether `stopping_pod` must be gone before `group` is evicted.
fn must_stop_before(stopping_pod: &PodToEvict, group: Group) -> bool {
    match group {
        Group::Operator => stopping_pod.role != Role::Operator,
        Group::CriticalUnderPdb | Group::Critical => !stopping_pod.critical,
        Group::KnownObstacle | Group::Protected | Group::Ordinary => false,
    }
}

/// Waits for the `stopping` pods, or fails on the first that is overdue.
fn wait_for_stopping_pods(state: &DrainState, stopping: Vec<PodIndex>, deadline: Time, now: Time) -> DrainAction {
    let first_due = stopping.iter().copied().min_by_key(|&index| overdue_at(state, index, deadline));
    // A node that still has pods, none of them refused, always has one that is stopping.
    let Some(first_due) = first_due else { return DrainAction::Evict(Vec::new()) };

    let pod = &state.pods[first_due].namespaced_name();
    let until = overdue_at(state, first_due, deadline);
    if now < until {
        let detail = Message::AwaitingStop { pod }.to_string();
        return DrainAction::Wait { step: Step::Draining, detail, until, awaited: stopping };
    }
    let message = if was_evicted(state, first_due) {
        Message::EvictedButRunning { pod }
    } else {
        Message::RunningInDeletedNamespace { pod }
    };
    DrainAction::Fail(message.failure(Cause::DrainTimedOut))
}

/// When a stopping pod fails the drain. An evicted pod's grace period may run past the drain's `deadline`. A pod whose
/// namespace is being deleted has not begun a grace period, so it gets no extra time.
fn overdue_at(state: &DrainState, index: PodIndex, deadline: Time) -> Time {
    match state.pods[index].stops_by {
        Some(stops_by) if was_evicted(state, index) => deadline.max(stops_by + KILL_LAG),
        _ => deadline,
    }
}

/// Whether a stopping pod was evicted. A refused pod counts as stopping only if its namespace is being deleted.
fn was_evicted(state: &DrainState, index: PodIndex) -> bool {
    !state.refusals.contains_key(&index)
}
