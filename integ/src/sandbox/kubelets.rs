//! What a scenario can have the kubelets do.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Sandbox;
use crate::{Workload, view::is_ready};

impl Sandbox {
    /// Gives a node so many of `nvidia.com/gpu`.
    pub async fn add_gpus(&self, node: &str, count: u32) -> Result<()> {
        self.machine(node)?.offer_gpus(&self.cluster, count).await
    }

    /// Registers a CSI driver on a node.
    pub async fn add_csi_driver(&self, node: &str, driver: &str) -> Result<()> {
        let owner = self.node_as_owner(node);
        self.machine(node)?.register_csi_driver(&self.cluster, driver, owner).await
    }

    /// Runs a workload's pod as a static pod on every node, and waits until all are Ready.
    pub async fn deploy_static(&self, workload: Workload) -> Result<()> {
        let nodes: Vec<String> = self.view().nodes.keys().cloned().collect();
        for node in &nodes {
            let pod = workload.mirror_pod(node, self.node_as_owner(node));
            self.request("POST", "/api/v1/namespaces/default/pods", Some(pod)).await?;
        }
        self.until(&format!("{} is Ready", workload.name), |view| view.ready(&workload.name) == nodes.len()).await
    }

    /// Has the container of a workload's pod crash once, and waits until the pod is Ready again.
    pub async fn restart_container(&self, pod: &str) -> Result<()> {
        let before = self.view().pods.get(pod).map(Self::restart_count).context("no such pod")?;
        let patch = json!({"metadata": {"annotations": {"sandbox/restart": before.to_string()}}});
        self.request("PATCH", &format!("/api/v1/namespaces/default/pods/{pod}"), Some(patch)).await?;
        self.until(&format!("{pod} has restarted"), |view| {
            view.pods.get(pod).is_some_and(|pod| Self::restart_count(pod) > before && is_ready(pod))
        })
        .await
    }

    /// How often a pod's container has restarted.
    pub fn restart_count(pod: &Value) -> u64 {
        pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or_default()
    }

    fn node_as_owner(&self, node: &str) -> Value {
        let uid = self.view().node(node)["metadata"]["uid"].clone();
        json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "controller": true})
    }
}
