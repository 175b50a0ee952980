//! The check of the PodDisruptionBudgets (PDBs). All of them go in, and a finding comes out for each that would refuse
//! an eviction even if all of its pods were healthy.

use anyhow::Result;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{ResourceExt, api::ListParams};
use planner::cluster::Pdb;
use serde_json::json;
use service::client::list;

use super::finding::Finding;
use crate::{cluster::Cluster, display::object_reference};

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for pdb in list(cluster.all::<PodDisruptionBudget>(), ListParams::default()).await? {
        if !Pdb::from(&pdb).never_allows {
            continue;
        }
        let namespace = pdb.namespace().unwrap_or_default();
        let name = pdb.name_any();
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
