//! The checks of what the charts install. The CRDs, the Deployments and the trust bundle go in, and findings come out.

use anyhow::Result;
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::ConfigMap},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::CustomResourceExt;
use models::{
    names,
    operation::NodeOperation,
    policy::UpdatePolicy,
    shadow::{BottlerocketShadow, v1},
    time::{self, Span},
};
use serde_json::json;
use service::client::{self, with_timeout};

use super::finding::{Finding, REINSTALL};
use crate::cluster::{Cluster, has_ready_pod};

pub(super) const CONTROLLER_DEPLOYMENT: &str = "brupop-controller-deployment";
/// A certificate authority that expires within this time is a finding.
const EXPIRY_MARGIN: Span = Span::minutes(7 * 24 * 60);

struct ExpectedCrd {
    name: &'static str,
    /// A field that this operator's schema has, and an older CRD of the same name lacks.
    field: &'static str,
}

pub(super) async fn check_crds(cluster: &Cluster) -> Result<Vec<Finding>> {
    let expected = [
        ExpectedCrd { name: BottlerocketShadow::crd_name(), field: "admission" },
        ExpectedCrd { name: UpdatePolicy::crd_name(), field: "rollout" },
        ExpectedCrd { name: NodeOperation::crd_name(), field: "bootID" },
    ];
    let crds = cluster.all::<CustomResourceDefinition>();
    let mut findings = Vec::new();
    for ExpectedCrd { name, field } in expected {
        let stored = match with_timeout(crds.get_opt(name)).await {
            // A role that was written before NodeOperations existed names only the other two CRDs.
            Err(error) if client::has_code(&error, 403) && name == NodeOperation::crd_name() => continue,
            stored => stored?,
        };
        let problem = match stored {
            Some(crd) if has_field(&crd, field) => continue,
            Some(_) => format!("{name} is an older one, and drops this operator's fields"),
            None => format!("{name} is missing"),
        };
        findings.push(Finding::new(problem, "Install or upgrade the chart bottlerocket-shadow."));
    }
    Ok(findings)
}

/// Whether a CRD has a field of this name, at any depth and in any version.
fn has_field(crd: &CustomResourceDefinition, field: &str) -> bool {
    json!(crd.spec).to_string().contains(&format!("\"{field}\":"))
}

pub(super) async fn check_deployments(cluster: &Cluster) -> Result<Vec<Finding>> {
    let deployments = cluster.namespaced::<Deployment>();
    let namespace = &cluster.namespace;
    let mut findings = Vec::new();
    for name in [CONTROLLER_DEPLOYMENT, names::APISERVER] {
        let Some(deployment) = with_timeout(deployments.get_opt(name)).await? else {
            findings.push(Finding::new(format!("the Deployment {name} is missing"), REINSTALL));
            continue;
        };
        if !has_ready_pod(&deployment) {
            let fix = format!("`kubectl -n {namespace} describe deployment {name}` and its pods' logs say why.");
            findings.push(Finding::new(format!("{name} has no Ready pod"), fix));
        }
    }
    Ok(findings)
}

/// Shadows are stored as v2, so reading one as v1 makes Kubernetes call the conversion webhook.
pub(super) async fn check_conversion(cluster: &Cluster) -> Result<Vec<Finding>> {
    let shadows = cluster.namespaced::<v1::BottlerocketShadow>();
    let Err(error) = client::list_first(&shadows, 1).await else { return Ok(Vec::new()) };
    let problem = format!("shadows cannot be read as v1: {}", service::describe(&error));
    let fix = "Give both charts the same namespace and port. \
               If the control plane cannot reach pods, set apiserver.hostNetwork.";
    Ok(vec![Finding::new(problem, fix)])
}

/// Checks that the newest certificate authority is not about to expire, and that the conversion webhook trusts it.
pub(super) async fn check_certificates(cluster: &Cluster) -> Result<Vec<Finding>> {
    let trust = with_timeout(cluster.namespaced::<ConfigMap>().get_opt(names::TRUST)).await?;
    let trust_bundle = trust.and_then(|trust| trust.data?.remove(names::TRUST_KEY)).unwrap_or_default();
    let crd = with_timeout(cluster.all::<CustomResourceDefinition>().get(BottlerocketShadow::crd_name())).await?;
    let crd_bundle = webhook_ca_bundle(crd).unwrap_or_default();

    // An authority is recognised by the time at which it expires.
    let newest = service::expiries(trust_bundle.as_bytes()).into_iter().max();
    let problem = match newest {
        None => format!("the ConfigMap {} holds no authority", names::TRUST),
        Some(expiry) if expiry < service::now() + EXPIRY_MARGIN => {
            format!("the newest authority expires at {}", time::show(expiry))
        }
        Some(expiry) if !service::expiries(&crd_bundle).contains(&expiry) => {
            "the CRD's caBundle lacks the newest authority".to_owned()
        }
        Some(_) => return Ok(Vec::new()),
    };
    Ok(vec![Finding::new(problem, "The apiserver keeps this current; its log says why it does not.")])
}

fn webhook_ca_bundle(crd: CustomResourceDefinition) -> Option<Vec<u8>> {
    let client_config = crd.spec.conversion?.webhook?.client_config?;
    Some(client_config.ca_bundle?.0)
}
