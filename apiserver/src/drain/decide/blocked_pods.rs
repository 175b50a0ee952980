//! The step that tries only the blocked pods, whose eviction would be refused. The state of a cordoned node goes in,
//! and an action comes out.
//!
//! The blocked pods are tried first and alone, so that a drain which fails on them has evicted nothing else. Trying
//! them is not futile: a database's operator moves a primary once it sees the eviction. Some PodDisruptionBudgets
//! allow a disruption only after other pods have left, so the others follow after `drain.blockedTimeout`, unless an
//! earlier drain has tried that against the same obstacles.

use models::{drain::Role, shadow::Cause, text::one_line, time::Time};

use super::{
    dry_run,
    pdb_limit::{self, SpentPdb},
    refusals,
};
use crate::drain::{DrainAction, DrainState, PodIndex, message::Message};

/// Tries to evict the blocked pods, and records the drain as unblocked once the other pods may follow.
pub(super) fn try_blocked_pods(state: &DrainState, evicting_since: Time, now: Time) -> DrainAction {
    let Some(blocked_pods) = dry_run::blocked_pods(state) else { return dry_run::request(state) };
    let blocked_pods: Vec<PodIndex> = blocked_pods.into_keys().collect();
    if blocked_pods.is_empty() {
        let mut record = state.record();
        record.unblocked = true;
        return DrainAction::WriteMarks(state.marks_with(record));
    }

    let to_try = pdb_limit::pods_to_try(state, &blocked_pods, SpentPdb::TryOnePod);
    if !to_try.is_empty() {
        return DrainAction::Evict(to_try);
    }

    let deadline = evicting_since + state.permit.rules.blocked_timeout;
    if deadline <= now
        && has_other_pods(state, &blocked_pods)
        && refusals::evicting_others_may_help(state, &blocked_pods)
    {
        let mut record = state.record();
        record.unblocked = true;
        // The other pods get the whole of `drain.timeout`.
        record.evicting_since = Some(now);
        return DrainAction::WriteMarks(state.marks_with(record));
    }

    let mut failure = refusals::failure_of_pods(state, Cause::Blocked, &blocked_pods);
    if refusals::evicting_others_was_in_vain(state, &blocked_pods) {
        failure.message = one_line(&Message::StillRefused(&failure.message).to_string());
    }
    refusals::retry_or_fail(failure, evicting_since, deadline, now)
}

/// Whether there is any pod to evict besides the blocked pods. Evicting the operator's pods would not help them.
fn has_other_pods(state: &DrainState, blocked_pods: &[PodIndex]) -> bool {
    let is_other = |index: PodIndex| !blocked_pods.contains(&index) && state.pods[index].role != Role::Operator;
    state.running_pods().into_iter().any(is_other)
}
