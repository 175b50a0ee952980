//! A PodDisruptionBudget.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use models::selector::Selector;

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The generation of its spec.
    pub generation: i64,
    /// Its pods. With no selector it has none.
    pub selector: Option<Selector>,
    /// How many of them may be evicted now.
    pub allowed: u32,
    /// Whether one that is not Ready may be evicted all the same.
    pub lets_unready_go: bool,
}

impl From<&PodDisruptionBudget> for Budget {
    fn from(budget: &PodDisruptionBudget) -> Self {
        let (spec, status) = (budget.spec.clone().unwrap_or_default(), budget.status.clone().unwrap_or_default());
        Self {
            generation: budget.metadata.generation.unwrap_or_default(),
            selector: spec.selector.as_ref().map(Selector::widest),
            allowed: status.disruptions_allowed.try_into().unwrap_or(0),
            lets_unready_go: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || status.current_healthy >= status.desired_healthy,
        }
    }
}
