//! The state of one simulated workload. A script's spec goes in, and its events change the rest. `reconcile.rs` makes
//! the pods that the workload wants.

use std::collections::BTreeSet;

use models::time::Time;

use super::script::{Kind, Symptom, WorkloadSpec};

/// The namespace of every workload.
pub(super) const WORKLOAD_NAMESPACE: &str = "shop";

pub(super) struct Workload {
    pub spec: WorkloadSpec,
    /// What is wrong with each revision. The last revision is the one that is wanted.
    pub revisions: Vec<Option<Symptom>>,
    /// The symptom that all the pods have during an outage.
    pub outage: Option<Symptom>,
    /// Whether the scheduler can place none of the new pods.
    pub unschedulable: bool,
    /// For a DaemonSet: the nodes that it does not select.
    pub deselected: BTreeSet<usize>,
    /// Whether the pods have the annotation `karpenter.sh/do-not-disrupt`.
    pub do_not_disrupt: bool,
    /// How often the script has restarted one of the pods.
    pub restarts: usize,
    /// Whether anything but a release has ever made the workload unhealthy. If so, the operator may rightly conclude
    /// nothing about a release from it.
    pub had_unrelated_fault: bool,
    /// When one of the pods last stopped being Ready without being evicted, or somebody changed the workload.
    pub upset_at: Time,
}

impl Workload {
    pub fn new(spec: WorkloadSpec) -> Self {
        Self {
            spec,
            revisions: vec![None],
            outage: None,
            unschedulable: false,
            deselected: BTreeSet::new(),
            do_not_disrupt: false,
            restarts: 0,
            had_unrelated_fault: false,
            upset_at: Time::UNIX_EPOCH,
        }
    }

    /// Whether the workload has one pod on each node that it selects. A drain leaves such pods where they are.
    pub fn is_per_node(&self) -> bool {
        matches!(self.spec.kind, Kind::DaemonSet | Kind::Static)
    }

    pub fn is_replicated(&self) -> bool {
        matches!(self.spec.kind, Kind::ReplicaSet | Kind::StatefulSet)
    }

    /// Whether the workload's Deployment has the strategy `Recreate`.
    pub fn is_recreated(&self) -> bool {
        self.spec.name == "cache"
    }

    pub fn is_dns(&self) -> bool {
        self.spec.name == "dns"
    }

    pub fn latest_revision(&self) -> usize {
        self.revisions.len() - 1
    }
}
