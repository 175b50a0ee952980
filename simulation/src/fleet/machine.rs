//! The state of one simulated machine: its host, and the Node and the shadow that belong to it. The rest of the model
//! writes this state, and this file answers questions about it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use k8s_openapi::api::core::v1::Node;
use models::{
    linux, names,
    operation::NodeOperation,
    shadow::{Admission, BottlerocketShadow, BottlerocketShadowStatus},
    time::Time,
};
use semver::Version;

use super::{linux_state::LinuxState, script::NodeSpec};
use crate::host::{Defect, Host};

/// The labels that users put on a Node. Any other label is the operator's.
pub(super) const USER_LABELS: [&str; 4] = ["pool", "zone", names::INTERFACE_LABEL, linux::DRIVER_LABEL];

/// A host, and the Kubernetes objects that belong to it.
pub(super) struct Machine {
    pub name: String,
    pub spec: NodeSpec,
    pub host: Host,
    /// What a Linux host has besides.
    pub linux: Option<LinuxState>,
    pub node: Node,
    pub shadow: Option<BottlerocketShadow>,
    /// The NodeOperation with the node's name, which may outlive the Node.
    pub operation: Option<NodeOperation>,
    /// Whether the host has a setting with which its next boot leaves the Node NotReady.
    pub has_bad_setting: bool,
    pub booted_with_bad_setting: bool,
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
    /// Whether the host was switched off during its maintenance, and has not booted since.
    pub is_off_for_maintenance: bool,
    /// The attempt at maintenance during which a person has uncordoned the node.
    pub uncordoned_attempt: Option<String>,
    /// Whether somebody has removed the finalizer of an operation, whose attempt then leaves no record.
    pub has_lost_an_operation: bool,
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
        self.present && self.has_condition("Ready")
    }

    /// Whether the Node's condition of this type is true.
    pub fn has_condition(&self, type_: &str) -> bool {
        let mut conditions = self.node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == type_ && condition.status == "True")
    }

    /// The boot ID that the kubelet has last posted.
    pub fn boot_id(&self) -> &str {
        self.node.status.as_ref().and_then(|status| status.node_info.as_ref()).map_or("", |info| &info.boot_id)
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

    /// The admission in the node's shadow or in its operation.
    pub fn stored_admission(&self) -> Option<&Admission> {
        let of_update = self.shadow.as_ref()?.spec.admission.as_deref();
        of_update.or_else(|| self.operation.as_ref()?.status.as_ref()?.admission.as_deref())
    }

    /// The node's admission, unless it has ended.
    pub fn admission(&self) -> Option<&Admission> {
        self.stored_admission().filter(|admission| !admission.ended)
    }

    /// The node's admission, if it is for an update.
    pub fn update_admission(&self) -> Option<&Admission> {
        self.admission().filter(|_| self.admitted_operation().is_none())
    }

    /// Whether the node has an admission that has ended well.
    pub fn admission_has_succeeded(&self) -> bool {
        self.stored_admission().is_some_and(|admission| admission.ended && admission.failure.is_none())
    }

    /// When the admitted attempt was committed.
    pub fn committed_at(&self) -> Option<Time> {
        let attempt = &self.admission()?.order.attempt;
        let of_operation = self.operation.as_ref().and_then(|operation| operation.status.as_ref()?.commit.as_ref());
        let commit =
            of_operation.filter(|commit| commit.attempt == *attempt).or(self.shadow_status()?.commit(attempt))?;
        Some(commit.at)
    }
}
