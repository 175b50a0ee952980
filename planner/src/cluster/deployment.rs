//! A Deployment goes in, and what decides whether its pods may be surged comes out.

use k8s_openapi::{api::apps::v1 as apps, apimachinery::pkg::util::intstr::IntOrString};
use kube::ResourceExt;
use models::selector::Labels;

/// A Deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deployment {
    /// The labels of the pod template and of the Deployment itself, which win.
    pub(crate) labels: Labels,
    pub(crate) replicas: usize,
    /// Whether the strategy is `Recreate`.
    pub(crate) is_recreated: bool,
    pub(crate) has_zero_max_surge: bool,
    /// Whether some of the pods are of an older revision.
    pub(crate) is_rolling_out: bool,
}

impl Deployment {
    /// The key of a Deployment in the cluster's state.
    pub fn key(namespace: &str, name: &str) -> String {
        format!("{namespace}/{name}")
    }
}

impl From<&apps::Deployment> for Deployment {
    fn from(deployment: &apps::Deployment) -> Self {
        let spec = deployment.spec.as_ref();
        let mut labels = spec.and_then(|spec| spec.template.metadata.as_ref()?.labels.clone()).unwrap_or_default();
        labels.extend(deployment.labels().clone());

        let strategy = spec.and_then(|spec| spec.strategy.as_ref());
        let max_surge = strategy.and_then(|strategy| strategy.rolling_update.as_ref()?.max_surge.as_ref());
        let status = deployment.status.as_ref();
        Self {
            labels: Labels::from(&labels),
            replicas: spec.and_then(|spec| spec.replicas).unwrap_or(1).try_into().unwrap_or(0),
            is_recreated: strategy.is_some_and(|strategy| strategy.type_.as_deref() == Some("Recreate")),
            has_zero_max_surge: max_surge.is_some_and(|amount| match amount {
                IntOrString::Int(count) => *count == 0,
                IntOrString::String(percent) => percent == "0%",
            }),
            is_rolling_out: status
                .is_some_and(|status| status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0)),
        }
    }
}
