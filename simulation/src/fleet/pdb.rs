//! A model of the disruption controller: the workloads and their pods go in, and PodDisruptionBudgets come out.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec, PodDisruptionBudgetStatus},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};

use super::{cluster::Cluster, workload::WORKLOAD_NAMESPACE};

impl Cluster {
    /// The `currentHealthy` and the `desiredHealthy` of a workload's PDB, if the workload has one.
    pub fn budget_state(&self, index: usize) -> Option<(usize, usize)> {
        let workload = &self.workloads[index];
        if workload.is_per_node() {
            return None;
        }
        let max_unavailable = workload.spec.pdb_max_unavailable?;
        let desired_healthy = workload.spec.replicas.saturating_sub(max_unavailable);
        let current_healthy = self.pods.iter().filter(|pod| pod.workload == index && pod.is_ready()).count();
        Some((current_healthy, desired_healthy))
    }

    /// Every PodDisruptionBudget in the cluster.
    pub fn budgets(&self) -> Vec<PodDisruptionBudget> {
        (0..self.workloads.len()).filter_map(|workload| self.pdb_object(workload)).collect()
    }

    fn pdb_object(&self, workload: usize) -> Option<PodDisruptionBudget> {
        let (current_healthy, desired_healthy) = self.budget_state(workload)?;
        let workload = &self.workloads[workload].spec;
        let metadata = ObjectMeta {
            name: Some(workload.name.into()),
            namespace: Some(WORKLOAD_NAMESPACE.into()),
            // The generation has to change when the spec does, and `maxUnavailable` is all that can change.
            generation: workload.pdb_max_unavailable.map(|max_unavailable| max_unavailable as i64),
            ..ObjectMeta::default()
        };
        let labels = BTreeMap::from([("app".to_owned(), workload.name.to_owned())]);
        let selector = LabelSelector { match_labels: Some(labels), match_expressions: None };
        let spec = PodDisruptionBudgetSpec { selector: Some(selector), ..PodDisruptionBudgetSpec::default() };
        let status = PodDisruptionBudgetStatus {
            disruptions_allowed: current_healthy.saturating_sub(desired_healthy) as i32,
            current_healthy: current_healthy as i32,
            desired_healthy: desired_healthy as i32,
            expected_pods: workload.replicas as i32,
            ..PodDisruptionBudgetStatus::default()
        };
        Some(PodDisruptionBudget { metadata, spec: Some(spec), status: Some(status) })
    }
}
