//! The state of one simulated machine: its host, and the Node and the shadow that belong to it. The rest of the model
//! writes this state, and this file answers questions about it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use k8s_openapi::api::core::v1::Node;
use models::{
    names,
    shadow::{Admission, BottlerocketShadow, BottlerocketShadowStatus},
    time::Time,
};
use semver::Version;

use super::script::NodeSpec;
use crate::host::{Defect, Host};

/// The labels that users put on a Node. Any other label is the operator's.
pub(super) const USER_LABELS: [&str; 3] = ["pool", "zone", names::INTERFACE_LABEL];

/// A host, and the Kubernetes objects that belong to it.
pub(super) struct Machine {
    pub name: String,
    pub spec: NodeSpec,
    pub host: Host,
    pub node: Node,
    pub shadow: Option<BottlerocketShadow>,
    /// Whether the Node exists. It is false once the Node has been deleted.
    pub present: bool,
    pub kubelet_runs: bool,
    /// When the host last booted.
    pub booted_at: Time,
    pub csi_driver_registered: bool,
    /// Whether the Cluster API Machine has the annotation that keeps remediation away.
    pub skips_remediation: bool,
    /// Whether the host has lost its power.
    pub power_cut: bool,
    /// What was wrong with the version that the node joined with.
    pub launched_with_defect: Option<Defect>,
    /// The version that failed to boot at the last reboot.
    pub fell_back_from: Option<Version>,
    /// Whether the activated image was activated by somebody other than the agent.
    pub activated_by_hand: bool,
    pub checks: CheckState,
}

/// What the oracles in `checks.rs` remember of one node.
#[derive(Default)]
pub(super) struct CheckState {
    /// The times of the agent's writes within the last hour.
    pub recent_writes: VecDeque<Time>,
    /// The attempt for which the host was last asked to reboot.
    pub rebooted_for: Option<String>,
    /// When the hook that an `afterCancel` hook must undo ends, if that hook has begun and is not undone.
    pub set_hook_ends_at: Option<Time>,
    /// When the operator last took its load-balancer label off the node.
    pub back_in_load_balancers_at: Option<Time>,
    /// When the node last got a slot.
    pub admitted_at: Time,
    /// Whether the node has ever been due a version that its host was not offered.
    pub was_due_unoffered: bool,
    /// Whether the current drain has evicted a pod that has no PDB.
    pub evicted_pod_without_pdb: bool,
    /// How many drains since the last reboot have evicted such a pod, and have then timed out on a PDB.
    pub wasted_drains: BTreeMap<BlockedDrain, usize>,
}

/// What a drain was for, and what blocked it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BlockedDrain {
    pub version: Option<Version>,
    /// The workloads on the node whose PDBs allow no disruption.
    pub blocking_workloads: BTreeSet<usize>,
}

impl Machine {
    pub fn is_ready(&self) -> bool {
        let Some(status) = &self.node.status else { return false };
        // `Ready` is the only condition that a Node has in the model.
        self.present && status.conditions.iter().flatten().any(|condition| condition.status == "True")
    }

    pub fn is_cordoned(&self) -> bool {
        self.node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
    }

    /// Whether `kubectl` is a manager of the cordon. In the model, only `kubectl cordon` leaves managed fields.
    pub fn is_cordoned_by_hand(&self) -> bool {
        self.is_cordoned() && self.node.metadata.managed_fields.is_some()
    }

    pub fn is_out_of_load_balancers(&self) -> bool {
        let labels = self.node.metadata.labels.as_ref();
        labels.is_some_and(|labels| labels.contains_key("node.kubernetes.io/exclude-from-external-load-balancers"))
    }

    pub fn is_tainted(&self) -> bool {
        let taints = self.node.spec.as_ref().and_then(|spec| spec.taints.as_ref());
        taints.is_some_and(|taints| !taints.is_empty())
    }

    /// Whether the next boot would start an image that the agent has activated.
    pub fn is_activated_by_agent(&self) -> bool {
        self.host.is_activated() && !self.activated_by_hand
    }

    pub fn shadow_status(&self) -> Option<&BottlerocketShadowStatus> {
        self.shadow.as_ref()?.status.as_ref()
    }

    /// The node's admission, unless it has ended.
    pub fn admission(&self) -> Option<&Admission> {
        let admission = self.shadow.as_ref()?.spec.admission.as_deref()?;
        if admission.ended { None } else { Some(admission) }
    }

    /// Whether the shadow has an admission that has ended well.
    pub fn admission_has_succeeded(&self) -> bool {
        let admission = self.shadow.as_ref().and_then(|shadow| shadow.spec.admission.as_ref());
        admission.is_some_and(|admission| admission.ended && admission.failure.is_none())
    }

    /// When the admitted attempt was committed to its reboot.
    pub fn committed_at(&self) -> Option<Time> {
        let attempt = &self.admission()?.order.attempt;
        let commit = self.shadow_status()?.commit(attempt)?;
        Some(commit.at)
    }
}
