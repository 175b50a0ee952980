//! No cordon at a time that a schedule, a freeze, a pause, a hold, a halt or the loss of a policy rules out.

use chrono::TimeDelta;
use chrono_tz::Tz;

use super::{History, MANAGED_LABEL, Policy, Time, attempts::Attempt, policy, within};

/// A trigger lapses for a node that is held back for longer than this.
const LONGEST_HOLD: TimeDelta = TimeDelta::hours(1);
/// With no controller to call it off, a drain may still begin this long after its load balancer wait.
const LATEST_CORDON: TimeDelta = TimeDelta::minutes(5);

/// Checks that the cordon of `attempt` was allowed, at some moment that the operator may have acted on.
pub(super) fn check(history: &History, attempts: &[Attempt], attempt: &Attempt, at: Time) -> Result<(), String> {
    let mut earliest = at - history.lag;
    if history.controller_down.during(earliest, at).any(|down| *down) {
        let policies = history.policies_during(attempt.node, attempt.admitted, at);
        let waits = policies.iter().map(|policy| policy.duration("/drain/loadBalancerWait"));
        earliest -= LATEST_CORDON + waits.max().unwrap_or_default();
    }
    let case = Case { history, attempts, attempt, is_rollback: attempt.undoes(history, attempts).is_some() };
    let others = case.changes(earliest, at + history.lag).into_iter().chain([at + history.lag]);
    match case.allowed(at) {
        Err(why) if others.into_iter().all(|time| case.allowed(time).is_err()) => Err(why),
        _ => Ok(()),
    }
}

struct Case<'a> {
    history: &'a History,
    attempts: &'a [Attempt<'a>],
    attempt: &'a Attempt<'a>,
    is_rollback: bool,
}

