//! The check of the PodDisruptionBudgets (PDBs). All of them go in, and a finding comes out for each that would refuse
//! an eviction even if all of its pods were healthy.

use anyhow::Result;
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, apimachinery::pkg::util::intstr::IntOrString};
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use service::client::list;

use super::finding::Finding;
use crate::{cluster::Cluster, display::object_reference};

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for pdb in list(cluster.all::<PodDisruptionBudget>(), ListParams::default()).await? {
        if !never_allows_eviction(&pdb) {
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

fn never_allows_eviction(pdb: &PodDisruptionBudget) -> bool {
    let Some(spec) = &pdb.spec else { return false };
    let Some(status) = &pdb.status else { return false };
    let pods = i64::from(status.expected_pods);
    let none_may_go = spec.max_unavailable.as_ref().is_some_and(|amount| pod_count(amount, pods) == 0);
    let all_must_stay = spec.min_available.as_ref().is_some_and(|amount| pod_count(amount, pods) >= pods);
    pods > 0 && (none_may_go || all_must_stay)
}

/// How many pods a count or a percentage of `total` comes to. Kubernetes rounds a percentage up.
fn pod_count(amount: &IntOrString, total: i64) -> i64 {
    match amount {
        IntOrString::Int(count) => i64::from(*count),
        IntOrString::String(text) => {
            let percent: i32 = text.trim_end_matches('%').parse().unwrap_or(0);
            (i64::from(percent) * total + 99) / 100
        }
    }
}
