//! Each rollout begins with its canaries, and goes on only once one has come back whole and has soaked.

use super::{History, Time, attempts::Attempt};

/// Checks that `attempt` is a canary, or follows one.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let Some(policy) = history.policy_at(attempt.node, attempt.admitted) else { return Ok(()) };
    // A node that changed policy just before its admission may have been admitted by either.
    let is_surely_in = |other: &Attempt| {
        [other.admitted - history.lag, other.admitted].iter().all(|time| history.is_in(other.node, &policy.name, *time))
    };
    if !is_surely_in(attempt) || attempt.undoes(history, attempts).is_some() {
        return Ok(());
    }
    let earlier = Vec::from_iter(attempts.iter().filter(|other| {
        let was_in = |time| history.is_in(other.node, &policy.name, time);
        other.admitted <= at && (was_in(other.admitted) || was_in(other.admitted - history.lag))
    }));
    let (rollbacks, updates): (Vec<_>, Vec<_>) =
        earlier.into_iter().partition(|other| other.undoes(history, attempts).is_some());
    let rollout = present_rollout(&updates, attempt);
    let began = rollout.first().map_or(attempt.admitted, |first| first.admitted);

    let mut wanted = 0;
    let mut soak = policy.duration("/rollout/canary/soak");
    for time in history.regroupings(began - history.lag, at + history.lag) {
        let Some(then) = history.policies.at(time).iter().find(|other| other.name == policy.name) else { continue };
        let canaries = then.canaries(history.size_of(&policy.name, time));
        if canaries == 0 {
            return Ok(());
        }
        wanted = wanted.max(canaries);
        soak = soak.min(then.duration("/rollout/canary/soak"));
    }

    // Whoever retries a release has seen its failures, and overrules them.
    let is_overruled = |other: &Attempt| history.was_retried(attempt.version, other.admitted, at);
    let has_ended = |other: &Attempt| other.ended <= at || (is_back(other, at) && other.ended <= at + history.lag);
    let has_succeeded =
        |other: &Attempt| has_ended(other) && other.node.at(other.ended).running.as_ref() == Some(attempt.version);
    let is_whole = |other: &Attempt| {
        history.was_retried(attempt.version, Time::UNIX_EPOCH, at)
            || other.node.during(other.ended, at + history.lag).any(|facts| facts.harmed_by.is_none())
    };
    // What looks like a rollback may be an update, and is then a canary like any other.
    let mut tries = rollout.iter().chain(rollbacks.iter().filter(|other| other.version == attempt.version));
    if tries.any(|other| has_succeeded(other) && is_whole(other) && other.ended + soak <= at + history.lag) {
        return Ok(());
    }

    let is_under_way = |other: &Attempt| !has_ended(other) && (is_back(other, at) || other.node.at(at).cordoned);
    // The operator may begin anew once the policy has taken up another version, and it does if the canary is deleted.
    let is_first =
        |other: &&&Attempt| updates.iter().all(|any| any.version != other.version || any.admitted >= other.admitted);
    let mut others =
        updates.iter().filter(|other| other.version != attempt.version && other.admitted <= attempt.admitted);
    let anew = others.rfind(is_first).map_or(Time::UNIX_EPOCH, |other| other.admitted);
    let rollout = rollout.into_iter().filter(|other| other.admitted >= anew && other.node.at(at).running.is_some());
    // A node that was unhealthy before its attempt need not count as a canary.
    let rollout = rollout.filter(|other| is_surely_in(other) && !other.is_repair);
    let ahead = rollout
        .filter(|other| other.name != attempt.name && other.admitted <= attempt.admitted && !is_overruled(other));
    let ahead =
        Vec::from_iter(ahead.filter(|other| has_succeeded(other) || is_under_way(other)).map(|other| other.name));
    if ahead.len() < wanted {
        return Ok(());
    }
    Err(format!("before the canary ({}) had come back whole and soaked", ahead.join(", ")))
}

fn is_back(attempt: &Attempt, time: Time) -> bool {
    attempt.returned.is_some_and(|returned| returned <= time)
}

/// The attempts of a policy that belong to the same rollout as `attempt`. If its node comes back from a version that the
/// policy took up later, the attempts from before that belong to an earlier rollout.
fn present_rollout<'a, 'h>(of_policy: &[&'a Attempt<'h>], attempt: &Attempt) -> Vec<&'a Attempt<'h>> {
    let taken_up = of_policy.iter().find(|other| Some(other.version) == attempt.from);
    let began = taken_up.map_or(Time::UNIX_EPOCH, |first| first.admitted);
    of_policy.iter().copied().filter(|other| other.version == attempt.version && other.ended >= began).collect()
}
