//! A model of the API server: the objects as they are now, and which of them the controller has yet to hear of.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod as PodObject};
use models::{
    shadow::{Admission, BottlerocketShadow},
    time::Time,
};
use serde_json::Value;

use super::{
    checks::Tally,
    pod::Pod,
    script::{Cue, NodeSpec},
    workloads::Workload,
};
use crate::{
    host::{Defect, Host, Repository},
    oracle::Violation,
};

pub(super) const NAMESPACE: &str = "brupop-bottlerocket-aws";
pub(super) const CSI_DRIVER: &str = "ebs.csi.aws.com";
pub(super) const GPU: &str = "nvidia.com/gpu";

pub(super) struct Cluster {
    pub now: Time,
    pub rng: Rng,
    pub repository: Repository,
    /// By number. A node that has left keeps its place.
    pub nodes: Vec<Machine>,
    pub workloads: Vec<Workload>,
    pub pods: Vec<Pod>,
    /// The policies as JSON, by name.
    pub policies: BTreeMap<String, Value>,
    pub ledger: ConfigMap,
    /// The hooks' Jobs, by name.
    pub jobs: BTreeMap<String, Job>,
    /// How many releases have been published with a defect.
    pub bad_releases: usize,
    /// When each recalled release was recalled.
    pub recalled_at: BTreeMap<semver::Version, Time>,
    pub refuses_jobs: bool,
    pub gates_closed: bool,
    pub changes: Changes,
    /// Whether the workloads' controllers and the scheduler have anything new to look at.
    pub needs_reconciling: bool,
    /// Whether anything has changed that the oracles are told of.
    pub needs_recording: bool,
    /// What the operator has done since the script last looked.
    pub cues: Vec<Cue>,
    pub violations: Vec<Violation>,
    /// What has happened, in words, if the run is to be told.
    pub story: Option<Vec<(Time, String)>>,
    version: u64,
}

/// A node: its host, and the objects that belong to it.
pub(super) struct Machine {
    pub name: String,
    pub spec: NodeSpec,
    pub host: Host,
    pub node: Node,
    pub shadow: Option<BottlerocketShadow>,
    pub present: bool,
    pub kubelet_runs: bool,
    /// When its host last booted.
    pub booted: Time,
    pub csi_driver_registered: bool,
    /// Whether its Cluster API Machine has the annotation that keeps remediation away.
    pub skips_remediation: bool,
    /// Whether it has lost its power.
    pub power_cut: bool,
    /// What was wrong with the version that it joined with.
    pub launched_with_defect: Option<Defect>,
    /// The version that failed to boot at its last reboot.
    pub fell_back_from: Option<semver::Version>,
    /// Whether the image that is activated is one that somebody else has activated.
    pub activated_by_hand: bool,
    pub tally: Tally,
}

pub(super) struct Job {
    pub created: Time,
    pub ends: Time,
    pub succeeds: bool,
}

/// What the controller's watches have yet to deliver.
#[derive(Default)]
pub(super) struct Changes {
    pub nodes: BTreeSet<usize>,
    pub shadows: BTreeSet<usize>,
    /// Each pod as it became, and whether it was deleted.
    pub pods: Vec<(PodObject, bool)>,
    pub policies: bool,
    pub ledger: bool,
    pub any: bool,
}

impl Cluster {
    pub fn new(now: Time, seed: u64, told: bool) -> Self {
        Self {
            now,
            rng: Rng::with_seed(seed),
            repository: Repository::default(),
            nodes: Vec::new(),
            workloads: Vec::new(),
            pods: Vec::new(),
            policies: BTreeMap::new(),
            ledger: ConfigMap::default(),
            jobs: BTreeMap::new(),
            bad_releases: 0,
            recalled_at: BTreeMap::new(),
            refuses_jobs: false,
            gates_closed: false,
            changes: Changes::default(),
            needs_reconciling: true,
            needs_recording: true,
            cues: Vec::new(),
            violations: Vec::new(),
            story: told.then(Vec::new),
            version: 0,
        }
    }

    pub fn tell(&mut self, line: impl FnOnce(&Self) -> String) {
        if self.story.is_some() {
            let entry = (self.now, line(self));
            self.story.get_or_insert_default().push(entry);
        }
    }

    pub fn violate(&mut self, oracle: &'static str, message: String) {
        self.violations.push(Violation { at: self.now, oracle, message });
    }

    /// A new resource version, which does for a UID too.
    pub fn next_version(&mut self) -> String {
        self.version += 1;
        self.changes.any = true;
        self.version.to_string()
    }

    pub fn number_of(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|machine| machine.present && machine.name == name)
    }

    pub fn present(&self) -> impl Iterator<Item = (usize, &Machine)> {
        self.nodes.iter().enumerate().filter(|(_, machine)| machine.present)
    }

    pub fn edit_node(&mut self, number: usize, edit: impl FnOnce(&mut Node)) {
        let version = self.next_version();
        let node = &mut self.nodes[number].node;
        edit(node);
        node.metadata.resource_version = Some(version);
        self.changes.nodes.insert(number);
        self.needs_reconciling = true;
        self.needs_recording = true;
    }

    pub fn edit_shadow(&mut self, number: usize, edit: impl FnOnce(&mut BottlerocketShadow)) {
        let version = self.next_version();
        if let Some(shadow) = &mut self.nodes[number].shadow {
            edit(shadow);
            shadow.metadata.resource_version = Some(version);
            self.changes.shadows.insert(number);
        }
    }

    pub fn edit_ledger(&mut self, edit: impl FnOnce(&mut ConfigMap)) {
        edit(&mut self.ledger);
        self.ledger.metadata.resource_version = Some(self.next_version());
        self.changes.ledger = true;
    }

    pub fn policies_changed(&mut self) {
        self.changes.policies = true;
        self.changes.any = true;
    }

    /// What is wrong with the version that a node runs.
    pub fn defect(&self, number: usize) -> Option<Defect> {
        self.repository.defect(&self.nodes[number].host.version)
    }
}

impl Machine {
    pub fn is_ready(&self) -> bool {
        let mut conditions = self.node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        self.present && conditions.any(|condition| condition.status == "True")
    }

    pub fn is_cordoned(&self) -> bool {
        self.node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
    }

    /// Whether `kubectl` is a manager of the cordon.
    pub fn is_cordoned_by_hand(&self) -> bool {
        self.is_cordoned() && self.node.metadata.managed_fields.is_some()
    }

    pub fn is_tainted(&self) -> bool {
        self.node.spec.as_ref().and_then(|spec| spec.taints.as_ref()).is_some_and(|taints| !taints.is_empty())
    }

    /// When the attempt that is admitted was committed to its reboot.
    pub fn committed_at(&self) -> Option<Time> {
        let status = self.shadow.as_ref()?.status.as_ref()?;
        Some(status.commit(&self.admission()?.order.attempt)?.at)
    }

    pub fn admission(&self) -> Option<&Admission> {
        self.shadow.as_ref()?.spec.admission.as_deref().filter(|admission| !admission.ended)
    }
}
