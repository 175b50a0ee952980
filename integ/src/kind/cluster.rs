//! A kind cluster whose three workers are simulated Bottlerocket hosts.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::store::{MOUNT, Store};
use crate::{Admin, LABEL, repository, tool, tools::output};

pub(super) const SIMULATOR_IMAGE: &str = "brupop-simulator:dev";

/// Dropping it deletes the cluster.
pub(super) struct Kind {
    name: String,
    folder: TempDir,
}

impl Kind {
    pub fn new() -> Result<Self> {
        let kind = Self { name: format!("brupop-{:06x}", fastrand::u32(..1 << 24)), folder: tempfile::tempdir()? };
        fs::create_dir(kind.store().0)?;
        Ok(kind)
    }

    pub fn store(&self) -> Store {
        Store(self.path("hosts"))
    }

    pub fn workers(&self) -> [String; 3] {
        ["", "2", "3"].map(|number| format!("{}-worker{number}", self.name))
    }

    pub fn control_plane(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    /// Creates the cluster, with `image` and the simulator on its nodes.
    pub async fn create(&self, image: &str) -> Result<Admin> {
        let mounts = json!([{"hostPath": self.store().0, "containerPath": MOUNT}]);
        let worker = json!({"role": "worker", "labels": {LABEL: "2.0.0"}, "extraMounts": mounts});
        let nodes = json!([{"role": "control-plane"}, worker, worker, worker]);
        let config = json!({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": nodes});
        let mut create = self.kind("create cluster --config=- --wait=3m")?;
        let node_image = std::env::var("KIND_NODE_IMAGE").ok().filter(|image| !image.is_empty());
        output(create.args(node_image.map(|image| format!("--image={image}"))), &config.to_string()).await?;

        let archive = self.path("images.tar");
        docker(&["save", "--output", &archive.to_string_lossy(), image, SIMULATOR_IMAGE]).await?;
        output(self.kind("load image-archive")?.arg(archive), "").await?;
        self.install_simulator().await?;

        let admin = Admin::connect(self.folder.path()).await?;
        admin.kubectl(&format!("config set-context --current --namespace={}", crate::NAMESPACE)).await?;
        Ok(admin)
    }

    /// The simulator must run before the kubelet does, so it is taken out of its image and given to systemd.
    async fn install_simulator(&self) -> Result<()> {
        let (holder, binary) = (format!("{}-simulator", self.name), self.path("brupop-simulator"));
        let binary = binary.to_string_lossy();
        docker(&["create", "--name", &holder, SIMULATOR_IMAGE]).await?;
        let copied = docker(&["cp", &format!("{holder}:/usr/bin/brupop-simulator"), &binary]).await;
        copied.and(docker(&["rm", &holder]).await)?;

        let unit = repository().join("integ/src/kind/brupop-simulator.service");
        for worker in self.workers() {
            docker(&["cp", &binary, &format!("{worker}:/usr/local/bin/")]).await?;
            docker(&["cp", &unit.to_string_lossy(), &format!("{worker}:/etc/systemd/system/")]).await?;
            docker(&["exec", &worker, "systemctl", "enable", "--now", "brupop-simulator"]).await?;
            docker(&["exec", &worker, "systemctl", "restart", "kubelet"]).await?;
        }
        Ok(())
    }

    /// Copies the logs of every node and pod out, and returns where they are.
    pub async fn keep_logs(&self) -> Result<PathBuf> {
        let kept = repository().join("target/kind-logs");
        let _ = fs::remove_dir_all(&kept);
        output(self.kind("export logs")?.arg(&kept), "").await.context("cannot export the logs")?;
        Ok(kept)
    }

    fn kind(&self, arguments: &str) -> Result<Command> {
        let mut kind = Command::new(tool("kind")?);
        // The user's own kubeconfig is never read or written.
        kind.env("KUBECONFIG", self.path("kubeconfig")).args(arguments.split_whitespace()).args(["--name", &self.name]);
        Ok(kind)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Kind {
    fn drop(&mut self) {
        let deleted = self.kind("delete cluster").and_then(|mut kind| Ok(kind.as_std_mut().output()?.status.success()));
        if !deleted.unwrap_or(false) {
            eprintln!("the cluster is left behind; run `kind delete cluster --name {}`", self.name);
        }
    }
}

pub(super) async fn docker(arguments: &[&str]) -> Result<String> {
    output(Command::new("docker").args(arguments), "").await
}
