//! The state of the simulated cluster, and a model of the API server that stores it. An edit of an object goes in, and
//! a new resource version and a change for the controller's watches come out.
//!
//! The model refers to a node, a workload or a pod by its index in the [`Cluster`].

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod as PodObject};
use kube::core::ObjectMeta;
use models::{audit::Record, shadow::BottlerocketShadow, time::Time};
use semver::Version;
use serde_json::{Value, json};

use super::{machine::Machine, placeholder::Placeholders, pod::Pod, script::Cue, workload::Workload};
use crate::{
    host::{Defect, Repository},
    oracle::{OtherCluster, Violation},
};

/// The operator's namespace.
pub(super) const NAMESPACE: &str = "brupop-bottlerocket-aws";

pub(super) struct Cluster {
    pub now: Time,
    pub rng: Rng,
    pub repository: Repository,
    /// Every node that has ever joined. A deleted node stays in the list, so that indexes stay valid.
    pub nodes: Vec<Machine>,
    pub workloads: Vec<Workload>,
    /// The pods that exist. The index of a pod is valid only until a pod is removed.
    pub pods: Vec<Pod>,
    /// The policies as JSON, by name.
    pub policies: BTreeMap<String, Value>,
    pub ledger: ConfigMap,
    /// The hooks' Jobs, by name.
    pub jobs: BTreeMap<String, Job>,
    pub placeholders: Placeholders,
    /// Whether Nodes list their room as CPUs, of which each replica requests one.
    pub shows_room: bool,
    /// When a user or a fault last did something.
    pub last_event_at: Time,
    /// When a policy last changed, or a node's labels did.
    pub rules_changed_at: Time,
    /// How many releases have been published with a defect.
    pub bad_releases: usize,
    /// When each recalled release was recalled.
    pub recalled_at: BTreeMap<Version, Time>,
    /// Whether a quota refuses new Jobs.
    pub refuses_jobs: bool,
    /// Whether an alert closes every gate.
    pub gates_closed: bool,
    pub other_cluster: OtherCluster,
    /// The nodes that the controller's last plan silences.
    pub silenced: BTreeSet<String>,
    pub audit_trail: Vec<Record>,
    pub changes: Changes,
    /// Whether the workloads' controllers and the scheduler have anything new to look at.
    pub needs_reconciling: bool,
    /// Whether anything has changed that belongs in the oracles' history.
    pub needs_recording: bool,
    /// What the operator has done since the script last looked.
    pub cues: Vec<Cue>,
    /// The violations that were found during the run. The oracles that read the history find theirs afterwards.
    pub violations: Vec<Violation>,
    /// What has happened, in words. The story stays empty while logging is off.
    pub story: Vec<StoryLine>,
    logging: Logging,
    last_resource_version: u64,
}

/// Whether a run keeps its story.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Logging {
    On,
    Off,
}

pub(super) struct StoryLine {
    pub at: Time,
    pub text: String,
}

/// The Job of a hook. Its end and its result are fixed when it is created.
pub(super) struct Job {
    pub created_at: Time,
    pub ends_at: Time,
    pub succeeds: bool,
}

/// What the controller's watches have yet to deliver.
#[derive(Default)]
pub(super) struct Changes {
    pub nodes: BTreeSet<usize>,
    pub shadows: BTreeSet<usize>,
    pub operations: BTreeSet<usize>,
    pub pods: Vec<PodChange>,
    pub policies: bool,
    pub ledger: bool,
    /// Whether anything at all has changed that wakes the controller.
    pub any: bool,
}

/// One event of a watch of pods.
pub(super) enum PodChange {
    Applied(PodObject),
    Deleted(PodObject),
}

