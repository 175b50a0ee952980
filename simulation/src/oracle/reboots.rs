//! The oracles `reboot canary` and `reboots stop`: a policy's requested reboots begin with one node, and stop at a node that
//! does not come back healthy. One reboot goes in, and the node that it should have waited for comes out.

use chrono::TimeDelta;

use super::{
    attempts::{Attempt, Work},
    history::History,
    timeline::Time,
};

/// A running controller records a failure within this time, even if some of its writes are lost.
const MAX_STOP_DELAY: TimeDelta = TimeDelta::minutes(1);

/// Checks that no other node of the policy is out for its reboot, unless one has come back since this one was requested.
pub(super) fn check_canary(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let requests = attempt.node.periods(|facts| facts.request.is_some_and(|request| !request.is_maintenance));
    let Some(request) = requests.iter().rfind(|request| request.start <= attempt.admitted) else { return Ok(()) };
    let others = || attempts.iter().filter(|other| other.name != attempt.name);

    // The proof may come from an update that has served a request, and from a node that has changed its policy since.
    let has_come_back = |other: &Attempt| {
        let has_failed = other.node.at(other.ended - TimeDelta::milliseconds(1)).attempt_failed;
        other.work != Work::Maintenance
            && request.start <= other.ended
            && other.ended <= at + history.lag
            && !has_failed
    };
    if attempts.iter().any(has_come_back) {
        return Ok(());
    }
    let is_canary = |other: &&Attempt| {
        let has_failed = other.node.during(other.admitted, at).any(|facts| facts.attempt_failed);
        other.work == Work::Reboot
            && other.is_unavailable_at(at)
            && !has_failed
            && share_a_policy(history, attempt, other, at)
    };
    match others().find(is_canary) {
        Some(canary) => Err(format!("before {} had come back from its own", canary.name)),
        None => Ok(()),
    }
}

/// Checks that no node of the policy has failed its reboot, with no retry since.
pub(super) fn check_stop(history: &History, attempts: &[Attempt], attempt: &Attempt) -> Result<(), String> {
    for other in attempts.iter().filter(|other| other.work == Work::Reboot) {
        let failures = other.node.periods(|facts| facts.came_back_unhealthy);
        let Some(failure) =
            failures.iter().find(|failure| other.admitted <= failure.start && failure.start < other.ended)
        else {
            continue;
        };
        let known_by = failure.start + MAX_STOP_DELAY;
        let is_known = known_by < failure.end.min(attempt.admitted)
            && !history.controller_down.was_ever_true(failure.start, known_by);
        let was_retried = history.reboot_retries.iter().any(|at| failure.start <= *at && *at <= attempt.admitted);
        if is_known && !was_retried && share_a_policy(history, attempt, other, attempt.admitted) {
            return Err(format!("although {} had not come back healthy from its own", other.name));
        }
    }
    Ok(())
}

/// Whether both nodes have been in one and the same policy, from the first of the two admissions until `end`.
fn share_a_policy(history: &History, one: &Attempt, other: &Attempt, end: Time) -> bool {
    let start = one.admitted.min(other.admitted) - history.lag - MAX_STOP_DELAY;
    let Some(policy) = history.policy_at(one.node, end) else { return false };
    let is_member = |attempt: &Attempt, time| history.is_in_policy(attempt.node, &policy.name, time);
    history.config_changes(start, end).into_iter().all(|time| is_member(one, time) && is_member(other, time))
}