impl Case<'_> {
    fn allowed(&self, time: Time) -> Result<(), String> {
        let policy = self.permitted(time)?;
        if self.is_rollback {
            return Ok(());
        }
        if self.history.releases.get(self.attempt.version).is_some_and(|release| *release.halted.at(time)) {
            return Err("while that version was halted".into());
        }
        if let Some(crosses_freezes) = policy.expedites(self.attempt.version, time)
            && (crosses_freezes || !self.is_frozen(policy, time))
        {
            return Ok(());
        }
        self.eligible(time)?;
        if policy.is_open(time) {
            return Ok(());
        }
        let published = self.history.releases.get(self.attempt.version).map_or(time, |release| release.published);
        // A node that is pinned to a version is due for it before it is published.
        let due = if policy.pin().is_some() { published - TimeDelta::weeks(1) } else { published };
        let mut lapses = policy.triggers(due, time).into_iter().rev().map(|firing| self.counts(firing, time));
        match lapses.next() {
            Some(Ok(())) => Ok(()),
            _ if lapses.any(|earlier| earlier.is_ok()) => Ok(()),
            Some(Err(why)) => Err(why),
            None => Err("outside its window".into()),
        }
    }

    /// The node's policy, unless the owner has stopped all updates of the node.
    fn permitted(&self, time: Time) -> Result<&Policy, String> {
        let (history, node) = (self.history, self.attempt.node);
        let policy = history.policy_at(node, time).ok_or("with no policy")?;
        let fleet = &history.values.at(time)["fleet"];
        if policy.is_invalid() {
            return Err("under an invalid policy".into());
        }
        if policy.paused || policy.limit(1) == 0 || *history.fleet_paused.at(time) || fleet["paused"] == true {
            return Err("during a pause".into());
        }
        if node.at(time).held {
            return Err("while it was held".into());
        }
        if policy.generated && self.awaits_adoption(time) {
            return Err("under the policy default, too soon after it lost its own".into());
        }
        Ok(policy)
    }

    /// Whether nothing but a window, a gate or its turn stands between the node and an ordinary update.
    fn eligible(&self, time: Time) -> Result<(), String> {
        let (policy, version) = (self.permitted(time)?, self.attempt.version);
        if self.is_frozen(policy, time) {
            return Err("during a freeze".into());
        }
        if policy.skips(version) || policy.pin().is_some_and(|pin| pin != *version) {
            return Err("while its policy did not allow that version".into());
        }
        if let Some(release) = self.history.releases.get(version) {
            if *release.halted.at(time) {
                return Err("while that version was halted".into());
            }
            let min_age = policy.duration("/version/minAge");
            if !min_age.is_zero() && time < release.published + min_age {
                return Err("while that version was too new".into());
            }
        }
        match policy.after().find(|before| !self.has_tried(before, time)) {
            Some(before) => Err(format!("before policy {before} had that version")),
            None => Ok(()),
        }
    }

    /// Whether the trigger that fired at `firing` still lets the node go at `time`.
    fn counts(&self, firing: Time, time: Time) -> Result<(), String> {
        let (history, node) = (self.history, self.attempt.node);
        let lapsed = |why: String| format!("on a trigger that fired at {}, {why}", firing.format("%a %d %b %H:%M"));
        // The operator cannot know of an obstacle that came and went while no controller ran.
        let was_seen = !history.controller_down.during(firing - history.lag, firing).any(|down| *down);
        if was_seen && self.eligible(firing - history.lag).is_err() && self.eligible(firing + history.lag).is_err() {
            self.eligible(firing).map_err(lapsed)?;
        }
        let mut held_since = None;
        for change in self.changes(firing, time).into_iter().chain([time]) {
            if held_since.is_some_and(|since| change - since > LONGEST_HOLD + history.lag * 2) {
                return Err(lapsed("although it was then held back for over an hour".into()));
            }
            let gated =
                *history.gates_closed.at(change) && history.policy_at(node, change).is_some_and(Policy::has_gate);
            let unattended = *history.controller_down.at(change);
            if gated || unattended || node.at(change).backing_off || self.eligible(change).is_err() {
                held_since.get_or_insert(change);
            } else {
                held_since = None;
            }
        }
        Ok(())
    }

    fn is_frozen(&self, policy: &Policy, time: Time) -> bool {
        policy.is_frozen(time) || policy::is_frozen(&self.history.values.at(time)["fleet"]["freezes"], Tz::UTC, time)
    }

    /// Whether a node of `policy` has been admitted to the version, or has run it.
    fn has_tried(&self, policy: &str, time: Time) -> bool {
        let (history, version) = (self.history, self.attempt.version);
        let admitted = self.attempts.iter().filter(|other| other.version == version && other.admitted <= time);
        admitted.into_iter().any(|other| history.is_in(other.node, policy, other.admitted - history.lag))
            || history.regroupings(Time::UNIX_EPOCH, time).into_iter().chain([time]).any(|then| {
                let mut nodes = history.nodes.values().filter(|node| history.is_in(node, policy, then));
                nodes.any(|node| node.during(then, time).any(|facts| facts.running.as_ref() == Some(version)))
            })
    }

    /// Whether the node left a user's policy less than `defaultPolicy.adoptAfter` ago.
    fn awaits_adoption(&self, time: Time) -> bool {
        let (history, node) = (self.history, self.attempt.node);
        let wait = &history.values.at(time)["defaultPolicy"]["adoptAfter"];
        let start = match policy::duration(wait) {
            Some(wait) => time - wait,
            None if wait == "never" => Time::UNIX_EPOCH,
            None => time - TimeDelta::hours(24),
        };
        let changes = self.changes(start, time);
        let mut stretches = changes.iter().zip(changes.iter().skip(1));
        stretches.any(|(begin, end)| {
            let was_seen = *end - *begin > history.lag && !history.controller_down.at(*begin);
            // Taking the operator's label off deletes the shadow, and with it all memory of the node.
            let remembered = node.during(*begin, time).all(|facts| facts.labels.contains_key(MANAGED_LABEL));
            was_seen && remembered && history.policy_at(node, *begin).is_some_and(|policy| !policy.generated)
        })
    }

    /// `start`, and every time up to `end` at which anything changed that bears on the node.
    fn changes(&self, start: Time, end: Time) -> Vec<Time> {
        let history = self.history;
        let mut times = Vec::from_iter(history.policies.entries().map(|(since, _)| since));
        times.extend(history.values.entries().map(|(since, _)| since));
        times.extend(self.attempt.node.entries().map(|(since, _)| since));
        let halts = history.releases.get(self.attempt.version).map(|release| &release.halted);
        for flag in [&history.fleet_paused, &history.controller_down, &history.gates_closed].into_iter().chain(halts) {
            times.extend(flag.entries().map(|(since, _)| since));
        }
        within(times, start, end)
    }
}
