//! When a PodDisruptionBudget (PDB) lets a pod be evicted. A PDB goes in, and an answer or a message comes out.
//!
//! [`crate::pdb`] tells which pods a PDB covers.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;

/// Whether the PDB has no Ready pod, so that only `unhealthyPodEvictionPolicy: AlwaysAllow` would let its pods be
/// evicted. False if the PDB has that setting already.
pub fn guards_only_unready_pods(budget: &PodDisruptionBudget) -> bool {
    if always_allows_unhealthy_pods(budget) {
        return false;
    }
    let Some(status) = &budget.status else { return false };
    status.current_healthy == 0 && status.expected_pods > 0
}

/// Whether Kubernetes evicts a running pod that is not Ready, even while the PDB allows no disruption.
pub fn lets_unready_go(budget: &PodDisruptionBudget) -> bool {
    if always_allows_unhealthy_pods(budget) {
        return true;
    }
    let Some(status) = &budget.status else { return false };
    status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy
}

fn always_allows_unhealthy_pods(pdb: &PodDisruptionBudget) -> bool {
    let Some(spec) = &pdb.spec else { return false };
    spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
}

/// The message for an eviction of `pod` that the PDB named `budget` refuses. If none of the PDB's pods is Ready, the
/// message also says what would help.
pub fn refused_by_budget(budget: &str, pod: &str, none_is_ready: bool) -> String {
    let advice = if none_is_ready {
        "; none of its pods is Ready, so repair them or set its unhealthyPodEvictionPolicy to AlwaysAllow"
    } else {
        ""
    };
    format!("PodDisruptionBudget {budget} allows no eviction of pod {pod}{advice}")
}
