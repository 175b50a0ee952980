//! How a scenario runs workloads. A [`Workload`] goes in, and the call returns when its pods are Ready.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Sandbox;
use crate::{View, Workload, objects};

impl Sandbox {
    /// Applies a workload, and waits until its pods are Ready.
    pub async fn deploy(&self, workload: Workload) -> Result<()> {
        self.apply(&workload.manifest()).await?;
        let is_ready = |view: &View| {
            let expected = workload.replicas().unwrap_or(view.nodes.len());
            view.ready(&workload.name) == expected
        };
        self.until(&format!("{} is Ready", workload.name), is_ready).await
    }

    /// Runs a workload's pod as a static pod on every node, and waits until all are Ready.
    pub async fn deploy_static(&self, workload: Workload) -> Result<()> {
        let nodes: Vec<String> = self.view().nodes.keys().cloned().collect();
        for node in &nodes {
            let pod = workload.mirror_pod(node, self.node_owner_reference(node));
            self.request("POST", "/api/v1/namespaces/default/pods", Some(pod)).await?;
        }
        self.until(&format!("{} is Ready", workload.name), |view| view.ready(&workload.name) == nodes.len()).await
    }

    /// Has the container of a workload's pod crash once, and waits until the pod is Ready again.
    pub async fn restart_container(&self, name: &str) -> Result<()> {
        let restarts_before = self.view().pods.get(name).map(Self::restart_count).context("no such pod")?;
        let patch = json!({"metadata": {"annotations": {"sandbox/restart": restarts_before.to_string()}}});
        self.request("PATCH", &format!("/api/v1/namespaces/default/pods/{name}"), Some(patch)).await?;

        let has_restarted = |view: &View| {
            let Some(pod) = view.pods.get(name) else { return false };
            Self::restart_count(pod) > restarts_before && objects::is_ready(pod)
        };
        self.until(&format!("{name} has restarted"), has_restarted).await
    }

    /// How often a pod's container has restarted.
    pub fn restart_count(pod: &Value) -> u64 {
        pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or_default()
    }
}
