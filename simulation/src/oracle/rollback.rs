//! The oracle `late rollback`: a node that becomes unhealthy long after its update is not rolled back for that. One
//! attempt goes in, and an error comes out if the attempt is a rollback with no early failure behind it.

use super::{attempts::Attempt, history::History, policy::time_to_prove_health, timeline::Time};

/// Checks that a rollback answers a failure that began soon after the node's return, or after its first pods arrived.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt) -> Result<(), String> {
    let Some(update) = attempt.reverted_attempt(history, attempts) else { return Ok(()) };
    let release = history.releases.get(update.version);
    let has_other_cause = release.is_some_and(|release| release.recalled || release.may_halt);
    let is_upgrade = attempt.version > update.version;
    if attempt.was_requested(history) || attempt.was_asked_to_roll_back(history) || has_other_cause || is_upgrade {
        return Ok(());
    }

    let policies = history.policies_during(attempt.node, update.admitted, attempt.admitted);
    let grace = time_to_prove_health(&policies) + history.lag;
    let returned = update.returned.unwrap_or(attempt.admitted);
    let first_pods = first_pods_since(attempt, returned);
    let was_unhealthy = |start: Time, end: Time| attempt.node.during(start, end).any(|facts| facts.unhealthy);
    if was_unhealthy(update.admitted, returned + grace) || was_unhealthy(first_pods, first_pods + grace) {
        return Ok(());
    }
    Err(format!("to roll back from {}, on which it was healthy for the first {grace}", update.version))
}

/// When the node first had replicas after its return. For a node that got none, this is the time of the return.
fn first_pods_since(attempt: &Attempt, returned: Time) -> Time {
    let periods = attempt.node.periods(|facts| facts.has_replicas);
    match periods.iter().find(|period| period.end > returned) {
        Some(period) => returned.max(period.start),
        None => returned,
    }
}
