//! The check of the operator's permissions. A sample of them goes to Kubernetes as SubjectAccessReviews, and a finding
//! comes out for each that is denied.

use anyhow::Result;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use models::names::GROUP;
use serde_json::json;
use service::client::{post_params, with_timeout};

use self::Scope::{ClusterWide, Namespaced};
use super::finding::{Finding, REINSTALL};
use crate::cluster::Cluster;

/// The name of Kubernetes' core API group.
const CORE: &str = "";

const PERMISSIONS: [Permission; 17] = [
    Permission::new("agent", "watch", CORE, "nodes", ClusterWide),
    Permission::new("agent", "watch", GROUP, "bottlerocketshadows", Namespaced),
    Permission::new("agent", "watch", GROUP, "nodeoperations", ClusterWide),
    Permission::new("apiserver", "patch", GROUP, "nodeoperations/status", ClusterWide),
    Permission::new("apiserver", "create", "authentication.k8s.io", "tokenreviews", ClusterWide),
    Permission::new("apiserver", "patch", CORE, "nodes", ClusterWide),
    Permission::new("apiserver", "create", CORE, "pods/eviction", ClusterWide),
    Permission::new("apiserver", "patch", GROUP, "bottlerocketshadows/status", Namespaced),
    Permission::new("controller", "patch", CORE, "nodes", ClusterWide),
    Permission::new("controller", "patch", CORE, "nodes/status", ClusterWide),
    Permission::new("controller", "watch", GROUP, "nodeoperations", ClusterWide),
    Permission::new("controller", "watch", CORE, "pods", ClusterWide),
    Permission::new("controller", "watch", CORE, "persistentvolumes", ClusterWide),
    Permission::new("controller", "watch", "apps", "daemonsets", ClusterWide),
    Permission::new("controller", "watch", "storage.k8s.io", "csinodes", ClusterWide),
    Permission::new("controller", "watch", GROUP, "updatepolicies", ClusterWide),
    Permission::new("controller", "patch", GROUP, "bottlerocketshadows", Namespaced),
];

/// Something that one of the operator's programs must be allowed to do.
struct Permission {
    program: &'static str,
    verb: &'static str,
    group: &'static str,
    /// A resource, or `resource/subresource`.
    resource: &'static str,
    scope: Scope,
}

#[derive(Clone, Copy)]
enum Scope {
    ClusterWide,
    /// In the operator's namespace.
    Namespaced,
}

impl Permission {
    const fn new(
        program: &'static str,
        verb: &'static str,
        group: &'static str,
        resource: &'static str,
        scope: Scope,
    ) -> Self {
        Self { program, verb, group, resource, scope }
    }
}

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for permission in PERMISSIONS {
        if !is_allowed(cluster, &permission).await? {
            let Permission { program, verb, resource, .. } = permission;
            findings.push(Finding::new(format!("the {program} may not {verb} {resource}"), REINSTALL));
        }
    }
    Ok(findings)
}

async fn is_allowed(cluster: &Cluster, permission: &Permission) -> Result<bool> {
    let user = format!("system:serviceaccount:{}:brupop-{}-service-account", cluster.namespace, permission.program);
    let (resource, subresource) = permission.resource.split_once('/').unwrap_or((permission.resource, ""));
    let namespace = match permission.scope {
        ClusterWide => "",
        Namespaced => cluster.namespace.as_str(),
    };
    let attributes = json!({
        "verb": permission.verb,
        "group": permission.group,
        "resource": resource,
        "subresource": subresource,
        "namespace": namespace,
    });
    let review: SubjectAccessReview =
        serde_json::from_value(json!({"spec": {"user": user, "resourceAttributes": attributes}}))?;
    let answer = with_timeout(cluster.all::<SubjectAccessReview>().create(&post_params(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
