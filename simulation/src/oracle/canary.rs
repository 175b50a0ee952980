//! The oracle `canary`: each rollout begins with its canaries, and goes on only once one of them has come back healthy
//! and has soaked. One cordon goes in, and the canaries that it should have waited for come out.

use chrono::TimeDelta;

use super::{attempts::Attempt, history::History, policy::Policy, timeline::Time};

/// Checks that `attempt`, which cordons its node at the time `at`, is a canary or follows one.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let Some(policy) = history.policy_at(attempt.node, attempt.admitted) else { return Ok(()) };
    let cordon = Cordon { history, policy, attempt, at };
    // An unhealthy node gets its next version at once. It is cordoned for that only if it had been uncordoned early.
    if !cordon.is_surely_in_policy(attempt) || attempt.is_repair || attempt.is_rollback(history, attempts) {
        return Ok(());
    }

    let mut updates = Vec::new();
    let mut rollbacks = Vec::new();
    for other in attempts {
        if other.admitted > at || !cordon.may_be_in_policy(other) {
            continue;
        }
        if other.is_rollback(history, attempts) {
            rollbacks.push(other);
        } else {
            updates.push(other);
        }
    }
    let rollout = cordon.current_rollout(&updates);
    let rollout_began = rollout.first().map_or(attempt.admitted, |first| first.admitted);
    let Some(rule) = cordon.loosest_rule(rollout_began) else { return Ok(()) };

    // What looks like a rollback is a rollout of its own if a person asked for it, or if the release was recalled.
    let mut possible_updates = updates.clone();
    possible_updates.extend(
        rollbacks.iter().filter(|other| other.was_requested(history) || other.leaves_recalled_version(history)),
    );
    possible_updates.sort_by_key(|other| other.admitted);

    // What looks like a rollback to this version may be an update, and is then a canary like any other.
    rollbacks.retain(|other| other.version == attempt.version);
    if rollout.iter().chain(&rollbacks).any(|other| cordon.has_passed(other, rule.soak)) {
        return Ok(());
    }

    let restarted = cordon.last_possible_restart(&possible_updates);
    let mut canaries = Vec::new();
    for other in rollout {
        if other.admitted >= restarted && cordon.is_surely_a_canary(other) {
            canaries.push(other.name);
        }
    }
    if canaries.len() < rule.nodes {
        return Ok(());
    }
    Err(format!("before the canary ({}) had come back whole and soaked", canaries.join(", ")))
}

/// A policy's `rollout.canary`.
struct CanaryRule {
    nodes: usize,
    soak: TimeDelta,
}

/// The cordon that is being checked.
struct Cordon<'a> {
    history: &'a History,
    /// The policy that the node had at its admission.
    policy: &'a Policy,
    attempt: &'a Attempt<'a>,
    at: Time,
}

impl Cordon<'_> {
    /// Those of the policy's updates that belong to the same rollout as this cordon.
    ///
    /// A policy can go from version A to B and back to A. The updates to A that ended before the first update to B
    /// belong to an earlier rollout.
    fn current_rollout<'a, 'h>(&self, updates: &[&'a Attempt<'h>]) -> Vec<&'a Attempt<'h>> {
        let mut earlier = updates.iter().filter(|other| other.admitted <= self.attempt.admitted);
        let first_to_old_version = earlier.find(|other| Some(other.version) == self.attempt.from);
        let began = first_to_old_version.map_or(Time::UNIX_EPOCH, |first| first.admitted);
        let mut rollout = updates.to_vec();
        rollout.retain(|other| other.version == self.attempt.version && other.ended >= began);
        rollout
    }

    /// When the policy last began to roll out another version. From then on the operator may choose a new canary.
    fn last_possible_restart(&self, updates: &[&Attempt]) -> Time {
        for update in updates.iter().rev() {
            if update.version == self.attempt.version || update.admitted > self.attempt.admitted {
                continue;
            }
            let mut to_same_version = updates.iter().filter(|other| other.version == update.version);
            let is_first_to_its_version = to_same_version.all(|other| other.admitted >= update.admitted);
            if is_first_to_its_version {
                return update.admitted;
            }
        }
        Time::UNIX_EPOCH
    }

    /// The most canaries and the shortest soak that the policy has asked for since `began`. There is no rule if the
    /// policy asked for no canaries at any time since then.
    fn loosest_rule(&self, began: Time) -> Option<CanaryRule> {
        let history = self.history;
        let mut rule = CanaryRule { nodes: 0, soak: self.policy.canary_soak() };
        for time in history.config_changes(began - history.lag, self.at + history.lag) {
            let Some(revision) = history.policy_named(&self.policy.name, time) else { continue };
            let nodes = revision.canary_nodes(history.bottlerocket_nodes(&self.policy.name, time));
            if nodes == 0 {
                return None;
            }
            rule.nodes = rule.nodes.max(nodes);
            rule.soak = rule.soak.min(revision.canary_soak());
        }
        Some(rule)
    }

    /// Whether another attempt's node has come back healthy and has soaked.
    fn has_passed(&self, other: &Attempt, soak: TimeDelta) -> bool {
        let latest = self.at + self.history.lag;
        // Whoever retries a release accepts the harm that the release does.
        let was_retried = self.history.was_retried(self.attempt.version, Time::UNIX_EPOCH, self.at);
        let was_healthy = other.node.during(other.ended, latest).any(|facts| facts.harmed_by.is_none());
        self.has_succeeded(other) && (was_retried || was_healthy) && other.ended + soak <= latest
    }

    /// Whether an earlier attempt on another node surely counts as one of the canaries.
    fn is_surely_a_canary(&self, other: &Attempt) -> bool {
        let is_earlier = other.name != self.attempt.name && other.admitted <= self.attempt.admitted;
        if !is_earlier || self.may_be_replaced(other) || !self.is_surely_in_policy(other) {
            return false;
        }
        let has_begun = self.has_returned(other) || other.node.at(self.at).cordoned;
        let is_in_progress = has_begun && !self.has_ended(other);
        is_in_progress || self.has_succeeded(other)
    }

    /// Whether the operator may choose another canary in place of an attempt.
    fn may_be_replaced(&self, other: &Attempt) -> bool {
        let is_deleted = other.node.at(self.at).running.is_none();
        let lost_label = other.node.during(other.admitted, self.at).any(|facts| !facts.is_managed());
        let retried_since = self.history.was_retried(self.attempt.version, other.admitted, self.at);
        other.is_repair || is_deleted || lost_label || retried_since
    }

    fn has_succeeded(&self, other: &Attempt) -> bool {
        self.has_ended(other) && other.node.at(other.ended).runs(self.attempt.version)
    }

    /// The end of an attempt is in its shadow, which the recorder may see later than the uncordoned Node.
    fn has_ended(&self, other: &Attempt) -> bool {
        other.ended <= self.at || (self.has_returned(other) && other.ended <= self.at + self.history.lag)
    }

    fn has_returned(&self, other: &Attempt) -> bool {
        other.returned.is_some_and(|returned| returned <= self.at)
    }

    /// A node that changed policy just before its admission may have been admitted under either policy.
    fn is_surely_in_policy(&self, other: &Attempt) -> bool {
        self.was_in_policy(other, other.admitted - self.history.lag) && self.was_in_policy(other, other.admitted)
    }

    fn may_be_in_policy(&self, other: &Attempt) -> bool {
        self.was_in_policy(other, other.admitted - self.history.lag) || self.was_in_policy(other, other.admitted)
    }

    fn was_in_policy(&self, other: &Attempt, time: Time) -> bool {
        self.history.is_in_policy(other.node, &self.policy.name, time)
    }
}
