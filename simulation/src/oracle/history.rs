//! The facts that the oracles check. A recorder writes them as things happen, and the oracles ask questions of them,
//! such as which policy a node had at a given time.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use chrono::TimeDelta;
use semver::Version;
use serde_json::Value;

use super::{
    policy::Policy,
    timeline::{Time, Timeline, times_within},
};

/// The label that puts a node under the operator's management.
pub(super) const MANAGED_LABEL: &str = "bottlerocket.aws/updater-interface-version";
/// The same for a Linux node.
const DRIVER_LABEL: &str = "brupop.bottlerocket.aws/driver";

/// All that the oracles know.
#[derive(Debug, Default)]
pub struct History {
    /// How far the operator, and whoever records this history, may lag behind the facts.
    pub lag: TimeDelta,
    /// How long whatever failed must be healthy again before the halt that it caused may end.
    pub recovery: TimeDelta,
    /// The values of the operator's chart.
    pub values: Timeline<Value>,
    /// The UpdatePolicies.
    pub policies: Timeline<Vec<Policy>>,
    /// The nodes, by name.
    pub nodes: BTreeMap<String, Timeline<Node>>,
    /// The releases, by version.
    pub releases: BTreeMap<Version, Release>,
    /// The times at which somebody let stopped reboots go on.
    pub reboot_retries: Vec<Time>,
    /// Whether the ledger's annotation pauses the fleet.
    pub fleet_paused: Timeline<bool>,
    /// Whether no controller runs.
    pub controller_down: Timeline<bool>,
    /// Whether an alert closes every gate.
    pub gates_closed: Timeline<bool>,
    /// The cluster that every `version.afterClusters` names.
    pub other_cluster: Timeline<OtherCluster>,
}

/// The policy in another cluster, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OtherCluster {
    /// Since when the policy has been finished with each version.
    pub finished: BTreeMap<Version, Time>,
    /// The versions that are halted there.
    pub halted: BTreeSet<Version>,
    /// Whether the cluster cannot be reached.
    pub unreachable: bool,
}

/// A node at one moment. The default is a node that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// When the Node was created.
    pub created: Option<Time>,
    /// The labels that policies may select.
    pub labels: Rc<BTreeMap<String, String>>,
    /// The version that the node's host runs.
    pub running: Option<Version>,
    /// Whether the node has the annotation of a hold.
    pub held: bool,
    /// Whether the operator has cordoned the node.
    pub cordoned: bool,
    /// The attempt that the node's shadow or its NodeOperation admits it to.
    pub attempt: Option<AdmittedAttempt>,
    /// Whether that attempt has failed. A cordon then keeps an unhealthy node out of service, and begins no drain.
    pub attempt_failed: bool,
    /// Whether that attempt has failed because the node did not come back healthy.
    pub came_back_unhealthy: bool,
    /// What the node's NodeOperation asks for, while that is still to be done.
    pub request: Option<Request>,
    /// Whether the node's shadow says that it waits after a failed attempt.
    pub backing_off: bool,
    /// Whether the node has any pod that a drain would evict.
    pub has_replicas: bool,
    /// The bad release that has visibly broken the node or one of its pods.
    pub harmed_by: Option<Version>,
    /// Whether the node or one of its pods is unhealthy, for whatever cause.
    pub unhealthy: bool,
    /// The faults that have nothing to do with a release, and affect this node but no node on another version. The
    /// operator cannot tell such a fault from a bad release. Each is named after the workload that it affects.
    pub unrelated_faults: BTreeSet<&'static str>,
}

/// A NodeOperation's spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Whether it asks for maintenance, and not for a reboot.
    pub is_maintenance: bool,
    /// Its field `now`.
    pub now: bool,
    /// Its field `crossFreezes`.
    pub crosses_freezes: bool,
}

impl Request {
    pub(super) fn skips_windows(self) -> bool {
        self.is_maintenance || self.now
    }
}

/// The attempt that an admission orders.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdmittedAttempt {
    /// The ID that tells this attempt from the node's other attempts.
    pub id: String,
    /// The version that the node is admitted to.
    pub version: Version,
}

impl Node {
    pub(super) fn is_managed(&self) -> bool {
        self.labels.contains_key(MANAGED_LABEL) || self.is_linux()
    }

    fn is_linux(&self) -> bool {
        self.labels.contains_key(DRIVER_LABEL)
    }

