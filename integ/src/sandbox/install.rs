//! How a scenario installs and configures the operator. Chart values and policies go in, and are applied to the
//! cluster.

use anyhow::Result;
use serde_json::Value;

use super::Sandbox;
use crate::{OPERATOR_CHART, View, objects};

impl Sandbox {
    /// Renders a chart with the scenario's values and applies it, as a GitOps tool does.
    pub async fn install(&self, chart: &str) -> Result<()> {
        let values = self.values.borrow().clone();
        self.install_with(chart, &values).await
    }

    /// Runs a Helm command that takes a release and a chart, with the scenario's values. Returns all that Helm printed.
    pub async fn helm(&self, command: &str, chart: &str) -> Result<String> {
        let values = self.values.borrow().clone();
        self.helm_with(command, chart, &values).await
    }

    /// Changes a top-level value of the operator's chart, and applies the chart again.
    pub async fn upgrade(&self, key: &str, value: impl Into<Value>) -> Result<()> {
        self.values.borrow_mut()[key] = value.into();
        self.observer().chart_values_changed(self.values.borrow().clone());
        self.install(OPERATOR_CHART).await
    }

    /// Applies a policy whose spec is given as YAML, and waits until the controller has seen it. Returns what kubectl
    /// printed.
    pub async fn apply_policy(&self, name: &str, spec: &str) -> Result<String> {
        let manifest = format!(
            "apiVersion: brupop.bottlerocket.aws/v1\n\
             kind: UpdatePolicy\n\
             metadata: {{name: {name}}}\n\
             spec: {spec}"
        );
        let printed = self.apply(&manifest).await?;

        let path = format!("/apis/brupop.bottlerocket.aws/v1/updatepolicies/{name}");
        let stored = self.request("GET", &path, None).await?;
        let is_observed =
            |view: &View| view.policy_status(name)["observedGeneration"] == stored["metadata"]["generation"];
        self.until(&format!("policy {name} is seen"), is_observed).await?;
        Ok(printed)
    }

    /// Scales one of the operator's Deployments, and waits until it has that many pods, all Ready.
    pub async fn scale(&self, deployment: &str, replicas: usize) -> Result<()> {
        self.kubectl(&format!("scale deployment {deployment} --replicas={replicas}")).await?;
        let is_scaled = |view: &View| {
            let pods: Vec<_> = view.pods.iter().filter(|(name, _)| name.starts_with(deployment)).collect();
            pods.len() == replicas && pods.iter().all(|(_, pod)| objects::is_ready(pod))
        };
        self.until(&format!("{deployment} has {replicas} pods"), is_scaled).await
    }
}
