//! Records what is true of the model for the oracles: the cluster goes in after each change, and entries of a
//! [`History`] come out.

mod ledger;
mod node;

use chrono::TimeDelta;
use kube::ResourceExt;
use models::names;
use semver::Version;
use serde_json::Value;

use self::ledger::Ledger;
use super::{
    cluster::Cluster,
    script::{Cue, START},
};
use crate::oracle::{History, Node, Policy, Release, Timeline, is_pause_in_force};

// The space that the ledger may take for each node, each release and each policy's rollout of a release. At these
// rates 1,000 nodes out of service at once, with 50 releases and 10 policies, fit in a ConfigMap.
const BYTES_PER_NODE: usize = 800;
const BYTES_PER_RELEASE: usize = 600;
const BYTES_PER_ROLLOUT: usize = 300;

/// This many nodes that are deleted between their reboot and their return look like a release that kills machines.
const LOST_NODES_THAT_MAY_HALT: usize = 3;

/// Keeps the history of one run.
pub(super) struct Recorder {
    pub history: History,
    /// The ledger as it was last recorded.
    pub ledger: Ledger,
    ledger_resource_version: Option<String>,
    /// The version that the ledger's retry annotation named when it was last recorded.
    requested_retry: Option<Version>,
    /// How many nodes were deleted between their reboot and their return.
    nodes_lost_in_reboot: usize,
}

impl Recorder {
    pub fn new(chart_values: &Value) -> Self {
        let mut history =
            History { lag: TimeDelta::seconds(5), recovery: TimeDelta::minutes(14), ..History::default() };
        history.values.set(START, chart_values.clone());
        Self {
            history,
            ledger: Ledger::default(),
            ledger_resource_version: None,
            requested_retry: None,
            nodes_lost_in_reboot: 0,
        }
    }

    /// The facts about a release, for the caller to add to.
    pub fn release(&mut self, version: &Version) -> &mut Release {
        self.history.releases.entry(version.clone()).or_default()
    }

    /// Records everything but the policies.
    pub fn record(&mut self, cluster: &mut Cluster, controller_down: bool) {
        let now = cluster.now;
        self.history.controller_down.set(now, controller_down);
        self.history.gates_closed.set(now, cluster.gates_closed);
        if *self.history.other_cluster.latest() != cluster.other_cluster {
            self.history.other_cluster.set(now, cluster.other_cluster.clone());
        }
        let pause = cluster.ledger.annotations().get(names::PAUSE_ANNOTATION);
        self.history.fleet_paused.set(now, pause.is_some_and(|text| is_pause_in_force(text, now)));
        for (version, release) in &cluster.repository.releases {
            self.release(version).bad.set(now, release.defect.is_some());
        }
        if self.ledger_resource_version != cluster.ledger.metadata.resource_version {
            self.record_ledger(cluster);
        }
        self.record_nodes(cluster);
    }

    pub fn record_policies(&mut self, cluster: &Cluster) {
        let policies = cluster.policies.values().map(|object| Policy::read(object, cluster.now)).collect();
        self.history.policies.set(cluster.now, policies);
    }

    /// Records that a node is about to be deleted, which may give the operator cause to halt a good release.
    pub fn record_deletion(&mut self, cluster: &Cluster, node: usize) {
        let machine = &cluster.nodes[node];
        let Some(admission) = machine.update_admission() else { return };
        if !machine.is_cordoned() || machine.committed_at().is_none() {
            return;
        }
        self.nodes_lost_in_reboot += 1;
        let may_halt = self.nodes_lost_in_reboot >= LOST_NODES_THAT_MAY_HALT;
        self.release(&admission.order.version).may_halt |= may_halt;
    }

    fn record_nodes(&mut self, cluster: &Cluster) {
        for (index, machine) in cluster.nodes.iter().enumerate() {
            // `entry` would clone the name each time, and this runs after every change.
            if !self.history.nodes.contains_key(&machine.name) {
                self.history.nodes.insert(machine.name.clone(), Timeline::default());
            }
            let Some(timeline) = self.history.nodes.get_mut(&machine.name) else { continue };
            let facts = if machine.present { node::facts(cluster, index, timeline.latest()) } else { Node::default() };
            timeline.set(cluster.now, facts);
        }
    }

    fn record_ledger(&mut self, cluster: &mut Cluster) {
        self.ledger_resource_version = cluster.ledger.resource_version();
        self.ledger = Ledger::read(&cluster.ledger);
        self.record_retry(cluster);
        self.record_halts(cluster);
        self.check_ledger_size(cluster);
    }

    /// A request to retry is open for as long as its annotation is there, so the annotation's removal counts too.
    fn record_retry(&mut self, cluster: &Cluster) {
        if let Some(version) = self.requested_retry.take() {
            self.release(&version).retries.push(cluster.now);
        }
        if let Some(text) = cluster.ledger.annotations().get(names::RETRY_ANNOTATION)
            && let Ok(version) = text.parse::<Version>()
        {
            self.release(&version).retries.push(cluster.now);
            self.requested_retry = Some(version);
        }
    }

    fn record_halts(&mut self, cluster: &mut Cluster) {
        for (version, release) in &mut self.history.releases {
            let was_halted = *release.halted.latest();
            let halt = self.ledger.releases.get(version).and_then(|stored| stored.halt.as_ref());
            match halt {
                Some(halt) if !was_halted => {
                    cluster.cues.push(Cue::Halt);
                    cluster.log(|_| format!("{version} is halted: {}", halt.message));
                }
                None if was_halted => cluster.log(|_| format!("{version} is no longer halted")),
                _ => {}
            }
            release.halted.set(cluster.now, halt.is_some());
        }
    }

    fn check_ledger_size(&self, cluster: &mut Cluster) {
        let bytes: usize = cluster.ledger.data.iter().flatten().map(|(_, text)| text.len()).sum();
        let rollouts: usize = self.ledger.releases.values().map(|release| release.rollouts.len()).sum();
        let allowed = BYTES_PER_NODE * cluster.nodes.len()
            + BYTES_PER_RELEASE * cluster.repository.releases.len()
            + BYTES_PER_ROLLOUT * rollouts;
        if bytes > allowed {
            let message = format!("the ledger has {bytes} bytes, and this fleet's share is {allowed}");
            cluster.report_violation("ledger fits", message);
        }
    }
}
