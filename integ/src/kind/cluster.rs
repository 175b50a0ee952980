//! Creates and deletes a kind cluster whose three workers are simulated Bottlerocket hosts. The operator's image goes
//! in, and an administrator of the cluster comes out.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::store::{MOUNT, Store};
use crate::{
    Admin, MANAGED_LABEL, NAMESPACE, checkout_root,
    process::{output, output_with_input},
    tool,
};

pub(super) const SIMULATOR_IMAGE: &str = "brupop-simulator:dev";

/// A kind cluster, which is deleted when this is dropped.
pub(super) struct KindCluster {
    name: String,
    folder: TempDir,
}

impl KindCluster {
    /// Picks a name and makes the folders. [`Self::create`] starts the cluster.
    pub fn new() -> Result<Self> {
        let name = format!("brupop-{:06x}", fastrand::u32(..1 << 24));
        let cluster = Self { name, folder: tempfile::tempdir()? };
        fs::create_dir(cluster.store().folder)?;
        Ok(cluster)
    }

    pub fn store(&self) -> Store {
        Store { folder: self.path("hosts") }
    }

    /// The names that kind gives the workers' Nodes and containers.
    pub fn workers(&self) -> [String; 3] {
        ["", "2", "3"].map(|number| format!("{}-worker{number}", self.name))
    }

    pub fn control_plane(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    /// Creates the cluster, with `image` and the simulator on its nodes.
    pub async fn create(&self, image: &str) -> Result<Admin> {
        let mut create = self.kind("create cluster --config=- --wait=3m")?;
        if let Ok(node_image) = std::env::var("KIND_NODE_IMAGE")
            && !node_image.is_empty()
        {
            create.arg(format!("--image={node_image}"));
        }
        output_with_input(&mut create, &self.config().to_string()).await?;

        let archive = self.path("images.tar");
        docker(&["save", "--output", &archive.to_string_lossy(), image, SIMULATOR_IMAGE]).await?;
        output(self.kind("load image-archive")?.arg(archive)).await?;
        self.install_simulator().await?;

        let admin = Admin::connect(self.folder.path()).await?;
        admin.kubectl(&format!("config set-context --current --namespace={NAMESPACE}")).await?;
        Ok(admin)
    }

    fn config(&self) -> Value {
        let mount = json!({"hostPath": self.store().folder, "containerPath": MOUNT});
        let worker = json!({"role": "worker", "labels": {MANAGED_LABEL: "2.0.0"}, "extraMounts": [mount]});
        json!({
            "kind": "Cluster",
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "nodes": [{"role": "control-plane"}, worker, worker, worker],
        })
    }

    /// The simulator must run before the kubelet does, so it is taken out of its image and given to systemd.
    async fn install_simulator(&self) -> Result<()> {
        let binary = self.path("brupop-simulator");
        let binary = binary.to_string_lossy();
        let container = format!("{}-simulator", self.name);
        docker(&["create", "--name", &container, SIMULATOR_IMAGE]).await?;
        // The container is removed even if the copy fails.
        let copied = docker(&["cp", &format!("{container}:/usr/bin/brupop-simulator"), &binary]).await;
        let removed = docker(&["rm", &container]).await;
        copied?;
        removed?;

        let unit = checkout_root().join("integ/src/kind/brupop-simulator.service");
        for worker in self.workers() {
            docker(&["cp", &binary, &format!("{worker}:/usr/local/bin/")]).await?;
            docker(&["cp", &unit.to_string_lossy(), &format!("{worker}:/etc/systemd/system/")]).await?;
            // The simulator overwrites this file, and the story `linux` needs it back.
            docker(&["exec", &worker, "cp", "/etc/os-release", "/etc/os-release.debian"]).await?;
            docker(&["exec", &worker, "systemctl", "enable", "--now", "brupop-simulator"]).await?;
            docker(&["exec", &worker, "systemctl", "restart", "kubelet"]).await?;
        }
        Ok(())
    }

    /// Copies the logs of every node and pod out of the cluster, and returns their folder.
    pub async fn export_logs(&self) -> Result<PathBuf> {
        let folder = checkout_root().join("target/kind-logs");
        // The folder exists only if an earlier run has failed.
        fs::remove_dir_all(&folder).ok();
        output(self.kind("export logs")?.arg(&folder)).await.context("cannot export the logs")?;
        Ok(folder)
    }

    /// Returns whether the cluster was deleted. The call blocks, because `drop` cannot await.
    fn delete(&self) -> bool {
        let Ok(mut command) = self.kind("delete cluster") else { return false };
        command.as_std_mut().output().is_ok_and(|output| output.status.success())
    }

    /// A command that runs kind on this cluster.
    fn kind(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(tool("kind")?);
        // The user's own kubeconfig is never read or written.
        command.env("KUBECONFIG", self.path("kubeconfig"));
        command.args(arguments.split_whitespace()).args(["--name", &self.name]);
        Ok(command)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for KindCluster {
    fn drop(&mut self) {
        if !self.delete() {
            eprintln!("the cluster is left behind; run `kind delete cluster --name {}`", self.name);
        }
    }
}

pub(super) async fn docker(arguments: &[&str]) -> Result<String> {
    output(Command::new("docker").args(arguments)).await
}
