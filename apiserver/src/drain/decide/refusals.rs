//! What a drain does about pods that it cannot evict. The refused pods go in. Out come whether evicting other pods may
//! help, the failure that the user reads, and when to try again.

use std::collections::BTreeSet;

use models::{
    shadow::{Cause, Failure, Step},
    time::{Span, Time},
};

use crate::drain::{
    DrainAction, DrainState, PodIndex, PodToEvict, Refusal, RefusedBy, drained_in_vain, message::Message,
};

const MIN_RETRY_DELAY: Span = Span::millis(200);
const MAX_RETRY_DELAY: Span = Span::seconds(5);

/// Whether evicting the other pods might let the `refused` ones go. It cannot help a pod that must not be evicted.
pub(super) fn evicting_others_may_help(state: &DrainState, refused: &[PodIndex]) -> bool {
    let none_is_forbidden = refused.iter().all(|&index| state.pods[index].forbidden.is_none());
    none_is_forbidden && !evicting_others_was_in_vain(state, refused)
}

/// Whether an earlier drain evicted the other pods, and was left with obstacles that are all still there.
pub(super) fn evicting_others_was_in_vain(state: &DrainState, refused: &[PodIndex]) -> bool {
    !state.known_obstacles.is_empty()
        && state.known_obstacles.is_subset(&drained_in_vain::ids(&obstacles(state, refused)))
}

/// The names of what stands in the way of the `refused` pods.
pub(super) fn obstacles(state: &DrainState, refused: &[PodIndex]) -> BTreeSet<String> {
    refused.iter().map(|&index| state.pods[index].obstacle()).collect()
}

/// The failure for the `refused` pods, of which there must be at least one. It names the first with a known refusal.
pub(super) fn failure_of_pods(state: &DrainState, cause: Cause, refused: &[PodIndex]) -> Failure {
    for &index in refused {
        let pod = &state.pods[index];
        if let Some(refusal) = pod.forbidden_refusal() {
            return failure_of_pod(cause, pod, &refusal);
        }
        if let Some(refusal) = state.refusals.get(&index) {
            return failure_of_pod(cause, pod, refusal);
        }
    }
    // A pod with no refusal was not tried, because it is waiting for its PodDisruptionBudget.
    let refusal = Refusal { by: RefusedBy::Pdb, message: String::new() };
    failure_of_pod(cause, &state.pods[refused[0]], &refusal)
}

/// The failure for one refusal. If a PodDisruptionBudget refused, the failure refers to it, so that the controller can
/// try the node again as soon as it changes.
pub(super) fn failure_of_pod(cause: Cause, pod: &PodToEvict, refusal: &Refusal) -> Failure {
    let name = pod.namespaced_name();
    if refusal.by == RefusedBy::Pdb
        && let Some(pdb) = &pod.pdb
    {
        let message = Message::RefusedByPdb { pod: &name, pdb: &pdb.name, none_is_ready: pod.pdb_has_no_ready_pod };
        return Failure { budget: Some(pdb.clone()), ..message.failure(cause) };
    }
    Message::Refused { pod: &name, why: &refusal.message }.failure(cause)
}

/// Waits before the refused pods are tried again, or fails with `failure` once `deadline` has come.
pub(super) fn retry_or_fail(failure: Failure, evicting_since: Time, deadline: Time, now: Time) -> DrainAction {
    if deadline <= now {
        return DrainAction::Fail(failure);
    }
    // A PodDisruptionBudget often recovers within a second, and otherwise not for a long time. So the delay grows: it
    // is a quarter of the time that has passed.
    let elapsed = Span::between(evicting_since, now);
    let delay = elapsed.half().half().clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
    let until = deadline.min(now + delay);
    DrainAction::Wait { step: Step::Blocked, detail: failure.message, until, awaited: Vec::new() }
}
