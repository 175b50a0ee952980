//! A pod goes in, and what it has in common with its replicas comes out. That part is stored once for all of them.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::{
    drain::{self, Role},
    names,
    selector::Labels,
    surge::{Attachment, Replica},
    text::fingerprint,
    time::Span,
};

use super::{Deployment, PdbKey, needs::Needs};

/// Kubernetes names replicas by adding this many characters to one prefix.
pub(super) const SUFFIX_LENGTH: usize = 5;
/// The kind in the workload name of a static pod, which has no controller.
pub(crate) const STATIC_POD: &str = "StaticPod";

/// Everything that a group of replicas has in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodGroup {
    pub namespace: String,
    /// The pods' name without its last [`SUFFIX_LENGTH`] characters.
    pub(super) name_prefix: String,
    pub labels: Labels,
    pub pdb_keys: Box<[PdbKey]>,
    pub role: Role,
    /// Whether these are the operator's own pods, its agents and placeholders included.
    pub belongs_to_operator: bool,
    /// Whether this is the controller of Brupop 1.4. It takes no Lease, so it would act beside this controller.
    pub is_old_controller: bool,
    /// Whether a pod keeps its name through a drain and a reboot: it stays on its node, or belongs to a StatefulSet.
    pub keeps_names: bool,
    /// The pods' controller, as `namespace/Kind/name`. Static pods of one name count as one workload on all nodes.
    pub workload: String,
    /// A fingerprint of the workload and of the version of its pod template.
    pub revision: u32,
    /// The pods' `terminationGracePeriodSeconds`.
    pub grace: Span,
    pub needs: Needs,
    /// The key of the pods' Deployment, if they have one.
    pub deployment: Option<Box<str>>,
    /// Whether a surge has detached the pods. They keep their `workload` meanwhile.
    pub attachment: Attachment,
}

impl PodGroup {
    pub(super) fn of(pod: &core::Pod, operator_namespace: &str) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let role = Role::of(pod, operator_namespace);
        let replica = Replica::of(pod).filter(|_| role == Role::Replica);
        let workload = match replica {
            Some(replica) => [&namespace, "ReplicaSet", replica.replica_set].join("/"),
            None => workload_of(pod, &namespace, role),
        };
        // A ReplicaSet is one revision already. StatefulSets and DaemonSets put the revision in a label.
        let revision_hash = pod.labels().get("controller-revision-hash").map_or("", String::as_str);
        let grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or_default();
        let labels = Labels::from(pod.labels());
        let is_in_operator_namespace = namespace == operator_namespace;
        let (name_prefix, _) = split_name(pod);
        Self {
            name_prefix: name_prefix.into(),
            pdb_keys: PdbKey::of_pod(&namespace, &labels),
            labels,
            role,
            belongs_to_operator: is_in_operator_namespace && pod.labels().contains_key(names::COMPONENT_LABEL),
            is_old_controller: is_in_operator_namespace && is_controller_without_lease(pod),
            keeps_names: role.stays() || !revision_hash.is_empty(),
            revision: fingerprint(&[&workload, revision_hash]) as u32,
            grace: Span::seconds(grace.unsigned_abs()),
            needs: Needs::of(pod, role),
            deployment: replica.map(|replica| Deployment::key(&namespace, replica.deployment).into()),
            attachment: replica.map_or(Attachment::Attached, |replica| replica.attachment),
            namespace,
            workload,
        }
    }
}

fn workload_of(pod: &core::Pod, namespace: &str, role: Role) -> String {
    if role == Role::Mirror {
        // The kubelet names a mirror pod after the static pod and the node.
        let name = pod.name_any();
        let static_pod = name.strip_suffix(node_of(pod)).unwrap_or(&name).trim_end_matches('-');
        return format!("{namespace}/{STATIC_POD}/{static_pod}");
    }
    workload_of_controller(pod).unwrap_or_default()
}

/// The pod's controller as `namespace/Kind/name`, if it has one.
pub(crate) fn workload_of_controller(pod: &core::Pod) -> Option<String> {
    let owner = drain::controller(pod)?;
    Some([pod.metadata.namespace.as_deref().unwrap_or_default(), &owner.kind, &owner.name].join("/"))
}

/// This operator's chart always gives the controller the variable `LEASE_DURATION`, and Brupop 1.4's never does.
fn is_controller_without_lease(pod: &core::Pod) -> bool {
    let component = pod.labels().get(names::COMPONENT_LABEL);
    let is_controller = component.is_some_and(|component| component == "brupop-controller");
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut variables = containers.flat_map(|container| container.env.iter().flatten());
    is_controller && !variables.any(|variable| variable.name == "LEASE_DURATION")
}

/// The name of the pod's node. It is empty for a pod that has not been scheduled.
pub(crate) fn node_of(pod: &core::Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

/// Splits the pod's name into the prefix that replicas share and the suffix that tells them apart.
pub(super) fn split_name(pod: &core::Pod) -> (&str, &str) {
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    name.split_at(name.ceil_char_boundary(name.len().saturating_sub(SUFFIX_LENGTH)))
}
