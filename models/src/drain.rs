//! Which pods a drain moves, and within what time.

use k8s_openapi::{
    api::{
        core::v1::{Pod, Toleration},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference},
};
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    names,
    selector::{Labels, Selector},
    time::{self, Span, Time},
};

/// Karpenter's annotation for a pod or a node that must be left alone.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// The condition that a shadow has after a drain moved every other pod in vain. Its message lists the obstacles.
pub const MOVED_IN_VAIN: &str = "DrainedInVain";

/// How to drain a node: the `drain` section of its policy, with the defaults filled in.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainRules {
    /// How long the evictions may take. A pod's grace period may run past it.
    pub timeout: Span,
    /// How long to try pods that are refused from the start.
    pub blocked_timeout: Span,
    /// How long to let the pods of Jobs finish.
    pub wait_for_jobs: Span,
    /// How long to give load balancers to drop the node. Zero leaves them alone.
    pub load_balancer_wait: Span,
    /// How long volumes may take to detach. Zero does not wait.
    pub volume_detach_timeout: Span,
    /// Pods to leave on the node.
    pub skip_pods: Option<LabelSelector>,
    /// Whether a pod that nothing would recreate blocks the drain.
    pub block_on_unmanaged: bool,
    /// Whether `karpenter.sh/do-not-disrupt` blocks the drain.
    pub respect_do_not_disrupt: bool,
}

// `LabelSelector` holds only text, but derives neither of these.
impl Eq for DrainRules {}
impl std::hash::Hash for DrainRules {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.timeout, self.blocked_timeout, self.load_balancer_wait).hash(state);
    }
}

impl Default for DrainRules {
    fn default() -> Self {
        Self {
            timeout: Span::minutes(15),
            blocked_timeout: Span::minutes(2),
            wait_for_jobs: Span::ZERO,
            load_balancer_wait: Span::ZERO,
            volume_detach_timeout: Span::minutes(2),
            skip_pods: None,
            block_on_unmanaged: false,
            respect_do_not_disrupt: true,
        }
    }
}

impl DrainRules {
    /// Whether the policy leaves a pod with these labels on the node.
    pub fn skips(&self, labels: &Labels) -> bool {
        let selector = self.skip_pods.as_ref().and_then(|selector| Selector::try_from(selector).ok());
        selector.is_some_and(|selector| selector.matches(labels))
    }

    /// Why the policy forbids evicting a pod, if it does, worded to follow the pod's name.
    pub fn forbids(&self, role: Role, protected_until: Option<Time>, now: Time) -> Option<&'static str> {
        if self.respect_do_not_disrupt && protected_until.is_some_and(|until| now < until) {
            Some("has the annotation karpenter.sh/do-not-disrupt")
        } else if self.block_on_unmanaged && role == Role::Unmanaged {
            Some("has no controller that would recreate it, and drain.unmanagedPods is Block")
        } else {
            None
        }
    }
}

/// What a pod is to a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// A DaemonSet's pod. It stays, and restarts with its host.
    Daemon,
    /// The mirror of a static pod. It stays too.
    Mirror,
    /// A Job's pod, which ends by itself.
    Job,
    /// The controller or the apiserver of this operator.
    Operator,
    /// A pod that nothing would recreate.
    Unmanaged,
    /// A replica of anything else.
    Replica,
}

impl Role {
    /// The role of `pod`, in a cluster whose operator runs in `namespace`.
    pub fn of(pod: &Pod, namespace: &str) -> Self {
        let ours =
            pod.metadata.namespace.as_deref() == Some(namespace) && pod.labels().contains_key(names::COMPONENT_LABEL);
        match controller(pod).map(|owner| (owner.api_version.as_str(), owner.kind.as_str())) {
            _ if pod.annotations().contains_key("kubernetes.io/config.mirror") => Self::Mirror,
            // By kind alone: OpenKruise and others have DaemonSets of their own, whose pods come straight back.
            Some((_, "DaemonSet")) => Self::Daemon,
            Some(("batch/v1", "Job")) => Self::Job,
            Some(_) if ours => Self::Operator,
            Some(_) => Self::Replica,
            None => Self::Unmanaged,
        }
    }

