//! What a drain needs to know of a pod. A Pod goes in, and its role or one fact about it comes out.

use k8s_openapi::{
    api::core::v1::{Pod, Toleration},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::ResourceExt;

use crate::{
    names,
    surge::Replica,
    time::{self, Span, Time},
};

/// Karpenter's annotation for a pod or a node that must not be disrupted.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// The annotation that the kubelet puts on the mirror pod of a static pod.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// The key of the taint that Kubernetes puts on a cordoned node.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The kind of a pod, which decides how a drain treats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// A DaemonSet's pod, which stays on the node and restarts with its host.
    Daemon,
    /// The mirror pod of a static pod, which stays on the node and restarts with its host.
    Mirror,
    /// A Job's pod, which ends by itself.
    Job,
    /// A pod of this operator's controller or apiserver.
    Operator,
    /// A pod that no controller would recreate.
    Unmanaged,
    /// A pod of any other controller, such as a ReplicaSet or a StatefulSet.
    Replica,
}

impl Role {
    /// The role of `pod`, in a cluster where this operator runs in `namespace`.
    pub fn of(pod: &Pod, namespace: &str) -> Self {
        if pod.annotations().contains_key(MIRROR_ANNOTATION) {
            return Self::Mirror;
        }
        let Some(owner) = controller(pod) else {
            // A pod that was detached for a surge has no owner, but its ReplicaSet has already replaced it.
            return if Replica::of(pod).is_some() { Self::Replica } else { Self::Unmanaged };
        };
        // The API group of a DaemonSet is not checked, because OpenKruise and others have DaemonSets of their own,
        // whose pods also come straight back after an eviction.
        if owner.kind == "DaemonSet" {
            return Self::Daemon;
        }
        if owner.api_version == "batch/v1" && owner.kind == "Job" {
            return Self::Job;
        }
        let is_in_operator_namespace = pod.metadata.namespace.as_deref() == Some(namespace);
        if is_in_operator_namespace && pod.labels().contains_key(names::COMPONENT_LABEL) {
            return Self::Operator;
        }
        Self::Replica
    }

    /// Whether a pod in this role is never evicted.
    pub fn stays(self) -> bool {
        matches!(self, Self::Daemon | Self::Mirror)
    }
}

/// The controlling owner of `pod`, which is the object that would recreate it.
pub fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// Whether `pod` has run to its end. A reboot takes nothing from such a pod, and evicting it would lose its logs.
pub fn is_finished(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

/// Whether `pod` is Ready and is not terminating.
pub fn is_ready(pod: &Pod) -> bool {
    if pod.metadata.deletion_timestamp.is_some() {
        return false;
    }
    let Some(status) = &pod.status else { return false };
    status.conditions.iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether `pod` has a system-critical priority class. Other pods may need such a pod, like a storage or network
/// driver, in order to stop cleanly.
pub fn is_critical(pod: &Pod) -> bool {
    let priority_class = pod.spec.as_ref().and_then(|spec| spec.priority_class_name.as_deref());
    matches!(priority_class, Some("system-node-critical" | "system-cluster-critical"))
}

/// Until when `karpenter.sh/do-not-disrupt` protects `pod`. The annotation's value is `true`, which protects the pod
/// for ever, or a duration that counts from the pod's start.
pub fn protected_until(pod: &Pod) -> Option<Time> {
    let value = pod.annotations().get(DO_NOT_DISRUPT)?;
    if value == "true" {
        return Some(Time::MAX_UTC);
    }
    let duration: Span = value.parse().ok()?;
    let start_time = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    match start_time {
        Some(start_time) => Some(time::from_kubernetes(start_time) + duration),
        None => Some(Time::MAX_UTC),
    }
}

/// Whether the replacement of `pod` can land on the same node in spite of a cordon.
pub fn ignores_cordon(pod: &Pod) -> bool {
    if bypasses_scheduler(pod) {
        return true;
    }
    let Some(spec) = &pod.spec else { return false };
    spec.tolerations.iter().flatten().any(tolerates_cordon)
}

/// Whether the template of `pod` sets `spec.nodeName`. The field then has a field manager, whereas a binding by the
/// scheduler leaves none.
fn bypasses_scheduler(pod: &Pod) -> bool {
    let mut field_sets = pod.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    field_sets.any(|fields| fields.0["f:spec"].get("f:nodeName").is_some())
}

fn tolerates_cordon(toleration: &Toleration) -> bool {
    // An empty key matches every key, and an empty effect matches every effect.
    let key = toleration.key.as_deref().unwrap_or_default();
    let effect = toleration.effect.as_deref().unwrap_or_default();
    matches!(key, "" | CORDON_TAINT) && matches!(effect, "" | "NoSchedule")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn pod(metadata: Value, spec: Value) -> Pod {
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn owned_by(api_version: &str, kind: &str, controller: bool) -> Value {
        json!({"namespace": "shop", "ownerReferences": [
            {"apiVersion": api_version, "kind": kind, "name": "x", "uid": "1", "controller": controller}
        ]})
    }

    #[test]
    fn roles_follow_the_controlling_owner() {
        let role = |metadata| Role::of(&pod(metadata, json!({})), "brupop");
        assert_eq!(role(owned_by("apps/v1", "DaemonSet", true)), Role::Daemon);
        assert_eq!(role(owned_by("apps/v1", "DaemonSet", false)), Role::Unmanaged);
        assert_eq!(role(owned_by("batch/v1", "Job", true)), Role::Job);
        assert_eq!(role(json!({"annotations": {"kubernetes.io/config.mirror": ""}})), Role::Mirror);
    }

    #[test]
    fn the_component_label_counts_only_in_the_operators_namespace() {
        let mut metadata = owned_by("apps/v1", "ReplicaSet", true);
        metadata["labels"] = json!({names::COMPONENT_LABEL: "apiserver"});
        let pod = pod(metadata, json!({}));
        assert_eq!(Role::of(&pod, "brupop"), Role::Replica);
        assert_eq!(Role::of(&pod, "shop"), Role::Operator);
    }

    #[test]
    fn only_a_toleration_of_the_cordon_ignores_it() {
        let ignores = |toleration| ignores_cordon(&pod(json!({}), json!({"tolerations": [toleration]})));
        assert!(ignores(json!({"operator": "Exists"})));
        assert!(ignores(json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"})));
        assert!(!ignores(json!({"operator": "Exists", "effect": "NoExecute"})));
        assert!(!ignores(json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"})));
    }

    #[test]
    fn do_not_disrupt_may_be_a_duration_from_the_start() {
        let until = |value| {
            let mut pod = pod(json!({"annotations": {DO_NOT_DISRUPT: value}}), json!({}));
            pod.status = serde_json::from_value(json!({"startTime": "2026-01-01T00:00:00Z"})).unwrap();
            protected_until(&pod)
        };
        assert_eq!(until("true"), Some(Time::MAX_UTC));
        assert_eq!(until("30m"), "2026-01-01T00:30:00Z".parse().ok());
        assert_eq!(until("false"), None);
    }
}
