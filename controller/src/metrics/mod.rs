//! The controller's gauges: the cached cluster goes in, and counts of nodes and halts come out at each scrape.
//!
//! The metrics of attempts that have ended are in `events`.

mod count_gauge;
mod linux;
mod operations;

use std::{borrow::Cow, collections::BTreeMap};

use models::{
    linux::DRIVER,
    shadow::{BottlerocketShadowStatus, Reason, State},
    time::Time,
};
use planner::{ClusterState, cluster::Node, lateness};
use service::metrics::Metrics;

use self::count_gauge::CountGauge;

pub(crate) struct Gauges {
    versions: CountGauge,
    states: CountGauge,
    nodes: CountGauge,
    halts: CountGauge,
    blocked: CountGauge,
    late: CountGauge,
    operations: CountGauge,
    stopped_reboots: CountGauge,
    held_updates: CountGauge,
    reboot_required: CountGauge,
    oldest_wait: CountGauge,
}

impl Gauges {
    pub fn new(metrics: &Metrics) -> Self {
        let gauge = |name, description, label_names| CountGauge::new(metrics, name, description, label_names);
        let states = gauge("brupop_hosts_state", "Nodes by the state of their update", &["state"]);
        states.set(State::ALL.map(|state| (vec![format!("{state:?}")], 0)));
        let oldest_wait =
            gauge("brupop_oldest_update_wait_seconds", "How long the update that is most overdue has waited", &[]);
        oldest_wait.set([(Vec::new(), 0)]);
        Self {
            versions: gauge("brupop_hosts_version", "Nodes by the version that they run", &["bottlerocket_version"]),
            nodes: gauge("brupop_nodes", "Nodes by policy, version and reason", &["policy", "version", "reason"]),
            halts: gauge("brupop_halted", "Whether a release that some node runs or is due is halted", &["version"]),
            blocked: gauge("brupop_blocked_drains", "Nodes with a pod that cannot be evicted", &[]),
            late: gauge("brupop_late_nodes", "Nodes that have missed their policy's version.deadline", &["policy"]),
            operations: gauge("brupop_operations", "NodeOperations by type and phase", &["type", "phase"]),
            stopped_reboots: gauge("brupop_reboots_stopped", "Requested reboots that wait for a retry", &["policy"]),
            held_updates: gauge(
                "brupop_maintenance_held_updates",
                "Updates that wait for a node in maintenance",
                &["node"],
            ),
            reboot_required: gauge("kured_reboot_required", "Whether a Linux node is due a reboot", &["node"]),
            states,
            oldest_wait,
        }
    }

    pub fn update(&self, cluster: &ClusterState, now: Time) {
        let counts = NodeCounts::of(cluster);
        let oldest_wait = counts.oldest_due.map_or(0, |since| (now - since).num_seconds());
        self.oldest_wait.set([(Vec::new(), u64::try_from(oldest_wait).unwrap_or(0))]);
        self.blocked.set([(Vec::new(), counts.blocked)]);
        self.halts.set(halts(cluster));
        self.operations.set(operations::by_phase(cluster));
        self.stopped_reboots.set(operations::stopped_reboots(cluster));
        self.held_updates.set(operations::held_updates(cluster));
        self.reboot_required.set_exactly(linux::reboot_required(cluster));
        self.nodes.set(counts.by_status.into_iter().map(|(labels, count)| (labels.values(), count)));
        self.versions.set(counts.by_version.into_iter().map(|(version, count)| (vec![version.into_owned()], count)));
        self.states.set(counts.by_state.into_iter().map(|(state, count)| (vec![format!("{state:?}")], count)));

        let with_deadline = cluster.policies.values().filter(|policy| policy.extensions.deadline.is_some());
        let mut late_by_policy: BTreeMap<&String, u64> = with_deadline.map(|policy| (&policy.name, 0)).collect();
        for late in lateness::find(cluster, now) {
            *late_by_policy.entry(&late.policy.name).or_default() += 1;
        }
        self.late.set(late_by_policy.into_iter().map(|(policy, count)| (vec![policy.clone()], count)));
    }
}

#[derive(Default)]
struct NodeCounts<'a> {
    by_version: BTreeMap<Cow<'a, str>, u64>,
    by_state: BTreeMap<State, u64>,
    by_status: BTreeMap<StatusLabels<'a>, u64>,
    blocked: u64,
    oldest_due: Option<Time>,
}

/// The labels of `brupop_nodes`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StatusLabels<'a> {
    policy: &'a str,
    version: &'a str,
    reason: Reason,
}

impl StatusLabels<'_> {
    fn values(&self) -> Vec<String> {
        vec![self.policy.to_owned(), self.version.to_owned(), format!("{:?}", self.reason)]
    }
}

impl<'a> NodeCounts<'a> {
    fn of(cluster: &'a ClusterState) -> Self {
        // Every state has a series, even one that no node is in.
        let by_state = BTreeMap::from(State::ALL.map(|state| (state, 0)));
        let mut counts = Self { by_state, ..Self::default() };
        for (_, node, shadow) in cluster.nodes_with_shadows() {
            let status = shadow.and_then(|shadow| shadow.status.as_ref());
            if let Some(status) = status {
                counts.add_status(status, if node.is_linux { DRIVER } else { &status.current_version });
            }
            // These two gauges are Brupop's, and count Bottlerocket hosts.
            if !node.is_linux && (node.managed || status.is_some()) {
                let state = status.map(|status| status.current_state).unwrap_or_default();
                *counts.by_state.entry(state).or_default() += 1;
                *counts.by_version.entry(running_version(node, status)).or_default() += 1;
            }
        }
        counts
    }

    fn add_status(&mut self, status: &'a BottlerocketShadowStatus, version: &'a str) {
        let Some(reason) = status.reason else { return };
        let policy = status.policy.as_deref().unwrap_or_default();
        let labels = StatusLabels { policy, version, reason };
        *self.by_status.entry(labels).or_default() += 1;
        if reason == Reason::Blocked {
            self.blocked += 1;
        }
        if let Some(due) = &status.due
            && self.oldest_due.is_none_or(|oldest| due.since < oldest)
        {
            self.oldest_due = Some(due.since);
        }
    }
}

/// The version in the shadow's status, or else the one that the kubelet reports.
fn running_version<'a>(node: &Node, status: Option<&'a BottlerocketShadowStatus>) -> Cow<'a, str> {
    if let Some(status) = status {
        return Cow::Borrowed(&status.current_version);
    }
    match &node.version {
        Some(version) => version.to_string().into(),
        None => "unknown".into(),
    }
}

/// The series of `brupop_halted`: one for each release that has a rollout or a halt.
fn halts(cluster: &ClusterState) -> Vec<(Vec<String>, u64)> {
    let mut series = Vec::new();
    for (version, release) in &cluster.ledger.ledger.releases {
        if release.rollouts.is_empty() && release.halt.is_none() {
            continue;
        }
        // A halt that every node has moved past still bans its version, but needs nobody's attention.
        let needs_attention = release.halt.is_some() && cluster.statuses().any(|status| status.runs_or_awaits(version));
        series.push((vec![version.to_string()], u64::from(needs_attention)));
    }
    series
}
