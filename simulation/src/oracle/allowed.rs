//! The oracle `only when allowed`: no node is cordoned at a time that a schedule, a freeze, a pause, a hold, a halt,
//! a missing approval, another cluster or the loss of a policy rules out.
//! One cordon goes in, and the rule that it breaks comes out.

use chrono::TimeDelta;
use chrono_tz::Tz;

use super::{
    attempts::{Attempt, Work},
    history::{History, Node},
    json,
    policy::Policy,
    schedule,
    timeline::{Time, Timeline, times_within},
};

/// A trigger lapses for a node that is blocked for longer than this.
const MAX_BLOCKED: TimeDelta = TimeDelta::hours(1);
/// With no controller to cancel the attempt, a drain may still begin this long after its load balancer wait.
const MAX_CORDON_DELAY: TimeDelta = TimeDelta::minutes(5);

/// Checks that the cordon of `attempt`, at the time `at`, was allowed at some moment that the operator may have acted
/// on.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let cordon = Cordon { history, attempts, attempt, is_rollback: attempt.is_rollback(history, attempts) };
    let Err(why) = cordon.check_allowed(at) else { return Ok(()) };

    let mut earliest = at - history.lag;
    if history.controller_down.was_ever_true(earliest, at) {
        let policies = history.policies_during(attempt.node, attempt.admitted, at);
        let longest_wait = policies.iter().map(|policy| policy.load_balancer_wait()).max().unwrap_or_default();
        earliest -= MAX_CORDON_DELAY + longest_wait;
    }
    let latest = at + history.lag;
    let mut other_times = cordon.change_times(earliest, latest);
    other_times.push(latest);
    if other_times.into_iter().any(|time| cordon.check_allowed(time).is_ok()) {
        return Ok(());
    }
    Err(why)
}

/// The cordon that is being checked.
struct Cordon<'a> {
    history: &'a History,
    attempts: &'a [Attempt<'a>],
    attempt: &'a Attempt<'a>,
    is_rollback: bool,
}