    pub(super) fn runs(&self, version: &Version) -> bool {
        self.running.as_ref() == Some(version)
    }

    pub(super) fn is_admitted_to(&self, version: &Version) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.version == *version)
    }
}

/// The facts about one release.
#[derive(Clone, Debug, Default)]
pub struct Release {
    /// When the release was published.
    pub published: Time,
    /// Whether the release has a defect.
    pub bad: Timeline<bool>,
    /// Whether the release has been recalled.
    pub recalled: bool,
    /// Whether the operator has a cause to halt the release that no node's facts show.
    pub may_halt: bool,
    /// Whether the ledger halts the release.
    pub halted: Timeline<bool>,
    /// The times at which somebody asked to retry the release.
    pub retries: Vec<Time>,
    /// The requests to roll nodes back from the release, the earliest first.
    pub rollbacks: Vec<RollbackRequest>,
}

/// A person's request for a rollback.
#[derive(Clone, Debug)]
pub struct RollbackRequest {
    /// When the request was made.
    pub at: Time,
    /// Which nodes the request names.
    pub of: RollbackOf,
}

/// The nodes that a request for a rollback names.
#[derive(Clone, Debug)]
pub enum RollbackOf {
    /// The node of this name.
    Node(String),
    /// Every node of the policy of this name.
    Policy(String),
}

impl History {
    /// The name of the policy that governs a node at the end of the history.
    pub fn policy_of(&self, node: &str) -> Option<&str> {
        let node = self.nodes.get(node)?;
        let policy = self.policy_at(node, Time::MAX_UTC)?;
        Some(&policy.name)
    }

    /// Whether a node's policy required approval for the whole of a period.
    pub fn needed_approval(&self, node: &str, start: Time, end: Time) -> bool {
        let Some(node) = self.nodes.get(node) else { return false };
        let times = self.config_changes(start - self.lag, end);
        times.into_iter().all(|time| self.policy_at(node, time).is_some_and(Policy::needs_approval))
    }

    /// The policy that governed a node at a time.
    pub(super) fn policy_at(&self, node: &Timeline<Node>, time: Time) -> Option<&Policy> {
        let facts = node.at(time);
        if !facts.is_managed() {
            return None;
        }
        let selecting = self.policies.at(time).iter().filter(|policy| policy.selects(&facts.labels));
        selecting.min_by_key(|policy| policy.rank())
    }

    /// The policy of this name, as it was at a time.
    pub(super) fn policy_named(&self, name: &str, time: Time) -> Option<&Policy> {
        self.policies.at(time).iter().find(|policy| policy.name == name)
    }

    pub(super) fn is_in_policy(&self, node: &Timeline<Node>, policy: &str, time: Time) -> bool {
        self.policy_at(node, time).is_some_and(|governing| governing.name == policy)
    }

    /// How many nodes a policy governed at a time.
    pub(super) fn policy_size(&self, policy: &str, time: Time) -> usize {
        self.nodes.values().filter(|node| self.is_in_policy(node, policy, time)).count()
    }

    /// How many of the policy's nodes count toward a release.
    pub(super) fn bottlerocket_nodes(&self, policy: &str, time: Time) -> usize {
        self.nodes.values().filter(|node| self.is_in_policy(node, policy, time) && !node.at(time).is_linux()).count()
    }

    /// Returns `start`, and every time up to `end` at which a policy, the chart's values or a node's labels changed.
    pub(super) fn config_changes(&self, start: Time, end: Time) -> Vec<Time> {
        let mut times: Vec<Time> = self.policies.change_times().collect();
        times.extend(self.values.change_times());
        for node in self.nodes.values() {
            let entries = node.entries();
            for (old, new) in entries.iter().zip(&entries[1..]) {
                if old.value.labels != new.value.labels {
                    times.push(new.since);
                }
            }
        }
        times_within(times, start, end)
    }

    /// The policies that a node had from `start` to `end`.
    pub(super) fn policies_during(&self, node: &Timeline<Node>, start: Time, end: Time) -> Vec<&Policy> {
        let times = self.config_changes(start, end);
        times.into_iter().filter_map(|time| self.policy_at(node, time)).collect()
    }

    /// Whether somebody asked to retry a release from `start` to `end`.
    pub(super) fn was_retried(&self, version: &Version, start: Time, end: Time) -> bool {
        let Some(release) = self.releases.get(version) else { return false };
        release.retries.iter().any(|at| (start..=end).contains(at))
    }
}
