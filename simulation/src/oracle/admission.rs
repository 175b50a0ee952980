//! The oracle `only when allowed`, for the rules that stop only an idle node. One attempt goes in, and the rule that
//! its admission breaks comes out.
//!
//! Such a rule does not cancel an attempt, so it is checked at the admission, and not at the cordon.

use chrono::TimeDelta;

use super::{attempts::Attempt, history::History};

/// A node gets its slot before its admission. Lost writes can put this much time between the two.
const MAX_ADMISSION_DELAY: TimeDelta = TimeDelta::minutes(1);

/// Checks that the node was as old as `rollout.minNodeAge`. A rollback and a repair need not wait for that.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt) -> Result<(), String> {
    if attempt.is_repair || attempt.is_rollback(history, attempts) {
        return Ok(());
    }
    let Some(created) = attempt.node.at(attempt.admitted).created else { return Ok(()) };
    let earliest = attempt.admitted - history.lag - MAX_ADMISSION_DELAY;
    // A controller that has just come back may be completing an admission that it began under an earlier policy.
    if history.controller_down.was_ever_true(earliest, attempt.admitted) {
        return Ok(());
    }

    let policies = history.policies_during(attempt.node, earliest, attempt.admitted + history.lag);
    let min_age = policies.iter().map(|policy| policy.min_node_age()).min().unwrap_or_default();
    if attempt.admitted + history.lag < created + min_age {
        return Err("after an admission for which the node was too new".into());
    }
    Ok(())
}
