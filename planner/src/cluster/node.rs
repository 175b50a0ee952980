//! A Node goes in, and the fields that the planner needs come out.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::{
    drain::DO_NOT_DISRUPT,
    linux,
    marks::{BadRecord, Mark, Marks},
    names,
    node_conditions::MaintenanceConditions,
    pause::Pause,
    selector::Labels,
    text::one_line,
    time::{self, Time},
    version::{self, Version},
};

use super::{
    FleetSettings, MachineName,
    placement::Taint,
    resources::{self, Standard, whole_quantity},
};

/// A Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The version of the object that was read.
    pub resource_version: String,
    /// The Node's UID.
    pub uid: String,
    /// The Node's `spec.providerID`.
    pub provider_id: Option<Box<str>>,
    /// When the Node joined the cluster.
    pub created: Time,
    /// The Node's labels.
    pub labels: Labels,
    /// Whether the Node is labelled for updates, or is labelled as a Linux node while those are enabled.
    pub managed: bool,
    /// Whether this is a Linux node, which gets reboots and no updates.
    pub is_linux: bool,
    /// Since when the Node has been Ready, if it is.
    pub ready_since: Option<Time>,
    /// Since when the Node has not been Ready, if it is not and the time is known.
    pub not_ready_since: Option<Time>,
    /// The allocatable extended resources, such as `nvidia.com/gpu`, with their amounts. No amount is zero.
    pub resources: Box<[(String, u64)]>,
    /// The allocatable CPU, memory, pods and storage.
    pub(crate) standard_resources: Standard,
    pub(crate) taints: Box<[Taint]>,
    /// The boot ID that the kubelet reports.
    pub boot_id: String,
    /// The version in the Node's `osImage`.
    pub version: Option<Version>,
    /// The marks on the Node, the operator's and those of others.
    pub marks: Result<Marks, BadRecord>,
    /// The Node's conditions that tell of maintenance.
    pub conditions: MaintenanceConditions,
    /// The Node's hold, which may have lapsed.
    pub hold: Option<Pause>,
    /// Whether the Node has a deletion timestamp.
    pub deleting: bool,
    /// Whether somebody else has set `karpenter.sh/do-not-disrupt` on the Node.
    pub do_not_disrupt: bool,
    /// The Node's Cluster API Machine.
    pub machine: Option<MachineName>,
}

/// Who is removing a node from the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remover {
    ClusterAutoscaler,
    Karpenter,
    /// Somebody has deleted the Node, and a finalizer holds it.
    Unknown,
}

/// Reads a Node as it is under the default settings.
impl From<&core::Node> for Node {
    fn from(node: &core::Node) -> Self {
        Self::new(node, &FleetSettings::default())
    }
}

impl Node {
    /// Reads a Node. The settings decide whether a Linux node is managed.
    pub fn new(node: &core::Node, fleet: &FleetSettings) -> Self {
        let is_linux = linux::is_linux_node(node.labels());
        let managed = if is_linux {
            fleet.linux_enabled && linux::is_labelled(node.labels())
        } else {
            names::is_managed(node.labels())
        };

        let annotations = node.annotations();
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let marks = Marks::of(node);

        let ready = condition(node, "Ready");
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        let ready_changed = ready.and_then(|ready| ready.last_transition_time.as_ref()).map(time::from_kubernetes);

        let has_do_not_disrupt = annotations.get(DO_NOT_DISRUPT).is_some_and(|value| value == "true");
        let is_foreign = marks.as_ref().is_ok_and(|marks| marks.has_foreign(Mark::DoNotDisrupt));

        let machine_namespace = annotations.get("cluster.x-k8s.io/cluster-namespace").cloned();
        let machine_name = annotations.get("cluster.x-k8s.io/machine").cloned();

        Self {
            resource_version: node.resource_version().unwrap_or_default(),
            uid: node.uid().unwrap_or_default(),
            provider_id: node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).map(|id| one_line(id).into()),
            created: node.metadata.creation_timestamp.as_ref().map(time::from_kubernetes).unwrap_or_default(),
            labels: node.labels().into(),
            managed,
            is_linux,
            ready_since: is_ready.then(|| ready_changed.unwrap_or_default()),
            not_ready_since: ready_changed.filter(|_| !is_ready),
            resources: extended_resources(node),
            standard_resources: resources::allocatable(
                node.status.as_ref().and_then(|status| status.allocatable.as_ref()),
            ),
            taints: Taint::all_of(node),
            boot_id: info.map(|info| info.boot_id.clone()).unwrap_or_default(),
            version: info.and_then(|info| version::of_os_image(&info.os_image)).filter(|_| !is_linux),
            marks,
            conditions: MaintenanceConditions::of(node),
            hold: annotations.get(names::HOLD_ANNOTATION).map(|text| Pause::parse(text)),
            deleting: node.metadata.deletion_timestamp.is_some(),
            do_not_disrupt: has_do_not_disrupt && is_foreign,
            machine: machine_namespace.zip(machine_name),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub(crate) fn is_cordoned(&self) -> bool {
        self.marks.as_ref().is_ok_and(|marks| marks.has(Mark::Cordon))
    }

    pub(crate) fn is_cordoned_by_another(&self) -> bool {
        self.marks.as_ref().is_ok_and(|marks| marks.has_foreign(Mark::Cordon))
    }

    /// Who is removing the node, if anybody is.
    pub(crate) fn remover(&self) -> Option<Remover> {
        let has_taint = |key| self.marks.as_ref().is_ok_and(|marks| marks.has_taint(key));
        if has_taint("ToBeDeletedByClusterAutoscaler") {
            Some(Remover::ClusterAutoscaler)
        } else if has_taint("karpenter.sh/disrupted") || has_taint("karpenter.sh/disruption") {
            Some(Remover::Karpenter)
        } else if self.deleting {
            Some(Remover::Unknown)
        } else {
            None
        }
    }

    pub(crate) fn is_owned_by_karpenter(&self) -> bool {
        ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"].iter().any(|key| self.labels.get(key).is_some())
    }

    /// How much of an extended resource the Node offers.
    pub(crate) fn allocatable(&self, resource: &str) -> u64 {
        let found = self.resources.iter().find(|(name, _)| name == resource);
        found.map_or(0, |(_, amount)| *amount)
    }
}

fn condition<'n>(node: &'n core::Node, kind: &str) -> Option<&'n core::NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

/// An extended resource is one whose name has a domain outside `kubernetes.io`.
fn extended_resources(node: &core::Node) -> Box<[(String, u64)]> {
    let mut resources = Vec::new();
    for (name, quantity) in node.status.iter().flat_map(|status| status.allocatable.iter().flatten()) {
        let is_extended = name.contains('/') && !name.contains("kubernetes.io/");
        if is_extended
            && let Some(amount) = whole_quantity(&quantity.0)
            && amount > 0
        {
            resources.push((name.clone(), amount));
        }
    }
    resources.into()
}
