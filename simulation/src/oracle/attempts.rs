//! Finds the attempts in a history: the nodes' timelines go in, and one [`Attempt`] for each admission comes
//! out.

use semver::Version;

use super::{
    history::{History, Node, RollbackOf},
    timeline::{Period, Time, Timeline},
};

/// One admission of one node.
#[derive(Clone)]
pub(super) struct Attempt<'h> {
    /// The node's name.
    pub name: &'h str,
    pub node: &'h Timeline<Node>,
    pub work: Work,
    /// The version that the node ran when it was admitted.
    pub from: Option<&'h Version>,
    /// The version that the node was admitted to.
    pub version: &'h Version,
    pub admitted: Time,
    /// When the attempt cordoned the node. There is no such time if an earlier attempt had left the node cordoned.
    pub cordoned: Option<Time>,
    /// When the node was first in service on the new version.
    pub returned: Option<Time>,
    /// When the admission ended, or the end of time if it has not.
    pub ended: Time,
    /// Whether this attempt took the place of one that had left the node unhealthy.
    pub is_repair: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Update,
    Reboot,
    Maintenance,
}

impl Work {
    fn of_attempt(id: &str) -> Self {
        match id.split('-').next() {
            Some("reboot") => Self::Reboot,
            Some("maintenance") => Self::Maintenance,
            _ => Self::Update,
        }
    }
}

/// Every attempt, in order of admission.
pub(super) fn all(history: &History) -> Vec<Attempt<'_>> {
    let mut attempts = Vec::new();
    for (name, node) in &history.nodes {
        attempts.extend(attempts_of_node(history, name, node));
    }
    attempts.sort_by_key(|attempt| attempt.admitted);
    attempts
}

fn attempts_of_node<'h>(history: &History, name: &'h str, node: &'h Timeline<Node>) -> Vec<Attempt<'h>> {
    let mut admissions: Vec<_> = node.entries().iter().filter_map(|entry| entry.value.attempt.as_ref()).collect();
    admissions.dedup();

    let mut attempts: Vec<Attempt<'h>> = Vec::new();
    for admission in admissions {
        let version = &admission.version;
        let periods = node.periods(|facts| facts.attempt.as_ref() == Some(admission));
        let Some(&period) = periods.first() else { continue };
        let is_repair = attempts.last().is_some_and(|previous| previous.ended == period.start);
        attempts.push(Attempt {
            name,
            node,
            work: Work::of_attempt(&admission.id),
            from: node.at(period.start).running.as_ref(),
            version,
            admitted: period.start,
            cordoned: cordon_time(node, version, period),
            returned: return_time(history, node, version, period),
            ended: period.end,
            is_repair,
        });
    }
    attempts
}

/// When the node was cordoned for its drain. A cordon after the update or after a failure begins no drain.
fn cordon_time(node: &Timeline<Node>, version: &Version, admission: Period) -> Option<Time> {
    for cordon in node.periods(|facts| facts.cordoned) {
        let facts = node.at(cordon.start);
        if admission.contains(cordon.start) && !facts.runs(version) && !facts.attempt_failed {
            return Some(cordon.start);
        }
    }
    None
}

/// When the node first ran the version with no cordon.
fn return_time(history: &History, node: &Timeline<Node>, version: &Version, admission: Period) -> Option<Time> {
    for entry in node.entries() {
        let is_during_admission = admission.start <= entry.since && entry.since - history.lag <= admission.end;
        if is_during_admission && entry.value.runs(version) && !entry.value.cordoned {
            return Some(entry.since);
        }
    }
    None
}

impl<'h> Attempt<'h> {
    /// The earlier attempt that this one reverts, if it does so on request or under a policy that rolls back.
    pub fn reverted_attempt<'a>(&self, history: &History, attempts: &'a [Attempt<'h>]) -> Option<&'a Attempt<'h>> {
        let mut earlier = attempts.iter().filter(|other| other.name == self.name && other.admitted < self.admitted);
        let update = earlier.rfind(|other| Some(other.version) == self.from)?;
        if update.from != Some(self.version) {
            return None;
        }
        let start = update.admitted.min(self.admitted - history.lag);
        let policies = history.policies_during(self.node, start, self.admitted + history.lag);
        let may_roll_back = policies.iter().any(|policy| policy.rolls_back());
        (may_roll_back || self.was_asked_to_roll_back(history)).then_some(update)
    }

    /// Whether somebody had asked for this node to leave the version that it ran, with no retry of that version since.
    pub fn was_asked_to_roll_back(&self, history: &History) -> bool {
        let Some((version, release)) = self.from.and_then(|from| history.releases.get_key_value(from)) else {
            return false;
        };
        release.rollbacks.iter().any(|request| {
            let names_node = match &request.of {
                RollbackOf::Node(name) => name == self.name,
                RollbackOf::Policy(name) => {
                    let policies = history.policies_during(self.node, self.admitted - history.lag, self.admitted);
                    policies.iter().any(|policy| policy.name == *name)
                }
            };
            // A retry that the controller sees together with the request does not end it, and leaves the release halted.
            let until_admission = self.admitted - history.lag;
            let has_ended =
                history.was_retried(version, request.at, until_admission) && !*release.halted.at(until_admission);
            names_node && request.at <= self.admitted && !has_ended
        })
    }

    pub fn is_rollback(&self, history: &History, attempts: &[Attempt<'h>]) -> bool {
        self.reverted_attempt(history, attempts).is_some()
    }

    /// Whether the node's policy pinned or expedited the version of the attempt.
    pub fn was_requested(&self, history: &History) -> bool {
        let just_before = self.admitted - history.lag;
        let policies = history.policies_during(self.node, just_before, self.admitted);
        policies.iter().any(|policy| {
            let is_pinned = policy.pin().as_ref() == Some(self.version);
            is_pinned || policy.expedite(self.version, just_before).is_some()
        })
    }

    pub fn leaves_recalled_version(&self, history: &History) -> bool {
        let release = self.from.and_then(|version| history.releases.get(version));
        release.is_some_and(|release| release.recalled)
    }

    /// Whether the attempt kept its node out of service at a time.
    pub fn is_unavailable_at(&self, time: Time) -> bool {
        (self.admitted..self.ended).contains(&time) && self.node.at(time).cordoned
    }
}
