//! Each rollout begins with its canaries, and goes on only once one has come back whole and has soaked.

use chrono::TimeDelta;

use super::{History, MANAGED_LABEL, Policy, Time, attempts::Attempt};

/// Checks that `attempt` is a canary, or follows one.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let Some(policy) = history.policy_at(attempt.node, attempt.admitted) else { return Ok(()) };
    let case = Case { history, policy, attempt, at };
    if !case.is_surely_in_policy(attempt) || attempt.undoes(history, attempts).is_some() {
        return Ok(());
    }
    let earlier = attempts.iter().filter(|other| other.admitted <= at && case.may_be_in_policy(other));
    let (rollbacks, updates): (Vec<_>, Vec<_>) = earlier.partition(|other| other.undoes(history, attempts).is_some());
    let rollout = case.present_rollout(&updates);
    let began = rollout.first().map_or(attempt.admitted, |first| first.admitted);
    let Some((wanted, soak)) = case.loosest_rule(began) else { return Ok(()) };

    // What looks like a rollback may be an update, and is then a canary like any other.
    let mut tries = rollout.iter().chain(rollbacks.iter().filter(|other| other.version == attempt.version));
    if tries.any(|other| case.has_passed(other, soak)) {
        return Ok(());
    }
    let restart = case.last_chance_to_restart(&updates);
    let canaries = rollout.iter().filter(|other| other.admitted >= restart && case.is_surely_a_canary(other));
    let canaries = Vec::from_iter(canaries.map(|other| other.name));
    if canaries.len() < wanted {
        return Ok(());
    }
    Err(format!("before the canary ({}) had come back whole and soaked", canaries.join(", ")))
}

/// One cordon, at the time `at`.
struct Case<'a> {
    history: &'a History,
    policy: &'a Policy,
    attempt: &'a Attempt<'a>,
    at: Time,
}

impl Case<'_> {
    /// The attempts of the policy that belong to the same rollout. If the node comes back from a version that the policy
    /// took up later, the attempts from before that belong to an earlier rollout.
    fn present_rollout<'a, 'h>(&self, updates: &[&'a Attempt<'h>]) -> Vec<&'a Attempt<'h>> {
        let taken_up = updates.iter().find(|other| Some(other.version) == self.attempt.from);
        let began = taken_up.map_or(Time::UNIX_EPOCH, |first| first.admitted);
        updates.iter().copied().filter(|other| other.version == self.attempt.version && other.ended >= began).collect()
    }

    /// When the policy last took up another version. From then on the operator may begin with a new canary.
    fn last_chance_to_restart(&self, updates: &[&Attempt]) -> Time {
        let is_first =
            |other: &Attempt| updates.iter().all(|any| any.version != other.version || any.admitted >= other.admitted);
        let mut others = updates.iter().filter(|other| other.version != self.attempt.version);
        let latest = others.rfind(|other| other.admitted <= self.attempt.admitted && is_first(other));
        latest.map_or(Time::UNIX_EPOCH, |other| other.admitted)
    }

    /// The most canaries and the shortest soak that the policy has asked for since `began`, unless it ever asked for none.
    fn loosest_rule(&self, began: Time) -> Option<(usize, TimeDelta)> {
        let (history, name) = (self.history, &self.policy.name);
        let mut wanted = 0;
        let mut soak = self.policy.duration("/rollout/canary/soak");
        for time in history.regroupings(began - history.lag, self.at + history.lag) {
            let Some(then) = history.policies.at(time).iter().find(|other| other.name == *name) else { continue };
            let canaries = then.canaries(history.size_of(name, time));
            if canaries == 0 {
                return None;
            }
            wanted = wanted.max(canaries);
            soak = soak.min(then.duration("/rollout/canary/soak"));
        }
        Some((wanted, soak))
    }

    /// Whether an attempt has come back whole and has soaked. Whoever retries a release overrules the harm that it does.
    fn has_passed(&self, other: &Attempt, soak: TimeDelta) -> bool {
        let latest = self.at + self.history.lag;
        let is_whole = self.history.was_retried(self.attempt.version, Time::UNIX_EPOCH, self.at)
            || other.node.during(other.ended, latest).any(|facts| facts.harmed_by.is_none());
        self.has_succeeded(other) && is_whole && other.ended + soak <= latest
    }

    /// Whether an earlier attempt takes up a canary's place. One that repairs an unhealthy node need not, and nor need one
    /// whose node has been deleted or has lost the operator's label, or whose release has been retried since.
    fn is_surely_a_canary(&self, other: &Attempt) -> bool {
        let is_earlier = other.name != self.attempt.name && other.admitted <= self.attempt.admitted;
        let is_void = other.is_repair
            || other.node.at(self.at).running.is_none()
            || other.node.during(other.admitted, self.at).any(|facts| !facts.labels.contains_key(MANAGED_LABEL))
            || self.history.was_retried(self.attempt.version, other.admitted, self.at);
        let is_under_way = !self.has_ended(other) && (self.is_back(other) || other.node.at(self.at).cordoned);
        is_earlier && !is_void && self.is_surely_in_policy(other) && (is_under_way || self.has_succeeded(other))
    }

    fn has_succeeded(&self, other: &Attempt) -> bool {
        self.has_ended(other) && other.node.at(other.ended).running.as_ref() == Some(self.attempt.version)
    }

    /// The end of an attempt is in its shadow, which may be seen later than the Node.
    fn has_ended(&self, other: &Attempt) -> bool {
        other.ended <= self.at || (self.is_back(other) && other.ended <= self.at + self.history.lag)
    }

    fn is_back(&self, other: &Attempt) -> bool {
        other.returned.is_some_and(|returned| returned <= self.at)
    }

    /// A node that changed policy just before its admission may have been admitted by either.
    fn is_surely_in_policy(&self, other: &Attempt) -> bool {
        self.was_in_policy(other) == [true, true]
    }

    fn may_be_in_policy(&self, other: &Attempt) -> bool {
        self.was_in_policy(other).contains(&true)
    }

    fn was_in_policy(&self, other: &Attempt) -> [bool; 2] {
        let times = [other.admitted - self.history.lag, other.admitted];
        times.map(|time| self.history.is_in(other.node, &self.policy.name, time))
    }
}
