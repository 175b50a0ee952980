//! The check of the PodDisruptionBudgets (PDBs). All of them go in, and a finding comes out for each that would refuse
//! an eviction even if all of its pods were healthy, and no surge gives it one to spare.

use anyhow::Result;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{ResourceExt, api::ListParams};
use planner::{ClusterState, cluster::Pdb, forecast::pdbs_opened_by_surge};
use serde_json::json;
use service::client::list;

use super::finding::Finding;
use crate::{cluster::Cluster, display::object_reference};

pub(super) async fn check(cluster: &Cluster, state: &ClusterState) -> Result<Vec<Finding>> {
    let opened_by_surge = pdbs_opened_by_surge(state, service::now());
    let mut findings = Vec::new();
    for pdb in list(cluster.all::<PodDisruptionBudget>(), ListParams::default()).await? {
        let namespace = pdb.namespace().unwrap_or_default();
        let name = pdb.name_any();
        if !Pdb::from(&pdb).never_allows || opened_by_surge.contains(&(namespace.clone(), name.clone())) {
            continue;
        }
        let mut object = object_reference::<PodDisruptionBudget>(&name);
        object["namespace"] = json!(namespace);
        findings.push(Finding {
            problem: format!("{namespace}/{name} can never allow an eviction"),
            fix: "Add a replica or loosen it, unless an operator moves its pods when it sees a cordon.".to_owned(),
            objects: vec![object],
        });
    }
    Ok(findings)
}
