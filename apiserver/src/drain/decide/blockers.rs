//! The step that tries only the blockers: the pods whose eviction would be refused. The state of a cordoned node goes
//! in, and an action comes out.
//!
//! The blockers are tried first and alone, so that a drain which fails on them has evicted nothing else. Trying them
//! is not futile: a database's operator moves a primary once it sees the eviction. Some PodDisruptionBudgets allow a
//! disruption only after other pods have left, so the others follow after `drain.blockedTimeout`, unless an earlier
//! drain has tried that against the same obstacles.

use models::{drain::Role, shadow::Cause, text::one_line, time::Time};

use super::{
    dry_run,
    pdb_limit::{self, SpentPdb},
    refusals,
};
use crate::drain::{DrainAction, DrainState, PodIndex};

/// Tries to evict the blockers, and records the drain as unblocked once the other pods may follow.
pub(super) fn try_blockers(state: &DrainState, evicting_since: Time, now: Time) -> DrainAction {
    let Some(blockers) = dry_run::blockers(state) else { return dry_run::request(state) };
    let blockers: Vec<PodIndex> = blockers.into_keys().collect();
    if blockers.is_empty() {
        let mut record = state.record();
        record.unblocked = true;
        return DrainAction::WriteMarks(state.marks_with(record));
    }

    let to_try = pdb_limit::pods_to_try(state, &blockers, SpentPdb::TryOnePod);
    if !to_try.is_empty() {
        return DrainAction::Evict(to_try);
    }

    let deadline = evicting_since + state.permit.rules.blocked_timeout;
    if deadline <= now && has_other_pods(state, &blockers) && refusals::evicting_others_may_help(state, &blockers) {
        let mut record = state.record();
        record.unblocked = true;
        // The other pods get the whole of `drain.timeout`.
        record.evicting_since = Some(now);
        return DrainAction::WriteMarks(state.marks_with(record));
    }

    let mut failure = refusals::failure_of_pods(state, Cause::Blocked, &blockers);
    if refusals::evicting_others_was_in_vain(state, &blockers) {
        failure.message = one_line(&format!("{}; moving the other pods did not help before", failure.message));
    }
    refusals::retry_or_fail(failure, evicting_since, deadline, now)
}

/// Whether there is any pod to evict besides the blockers. Evicting the operator's pods would not help a blocker.
fn has_other_pods(state: &DrainState, blockers: &[PodIndex]) -> bool {
    let is_other = |index: PodIndex| !blockers.contains(&index) && state.pods[index].role != Role::Operator;
    state.running_pods().into_iter().any(is_other)
}
