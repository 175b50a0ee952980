//! The oracles: they take a history of plain facts about a cluster, and return the promises that it breaks.
//!
//! They use nothing of the operator, not even its types. The whole-fleet simulation and the sandbox's observer both
//! record a [`History`] as things happen, and call [`History::review`] at the end.

mod attempts;
mod canary;
mod hours;
mod limit;
mod policy;
mod timeline;
mod verdicts;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    rc::Rc,
};

use chrono::{DateTime, TimeDelta, Utc};
pub use policy::Policy;
use semver::Version;
use serde_json::Value;
pub use timeline::Timeline;

type Time = DateTime<Utc>;

const MANAGED_LABEL: &str = "bottlerocket.aws/updater-interface-version";

/// All that the oracles know.
#[derive(Debug, Default)]
pub struct History {
    /// How far the operator, and whoever records this, may lag behind the facts.
    pub lag: TimeDelta,
    /// How long a failed thing must be healthy before its halt may end.
    pub recovery: TimeDelta,
    /// The values of the operator's chart.
    pub values: Timeline<Value>,
    /// The policies.
    pub policies: Timeline<Vec<Policy>>,
    /// The nodes, by name.
    pub nodes: BTreeMap<String, Timeline<Node>>,
    /// The releases.
    pub releases: BTreeMap<Version, Release>,
    /// Whether the ledger's annotation pauses the fleet.
    pub fleet_paused: Timeline<bool>,
    /// Whether no controller runs.
    pub controller_down: Timeline<bool>,
    /// Whether the query of every Prometheus gate returns a series.
    pub gates_closed: Timeline<bool>,
}

/// A node at one moment. The default is one that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// The labels that policies may select.
    pub labels: Rc<BTreeMap<String, String>>,
    /// The version that its host runs.
    pub running: Option<Version>,
    /// Whether it has the annotation of a hold.
    pub held: bool,
    /// Whether the operator has cordoned it.
    pub cordoned: bool,
    /// The ID and the version of the attempt that its shadow admits it to.
    pub attempt: Option<(String, Version)>,
    /// Whether that attempt has failed. A cordon then keeps an unhealthy node out of service, and begins no drain.
    pub attempt_failed: bool,
    /// Whether its shadow says that it waits after a failed attempt.
    pub backing_off: bool,
    /// Whether it has any pod that a drain would evict.
    pub has_replicas: bool,
    /// The bad release that has visibly taken something from it.
    pub harmed_by: Option<Version>,
    /// Whether it or one of its pods is unhealthy, for whatever cause.
    pub troubled: bool,
    /// The faults that have nothing to do with a release and strike it, but no node on another version. Each is named
    /// after the workload that it strikes.
    pub singled_out: BTreeSet<&'static str>,
}

/// A release.
#[derive(Clone, Debug, Default)]
pub struct Release {
    /// When it was published.
    pub published: Time,
    /// Whether it has a defect.
    pub bad: Timeline<bool>,
    /// Whether it has been recalled.
    pub recalled: bool,
    /// Whether something that no node's facts show gives the operator cause to halt it.
    pub may_halt: bool,
    /// Whether the ledger halts it.
    pub halted: Timeline<bool>,
    /// When somebody asked to retry it.
    pub retries: Vec<Time>,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    /// When.
    pub at: Time,
    /// The name of the oracle that found it.
    pub oracle: &'static str,
    /// What happened.
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.oracle, self.message)
    }
}

impl History {
    /// Every broken promise, the earliest first.
    pub fn review(&self) -> Vec<Violation> {
        let attempts = attempts::all(self);
        let mut violations = verdicts::halts(self);
        for attempt in &attempts {
            let Some(at) = attempt.cordoned else { continue };
            let findings = [
                ("limit", limit::check(self, &attempts, attempt, at)),
                ("only when allowed", hours::check(self, &attempts, attempt, at)),
                ("canary", canary::check(self, &attempts, attempt, at)),
                ("contained", verdicts::contained(self, attempt)),
                ("late rollback", verdicts::rollback(self, &attempts, attempt)),
            ];
            for (oracle, finding) in findings {
                if let Err(why) = finding {
                    let message = format!("{} was cordoned for {} {why}", attempt.name, attempt.version);
                    violations.push(Violation { at, oracle, message });
                }
            }
        }
        violations.sort();
        violations
    }

    /// The name of the policy that governs a node now.
    pub fn policy_of(&self, node: &str) -> Option<&str> {
        self.policy_at(self.nodes.get(node)?, Time::MAX_UTC).map(|policy| policy.name.as_str())
    }

    fn policy_at(&self, node: &Timeline<Node>, time: Time) -> Option<&Policy> {
        let labels = &node.at(time).labels;
        let selecting = self.policies.at(time).iter().filter(|policy| policy.selects(labels));
        selecting.min_by_key(|policy| policy.rank()).filter(|_| labels.contains_key(MANAGED_LABEL))
    }

    fn is_in(&self, node: &Timeline<Node>, policy: &str, time: Time) -> bool {
        self.policy_at(node, time).is_some_and(|own| own.name == policy)
    }

    fn size_of(&self, policy: &str, time: Time) -> usize {
        self.nodes.values().filter(|node| self.is_in(node, policy, time)).count()
    }

    /// `start`, and every time up to `end` at which a policy or a node's labels changed.
    fn regroupings(&self, start: Time, end: Time) -> Vec<Time> {
        let mut times = Vec::from_iter(self.policies.entries().map(|(since, _)| since));
        times.extend(self.values.entries().map(|(since, _)| since));
        for node in self.nodes.values() {
            let pairs = node.entries().zip(node.entries().skip(1));
            times.extend(pairs.filter(|((_, old), (_, new))| old.labels != new.labels).map(|(_, (since, _))| since));
        }
        within(times, start, end)
    }

    /// The policies that a node has had from `start` to `end`.
    fn policies_during(&self, node: &Timeline<Node>, start: Time, end: Time) -> Vec<&Policy> {
        self.regroupings(start, end).into_iter().filter_map(|time| self.policy_at(node, time)).collect()
    }

    fn was_retried(&self, version: &Version, start: Time, end: Time) -> bool {
        self.releases.get(version).is_some_and(|release| release.retries.iter().any(|at| (start..=end).contains(at)))
    }
}

/// `start`, and then those of `times` that are later and not past `end`, in order.
fn within(mut times: Vec<Time>, start: Time, end: Time) -> Vec<Time> {
    times.retain(|time| start < *time && *time <= end);
    times.push(start);
    times.sort();
    times.dedup();
    times
}

#[cfg(test)]
mod tests;
