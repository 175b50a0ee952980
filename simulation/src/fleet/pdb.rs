//! A model of the disruption controller: the workloads and their pods go in, and PodDisruptionBudgets come out.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec, PodDisruptionBudgetStatus},
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};

use super::{cluster::Cluster, workload::WORKLOAD_NAMESPACE};

/// The counts in a PDB's status that decide whether a pod may be evicted.
pub struct PdbStatus {
    /// How many of the PDB's pods are Ready.
    pub current_healthy: usize,
    /// How many of the PDB's pods must stay Ready.
    pub desired_healthy: usize,
}

impl Cluster {
    /// The status of a workload's PDB, if the workload has one.
    pub fn pdb_status(&self, index: usize) -> Option<PdbStatus> {
        let workload = &self.workloads[index];
        if workload.is_per_node() {
            return None;
        }
        let max_unavailable = workload.spec.pdb_max_unavailable?;
        let desired_healthy = workload.spec.replicas.saturating_sub(max_unavailable);
        let current_healthy = self.pods.iter().filter(|pod| pod.workload == index && pod.is_ready()).count();
        Some(PdbStatus { current_healthy, desired_healthy })
    }

    /// Every PodDisruptionBudget in the cluster.
    pub fn pdbs(&self) -> Vec<PodDisruptionBudget> {
        (0..self.workloads.len()).filter_map(|workload| self.pdb_object(workload)).collect()
    }

    fn pdb_object(&self, workload: usize) -> Option<PodDisruptionBudget> {
        let PdbStatus { current_healthy, desired_healthy } = self.pdb_status(workload)?;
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
        let max_unavailable = workload.pdb_max_unavailable.map(|count| IntOrString::Int(count as i32));
        let spec =
            PodDisruptionBudgetSpec { selector: Some(selector), max_unavailable, ..PodDisruptionBudgetSpec::default() };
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
