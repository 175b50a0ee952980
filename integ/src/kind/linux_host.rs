//! A worker that is a real Debian host, with dpkg, D-Bus and logind. What an administrator does on it goes in, and the count
//! of its boots and its agent's memory come out.

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::Command;

use super::cluster::docker;
use crate::{checkout_root, process::output};

#[derive(Clone, Copy)]
pub(super) struct LinuxHost<'a> {
    pub name: &'a str,
}

impl LinuxHost<'_> {
    /// Takes the simulator off the worker, gives it logind, and restarts it.
    pub async fn set_up(self) -> Result<()> {
        let scripts = checkout_root().join("scripts");
        if self.run("command -v dbus-daemon || true").await?.is_empty() {
            let folder = TempDir::new()?;
            let status = folder.path().join("status");
            docker(&["cp", &self.path("/var/lib/dpkg/status"), &status.to_string_lossy()]).await?;
            let suite = self.run(". /etc/os-release.debian; echo $VERSION_CODENAME").await?;
            let mut download = Command::new(scripts.join("download-debs"));
            output(download.arg(suite.trim()).arg(status).arg(folder.path()).arg("dbus")).await?;
            docker(&["cp", &folder.path().to_string_lossy(), &self.path("/opt/debs")]).await?;
        }
        docker(&["cp", &scripts.join("make-linux-node").to_string_lossy(), &self.path("/usr/local/bin/")]).await?;
        self.run("make-linux-node").await?;
        docker(&["update", "--restart=always", self.name]).await?;
        docker(&["restart", self.name]).await?;
        Ok(())
    }

    pub async fn run(self, script: &str) -> Result<String> {
        docker(&["exec", self.name, "sh", "-ec", script]).await
    }

    /// Starts to install a package that asks for a reboot. The install is a unit, since the host may reboot right after it.
    pub async fn install(self, package: &str) -> Result<()> {
        self.run(&format!("systemd-run --collect dpkg --install /opt/packages/{package}.deb")).await.map(drop)
    }

    pub async fn inhibit(self) -> Result<()> {
        self.run(
            "systemd-run --collect --unit=backup systemd-inhibit --what=shutdown --who=backup --why=copying sleep infinity
             until systemd-inhibit --list | grep -q backup; do sleep 0.1; done",
        )
        .await
        .map(drop)
    }

    pub async fn stop_inhibiting(self) -> Result<()> {
        self.run("systemctl stop --no-block backup").await.map(drop)
    }

    /// How often the host has rebooted since it was set up.
    pub async fn reboots(self) -> Result<usize> {
        Ok(self.run("cat /var/lib/boots").await?.lines().skip(1).count())
    }

    /// The agent's peak resident memory.
    pub async fn agent_peak_mib(self) -> Result<f64> {
        let status = self.run("cat /proc/$(pgrep --oldest --full '^/usr/bin/brupop-linux-agent')/status").await?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        Ok(kib.context("the agent's status has no peak")?.parse::<f64>()? / 1024.0)
    }

    /// A path on the host, as `docker cp` takes it.
    fn path(self, path: &str) -> String {
        format!("{}:{path}", self.name)
    }
}