    /// Whether a pod in this role is never evicted.
    pub fn stays(self) -> bool {
        matches!(self, Self::Daemon | Self::Mirror)
    }
}

/// The object that would recreate `pod`.
pub fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// Whether `pod` has run to its end. A reboot takes nothing from such a pod, and evicting it would lose its logs.
pub fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// Whether `pod` is Ready, and not on its way out.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|c| c.type_ == "Ready" && c.status == "True")
}

/// Whether `budget` has no Ready pod, and would let its pods go if it were told to allow unhealthy ones.
pub fn guards_only_unready_pods(budget: &PodDisruptionBudget) -> bool {
    !allows_unhealthy(budget)
        && budget.status.as_ref().is_some_and(|own| own.current_healthy == 0 && own.expected_pods > 0)
}

/// Whether Kubernetes evicts a running pod that is not Ready even while `budget` allows no disruption.
pub fn lets_unready_go(budget: &PodDisruptionBudget) -> bool {
    let Some(status) = &budget.status else { return allows_unhealthy(budget) };
    allows_unhealthy(budget) || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy)
}

fn allows_unhealthy(budget: &PodDisruptionBudget) -> bool {
    budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref()) == Some("AlwaysAllow")
}

/// Says that a budget refuses the eviction of a pod, and what would help if none of its pods is Ready.
pub fn refused_by_budget(budget: &str, pod: &str, none_is_ready: bool) -> String {
    let advice = "; none of its pods is Ready, so repair them or set its unhealthyPodEvictionPolicy to AlwaysAllow";
    format!("budget {budget} allows no eviction of pod {pod}{}", if none_is_ready { advice } else { "" })
}

/// Whether others may need `pod` in order to stop cleanly, as they do a storage or network driver.
pub fn is_critical(pod: &Pod) -> bool {
    let class = pod.spec.as_ref().and_then(|spec| spec.priority_class_name.as_deref());
    matches!(class, Some("system-node-critical" | "system-cluster-critical"))
}

/// Until when `karpenter.sh/do-not-disrupt` protects `pod`. The value is `true`, or a duration from the pod's start.
pub fn protected_until(pod: &Pod) -> Option<Time> {
    let value = pod.annotations().get(DO_NOT_DISRUPT)?;
    if value == "true" {
        return Some(Time::MAX_UTC);
    }
    let span: Span = value.parse().ok()?;
    let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    Some(started.map_or(Time::MAX_UTC, |started| time::from_kubernetes(started) + span))
}

/// Whether a cordon does not keep the replacement of `pod` off the node.
pub fn ignores_cordon(pod: &Pod) -> bool {
    let tolerates = |toleration: &Toleration| {
        let key = toleration.key.as_deref().unwrap_or_default();
        let effect = toleration.effect.as_deref().unwrap_or_default();
        ["", "node.kubernetes.io/unschedulable"].contains(&key) && ["", "NoSchedule"].contains(&effect)
    };
    // A binding by the scheduler leaves no manager on the field; a template that names the node does.
    let names_its_node = pod.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    let names_its_node = names_its_node.into_iter().any(|fields| fields.0["f:spec"].get("f:nodeName").is_some());
    names_its_node || pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).any(tolerates)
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
    fn our_label_in_another_namespace_earns_nothing() {
        let mut metadata = owned_by("apps/v1", "ReplicaSet", true);
        metadata["labels"] = json!({names::COMPONENT_LABEL: "apiserver"});
        let pod = pod(metadata, json!({}));
        assert_eq!((Role::of(&pod, "brupop"), Role::of(&pod, "shop")), (Role::Replica, Role::Operator));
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