impl Cluster {
    pub fn new(now: Time, seed: u64, logging: Logging) -> Self {
        Self {
            now,
            rng: Rng::with_seed(seed),
            repository: Repository::default(),
            nodes: Vec::new(),
            workloads: Vec::new(),
            pods: Vec::new(),
            policies: BTreeMap::new(),
            ledger: ConfigMap {
                metadata: ObjectMeta { uid: Some("ledger".into()), ..ObjectMeta::default() },
                ..ConfigMap::default()
            },
            jobs: BTreeMap::new(),
            placeholders: Placeholders::default(),
            shows_room: false,
            last_event_at: now,
            rules_changed_at: now,
            bad_releases: 0,
            recalled_at: BTreeMap::new(),
            refuses_jobs: false,
            gates_closed: false,
            other_cluster: OtherCluster::default(),
            silenced: BTreeSet::new(),
            audit_trail: Vec::new(),
            changes: Changes::default(),
            needs_reconciling: true,
            needs_recording: true,
            cues: Vec::new(),
            violations: Vec::new(),
            story: Vec::new(),
            logging,
            last_resource_version: 0,
        }
    }

    /// Adds a line to the story. The line is a closure, so that a run with no logging spends no time on words.
    pub fn log(&mut self, line: impl FnOnce(&Self) -> String) {
        if self.logging == Logging::On {
            let text = line(self);
            self.story.push(StoryLine { at: self.now, text });
        }
    }

    pub fn report_violation(&mut self, oracle: &'static str, message: String) {
        self.violations.push(Violation { at: self.now, oracle, message });
    }

    pub fn has_violation(&self) -> bool {
        !self.violations.is_empty()
    }

    /// Returns a new resource version, which also serves as a UID, and wakes the controller.
    pub fn next_resource_version(&mut self) -> String {
        self.last_resource_version += 1;
        self.changes.any = true;
        self.last_resource_version.to_string()
    }

    /// The index of the node with this name, unless the node has been deleted.
    pub fn find_node(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|machine| machine.present && machine.name == name)
    }

    /// The nodes that have not been deleted, each with its index.
    pub fn present(&self) -> impl Iterator<Item = (usize, &Machine)> {
        self.nodes.iter().enumerate().filter(|(_, machine)| machine.present)
    }

    pub fn pods_on(&self, node: usize) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(move |pod| pod.node == Some(node))
    }

    /// The indexes of the pods on a node, for callers that change the cluster as they go through them.
    pub fn pod_indexes_on(&self, node: usize) -> Vec<usize> {
        (0..self.pods.len()).filter(|index| self.pods[*index].node == Some(node)).collect()
    }

    pub fn workload_of(&self, pod: &Pod) -> &Workload {
        &self.workloads[pod.workload]
    }

    /// What is wrong with the version that a node runs.
    pub fn defect(&self, node: usize) -> Option<Defect> {
        self.repository.defect(&self.nodes[node].host.version)
    }

    /// The newest release that has not been recalled.
    pub fn newest_release(&self) -> Option<Version> {
        let (version, _) = self.repository.releases.iter().rfind(|(_, release)| !release.recalled)?;
        Some(version.clone())
    }

    pub fn edit_node(&mut self, node: usize, edit: impl FnOnce(&mut Node)) {
        let resource_version = self.next_resource_version();
        let object = &mut self.nodes[node].node;
        edit(object);
        object.metadata.resource_version = Some(resource_version);
        self.changes.nodes.insert(node);
        self.needs_reconciling = true;
        self.needs_recording = true;
    }

    /// Edits a node's shadow, if it has one.
    pub fn edit_shadow(&mut self, node: usize, edit: impl FnOnce(&mut BottlerocketShadow)) {
        let resource_version = self.next_resource_version();
        if let Some(shadow) = &mut self.nodes[node].shadow {
            edit(shadow);
            shadow.metadata.resource_version = Some(resource_version);
            self.changes.shadows.insert(node);
        }
    }

    pub fn edit_ledger(&mut self, edit: impl FnOnce(&mut ConfigMap)) {
        edit(&mut self.ledger);
        self.ledger.metadata.resource_version = Some(self.next_resource_version());
        self.changes.ledger = true;
    }
}

/// An UpdatePolicy as the API server stores it.
pub(super) fn policy_object(name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "brupop.bottlerocket.aws/v1",
        "kind": "UpdatePolicy",
        "metadata": {"name": name, "uid": name},
        "spec": spec,
    })
}
