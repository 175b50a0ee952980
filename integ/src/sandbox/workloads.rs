//! How a scenario runs workloads. A [`Workload`] goes in, and the call returns when its pods are Ready.

use anyhow::Result;
use serde_json::Value;

use super::Sandbox;
use crate::{View, Workload};

impl Sandbox {
    /// Applies a workload, and waits until its pods are Ready.
    pub async fn deploy(&self, workload: Workload) -> Result<()> {
        self.apply(&workload.manifest()).await?;
        let is_ready = |view: &View| {
            let expected = workload.replicas().unwrap_or(view.nodes.len());
            view.ready_pods(&workload.name) == expected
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
        self.until(&format!("{} is Ready", workload.name), |view| view.ready_pods(&workload.name) == nodes.len()).await
    }

    /// How often a pod's container has restarted.
    pub fn restart_count(pod: &Value) -> u64 {
        pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or_default()
    }
}
