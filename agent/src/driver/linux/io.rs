//! The I/O half of the Linux driver: a command goes in, and the host's files, its logind or the apiserver answer it.

use std::{fs, path::PathBuf};

use models::{linux::LinuxReport, protocol};
use reqwest::Method;
use serde::de::IgnoredAny;

use super::{
    check_command::CheckCommand,
    decide::Linux,
    host::{Command, CommandResult, LinuxHost},
    host_root::HostRoot,
    logind, packages, sentinel,
};
use crate::{
    apiserver::Apiserver,
    driver::{DriverIo, HostError},
    view::View,
};

pub(crate) struct LinuxIo {
    pub root: HostRoot,
    pub check: Check,
}

/// How to find out whether a reboot is due.
pub(crate) enum Check {
    Sentinels(Vec<PathBuf>),
    Command(CheckCommand),
}

impl LinuxIo {
    async fn obstacle(&self) -> Result<Option<String>, String> {
        match packages::held_lock(&self.root)? {
            Some(lock) => Ok(Some(lock)),
            None => logind::obstacle(&self.root.join(logind::SOCKET)).await,
        }
    }
}

impl DriverIo<Linux> for LinuxIo {
    async fn observe(&self) -> Result<LinuxHost, HostError> {
        let boot_id = read_kernel_value("/proc/sys/kernel/random/boot_id")?;
        let kernel = read_kernel_value("/proc/sys/kernel/osrelease")?;
        let obstacle = self.obstacle().await;
        Ok(LinuxHost { installed: packages::installed(&self.root, &kernel), boot_id, kernel, obstacle })
    }

    async fn execute(
        &self,
        command: Command,
        apiserver: &mut Apiserver,
        node_uid: &str,
    ) -> anyhow::Result<CommandResult> {
        match command {
            Command::Check => Ok(CommandResult::Checked(match &self.check {
                Check::Sentinels(sentinels) => sentinel::check(&self.root, sentinels),
                Check::Command(command) => command.run(&self.root).await,
            })),
            Command::Store(report) => {
                apiserver.call::<IgnoredAny>(node_uid, Method::PUT, protocol::LINUX_REPORT, &report).await?;
                Ok(CommandResult::Stored(report))
            }
        }
    }

    async fn reboot(&self) -> Result<(), HostError> {
        logind::reboot(&self.root.join(logind::SOCKET)).await
    }

    fn pass_on_changes(driver: &mut Linux, previous: &View, view: &View) {
        if view.linux_report() != previous.linux_report() {
            driver.see_stored(view.linux_report().cloned());
        }
        if let Some(node) = &view.node {
            driver.see_os(&node.os_image);
        }
    }

    fn log(command: &Command) {
        if let Command::Store(report) = command {
            let LinuxReport { obstacle, kernel, .. } = &**report;
            tracing::info!(need = ?report.need(), obstacle, kernel, "reporting the host's state");
        }
    }

    fn is_from_apiserver(result: &CommandResult) -> bool {
        matches!(result, CommandResult::Stored(_))
    }
}

fn read_kernel_value(path: &str) -> Result<String, HostError> {
    let text = fs::read_to_string(path).map_err(|error| HostError::Refused(format!("cannot read {path}: {error}")))?;
    Ok(text.trim().into())
}