impl Cordon<'_> {
    /// Checks every rule, as if the cordon had been at `time`.
    fn check_allowed(&self, time: Time) -> Result<(), String> {
        let policy = self.active_policy(time)?;
        if self.attempt.work != Work::Update {
            return self.check_operation(policy, time);
        }
        if self.is_rollback {
            return Ok(());
        }
        self.check_not_halted(time)?;
        if let Some(expedite) = policy.expedite(self.attempt.version, time)
            && (expedite.crosses_freezes || !self.is_frozen(policy, time))
        {
            return Ok(());
        }
        self.check_eligible(time)?;
        if policy.is_window_open(time) {
            return Ok(());
        }
        self.check_triggers(policy, time)
    }

    /// Checks that a request for this work stands, and that it skips or meets the policy's freezes and windows.
    fn check_operation(&self, policy: &Policy, time: Time) -> Result<(), String> {
        let node = self.attempt.node;
        let is_maintenance = self.attempt.work == Work::Maintenance;
        let request = node.at(time).request.filter(|request| request.is_maintenance == is_maintenance);
        let request = request.ok_or("with no request")?;
        if self.is_frozen(policy, time) && !(request.skips_windows() && request.crosses_freezes) {
            return Err("during a freeze".into());
        }
        if request.skips_windows() || policy.is_window_open(time) {
            return Ok(());
        }
        let requests = node.periods(|facts| facts.request.is_some());
        let requested_at = requests.iter().find(|period| period.contains(time)).map_or(time, |period| period.start);
        // A time in a status has whole seconds.
        if policy.trigger_firings(requested_at - TimeDelta::seconds(1), time).is_empty() {
            return Err("outside its window".into());
        }
        Ok(())
    }

    /// Returns the node's policy, unless something stops all updates of the node, rollbacks included.
    fn active_policy(&self, time: Time) -> Result<&Policy, String> {
        let history = self.history;
        let policy = history.policy_at(self.attempt.node, time).ok_or("with no policy")?;
        if policy.is_invalid() {
            return Err("under an invalid policy".into());
        }
        let policy_is_paused = policy.paused || policy.max_unavailable(1) == 0;
        let fleet_is_paused = *history.fleet_paused.at(time) || history.values.at(time)["fleet"]["paused"] == true;
        if policy_is_paused || fleet_is_paused {
            return Err("during a pause".into());
        }
        if self.attempt.node.at(time).held {
            return Err("while it was held".into());
        }
        if policy.generated && self.awaits_adoption(time) {
            return Err("under the policy default, too soon after it lost its own".into());
        }
        Ok(policy)
    }

    fn check_not_halted(&self, time: Time) -> Result<(), String> {
        let release = self.history.releases.get(self.attempt.version);
        if release.is_some_and(|release| *release.halted.at(time)) {
            return Err("while that version was halted".into());
        }
        Ok(())
    }

    /// Checks that an ordinary update of the node waits for nothing but a window, a gate or a slot.
    fn check_eligible(&self, time: Time) -> Result<(), String> {
        let policy = self.active_policy(time)?;
        let version = self.attempt.version;
        if self.is_frozen(policy, time) {
            return Err("during a freeze".into());
        }
        if policy.skips(version) || policy.pin().is_some_and(|pin| pin != *version) {
            return Err("while its policy did not allow that version".into());
        }
        self.check_not_halted(time)?;
        let min_age = policy.min_age();
        if let Some(release) = self.history.releases.get(version)
            && !min_age.is_zero()
            && time < release.published + min_age
        {
            return Err("while that version was too new".into());
        }
        for earlier_policy in policy.after() {
            if !self.policy_has_tried_version(earlier_policy, time) {
                return Err(format!("before policy {earlier_policy} had that version"));
            }
            let soak = policy.after_soak();
            if !soak.is_zero() && !self.has_soaked(earlier_policy, time - soak) {
                return Err(format!("before that version had soaked in policy {earlier_policy}"));
            }
        }
        if policy.waits_for_other_cluster() {
            self.check_other_cluster(policy, time)?;
        }
        if policy.lacks_approval(version) {
            return Err("while that version was not approved".into());
        }
        Ok(())
    }

    fn check_other_cluster(&self, policy: &Policy, time: Time) -> Result<(), String> {
        let other = self.history.other_cluster.at(time);
        // A cluster that cannot be reached cancels no update. `admission.rs` checks that it lets none begin.
        if other.unreachable {
            return Ok(());
        }
        let finished = other.finished.get(self.attempt.version);
        if finished.is_none_or(|finished| time < *finished + policy.after_soak()) {
            return Err("before that version had finished and soaked in the other cluster".into());
        }
        Ok(())
    }

    /// Checks that some firing of the policy's triggers still counts for the node at `time`.
    fn check_triggers(&self, policy: &Policy, time: Time) -> Result<(), String> {
        let release = self.history.releases.get(self.attempt.version);
        let published = release.map_or(time, |release| release.published);
        // A node that is pinned to a version is due for that version before it is published.
        let due_since = if policy.pin().is_some() { published - TimeDelta::weeks(1) } else { published };

        let mut firings = policy.trigger_firings(due_since, time);
        let Some(last_firing) = firings.pop() else { return Err("outside its window".into()) };
        let Err(why) = self.check_firing(last_firing, time) else { return Ok(()) };
        if firings.into_iter().rev().any(|firing| self.check_firing(firing, time).is_ok()) {
            return Ok(());
        }
        Err(why)
    }

    /// Checks that the trigger that fired at `firing` still counts for the node at `time`.
    fn check_firing(&self, firing: Time, time: Time) -> Result<(), String> {
        let lag = self.history.lag;
        let explain = |why: String| format!("on a trigger that fired at {}, {why}", firing.format("%a %d %b %H:%M"));

        // The operator cannot know of a blocker that came and went while no controller ran.
        let controller_was_up = !self.history.controller_down.was_ever_true(firing - lag, firing);
        let is_ineligible = |time: Time| self.check_eligible(time).is_err();
        if controller_was_up && is_ineligible(firing - lag) && is_ineligible(firing + lag) {
            self.check_eligible(firing).map_err(explain)?;
        }

        let mut changes = self.change_times(firing, time);
        changes.push(time);
        let mut blocked_since: Option<Time> = None;
        for change in changes {
            if blocked_since.is_some_and(|since| change - since > MAX_BLOCKED + lag * 2) {
                return Err(explain("although it was then held back for over an hour".into()));
            }
            if !self.is_blocked(change) {
                blocked_since = None;
            } else if blocked_since.is_none() {
                blocked_since = Some(change);
            }
        }
        Ok(())
    }

    /// Whether anything but the wait for a slot keeps the node from using a trigger.
    fn is_blocked(&self, time: Time) -> bool {
        let history = self.history;
        let node = self.attempt.node;
        let is_gated = *history.gates_closed.at(time) && history.policy_at(node, time).is_some_and(Policy::has_gate);
        let controller_is_down = *history.controller_down.at(time);
        is_gated || controller_is_down || node.at(time).backing_off || self.check_eligible(time).is_err()
    }

    fn is_frozen(&self, policy: &Policy, time: Time) -> bool {
        let fleet_freezes = &self.history.values.at(time)["fleet"]["freezes"];
        policy.is_frozen(time) || schedule::is_frozen(fleet_freezes, Tz::UTC, time)
    }

    /// Whether a node of `policy` had been admitted to the version by `time`, or had run it.
    fn policy_has_tried_version(&self, policy: &str, time: Time) -> bool {
        let history = self.history;
        let version = self.attempt.version;
        for other in self.attempts {
            let was_admitted = other.version == version && other.admitted <= time;
            if was_admitted && history.is_in_policy(other.node, policy, other.admitted - history.lag) {
                return true;
            }
        }

        let mut changes = history.config_changes(Time::UNIX_EPOCH, time);
        changes.push(time);
        for change in changes {
            let mut members = history.nodes.values().filter(|node| history.is_in_policy(node, policy, change));
            if members.any(|node| node.during(change, time).any(|facts| facts.runs(version))) {
                return true;
            }
        }
        false
    }

    /// Whether `policy` had the version by `time`. It may since have taken over a node that had the version by then.
    fn has_soaked(&self, policy: &str, time: Time) -> bool {
        let history = self.history;
        let mut nodes = history.nodes.values().filter(|node| node.at(time).runs(self.attempt.version));
        let joins_later = |node: &Timeline<Node>| {
            let changes = history.config_changes(time, self.attempt.admitted + history.lag);
            changes.into_iter().any(|change| history.is_in_policy(node, policy, change))
        };
        self.policy_has_tried_version(policy, time) || nodes.any(joins_later)
    }

    /// Whether the node left a user's policy less than `defaultPolicy.adoptAfter` before `time`.
    fn awaits_adoption(&self, time: Time) -> bool {
        let history = self.history;
        let node = self.attempt.node;
        let adopt_after = &history.values.at(time)["defaultPolicy"]["adoptAfter"];
        let earliest = match json::duration(adopt_after) {
            Some(wait) => time - wait,
            None if adopt_after == "never" => Time::UNIX_EPOCH,
            None => time - TimeDelta::hours(24),
        };

        let changes = self.change_times(earliest, time);
        for (&start, &end) in changes.iter().zip(&changes[1..]) {
            let had_user_policy = history.policy_at(node, start).is_some_and(|policy| !policy.generated);
            let controller_saw_it = end - start > history.lag && !*history.controller_down.at(start);
            // Taking the operator's label off deletes the shadow, and with it all memory of the node's policy.
            let is_remembered = node.during(start, time).all(Node::is_managed);
            if had_user_policy && controller_saw_it && is_remembered {
                return true;
            }
        }
        false
    }

    /// Returns `start`, and every time up to `end` at which anything changed that bears on the node.
    fn change_times(&self, start: Time, end: Time) -> Vec<Time> {
        let history = self.history;
        let mut times: Vec<Time> = history.policies.change_times().collect();
        times.extend(history.values.change_times());
        times.extend(self.attempt.node.change_times());
        times.extend(history.fleet_paused.change_times());
        times.extend(history.controller_down.change_times());
        times.extend(history.gates_closed.change_times());
        times.extend(history.other_cluster.change_times());
        if let Some(release) = history.releases.get(self.attempt.version) {
            times.extend(release.halted.change_times());
        }
        times_within(times, start, end)
    }
}
