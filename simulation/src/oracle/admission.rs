//! The oracle `only when allowed`, for the rules that stop only an idle node. One attempt goes in, and the rule that
//! its admission breaks comes out.
//!
//! Such a rule does not cancel an attempt, so it is checked at the admission, and not at the cordon.

use chrono::TimeDelta;

use super::{
    attempts::{Attempt, Work},
    history::{History, Request},
    policy::Policy,
};

/// A node gets its slot before its admission. Lost writes can put this much time between the two.
const MAX_ADMISSION_DELAY: TimeDelta = TimeDelta::minutes(1);

/// Checks that the node was as old as `rollout.minNodeAge`, that its gates were open, and that any cluster which it waits for
/// could be reached. A rollback and a repair need not wait for those.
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
    if attempt.work == Work::Update && attempt.admitted + history.lag < created + min_age {
        return Err("after an admission for which the node was too new".into());
    }

    let latest = attempt.admitted + history.lag;
    let is_expedited = |policy: &&Policy| policy.expedite(attempt.version, earliest).is_some();
    let mut requests = attempt.node.during(earliest, latest).filter_map(|facts| facts.request);
    let skips_gates = attempt.work != Work::Update && requests.any(Request::skips_windows);
    if policies.is_empty() || skips_gates || policies.iter().any(is_expedited) {
        return Ok(());
    }
    let was_unreachable = history.other_cluster.during(earliest, latest).all(|other| other.unreachable);
    if attempt.work == Work::Update && was_unreachable && policies.iter().all(|policy| policy.waits_for_other_cluster())
    {
        return Err("after an admission while the other cluster could not be reached".into());
    }
    let was_closed = history.gates_closed.during(earliest, latest).all(|is_closed| *is_closed);
    if was_closed && policies.iter().all(|policy| policy.has_gate()) {
        return Err("after an admission while its gate was closed".into());
    }
    Ok(())
}
