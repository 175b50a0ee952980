//! A policy's settings for a drain. The facts of a pod go in, and whether the policy skips or protects it comes out.

use std::hash::{Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::pod::Role;
use crate::{
    selector::{Labels, Selector},
    time::{Span, Time},
};

/// How to drain a node: the `drain` section of its policy, with the defaults filled in.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainRules {
    /// How long the evictions may take. A pod that is terminating still gets its whole grace period.
    pub timeout: Span,
    /// How long to try only the pods whose eviction is refused from the start, before the other pods are evicted.
    pub blocked_timeout: Span,
    /// After the cordon, how long the pods of Jobs may take to finish before evictions begin.
    pub wait_for_jobs: Span,
    /// How long before the cordon to take the node out of load balancers. Zero leaves load balancers alone.
    pub load_balancer_wait: Span,
    /// How long the node's volumes may take to detach. With zero, the drain does not wait for volumes.
    pub volume_detach_timeout: Span,
    /// Pods not to evict. They stay on the node, and restart with it.
    pub skip_pods: Option<LabelSelector>,
    /// Whether a pod that no controller would recreate blocks the drain.
    pub block_on_unmanaged: bool,
    /// Whether the annotation `karpenter.sh/do-not-disrupt` blocks the drain.
    pub respect_do_not_disrupt: bool,
}

// `Eq` and `Hash` cannot be derived, because `LabelSelector` has neither, although it holds only text.
impl Eq for DrainRules {}

impl Hash for DrainRules {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.timeout.hash(state);
        self.blocked_timeout.hash(state);
        self.load_balancer_wait.hash(state);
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
    /// Whether the policy leaves a pod with these labels on the node. An invalid selector skips no pod.
    pub fn skips(&self, labels: &Labels) -> bool {
        let Some(skip_pods) = &self.skip_pods else { return false };
        Selector::try_from(skip_pods).is_ok_and(|selector| selector.matches(labels))
    }

    /// Why the policy forbids evicting a pod, if it does. The text is worded to follow the pod's name.
    pub fn forbids(&self, role: Role, protected_until: Option<Time>, now: Time) -> Option<&'static str> {
        self.protection(role, protected_until, now).map(Protection::describe)
    }

    /// What protects a pod from eviction under the policy, if anything does.
    pub fn protection(&self, role: Role, protected_until: Option<Time>, now: Time) -> Option<Protection> {
        let is_protected = protected_until.is_some_and(|until| now < until);
        if self.respect_do_not_disrupt && is_protected {
            Some(Protection::Annotated)
        } else if self.block_on_unmanaged && role == Role::Unmanaged {
            Some(Protection::Unmanaged)
        } else {
            None
        }
    }
}

/// Why a policy forbids evicting a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// The pod has the annotation `karpenter.sh/do-not-disrupt`.
    Annotated,
    /// No controller would recreate the pod.
    Unmanaged,
}

impl Protection {
    /// The words for it, which follow the pod's name.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Annotated => "has the annotation karpenter.sh/do-not-disrupt",
            Self::Unmanaged => "has no controller that would recreate it, and drain.unmanagedPods is Block",
        }
    }
}
