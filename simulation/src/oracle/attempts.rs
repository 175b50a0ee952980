//! Turns the nodes' timelines into a list of update attempts.

use semver::Version;

use super::{History, Node, Time, Timeline};

/// One admission of one node.
pub(super) struct Attempt<'h> {
    pub name: &'h str,
    pub node: &'h Timeline<Node>,
    /// The version that the node ran before.
    pub from: Option<&'h Version>,
    pub version: &'h Version,
    pub admitted: Time,
    /// Absent too if an earlier attempt had left the node cordoned.
    pub cordoned: Option<Time>,
    /// When the node was first in service on the version.
    pub returned: Option<Time>,
    /// The end of time, if it has not ended.
    pub ended: Time,
    /// Whether it took the place of an attempt that had left the node unhealthy.
    pub is_repair: bool,
}

/// Every attempt, in order of admission.
pub(super) fn all(history: &History) -> Vec<Attempt<'_>> {
    let mut attempts = Vec::new();
    for (name, node) in &history.nodes {
        let mut admissions = Vec::from_iter(node.entries().filter_map(|(_, facts)| facts.attempt.as_ref()));
        admissions.dedup();
        let cordons = node.stretches(|facts| facts.cordoned);
        for admission in admissions {
            let Some(&(admitted, ended)) = node.stretches(|facts| facts.attempt.as_ref() == Some(admission)).first()
            else {
                continue;
            };
            let version = &admission.1;
            let is_updated = |facts: &Node| facts.running.as_ref() == Some(version);
            let mut starts = cordons.iter().map(|(start, _)| *start);
            let cordoned = starts.find(|start| {
                (admitted..ended).contains(start) && !is_updated(node.at(*start)) && !node.at(*start).attempt_failed
            });
            let mut entries = node.entries().filter(|(since, _)| admitted <= *since && *since - history.lag <= ended);
            let returned = entries.find(|(_, facts)| is_updated(facts) && !facts.cordoned).map(|(since, _)| since);
            let from = node.at(admitted).running.as_ref();
            let is_repair = attempts.last().is_some_and(|last: &Attempt| last.name == name && last.ended == admitted);
            attempts.push(Attempt { name, node, from, version, admitted, cordoned, returned, ended, is_repair });
        }
    }
    attempts.sort_by_key(|attempt| attempt.admitted);
    attempts
}

impl<'h> Attempt<'h> {
    /// The earlier attempt that this one takes back, if it does so under a policy that rolls back.
    pub fn undoes<'a>(&self, history: &History, attempts: &'a [Attempt<'h>]) -> Option<&'a Attempt<'h>> {
        let mut earlier = attempts.iter().filter(|other| other.name == self.name && other.admitted < self.admitted);
        let brought =
            earlier.rfind(|other| Some(other.version) == self.from).filter(|other| other.from == Some(self.version))?;
        let policies = history.policies_during(
            self.node,
            brought.admitted.min(self.admitted - history.lag),
            self.admitted + history.lag,
        );
        policies.iter().any(|policy| policy.rolls_back()).then_some(brought)
    }
}
