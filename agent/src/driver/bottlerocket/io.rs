//! The I/O half of the Bottlerocket driver: a command goes in, and a request to the host or the apiserver goes out.

use std::path::Path;

use models::protocol;
use reqwest::Method;

use super::{
    command::{Command, CommandResult},
    state::Bottlerocket,
};
use crate::{
    apiserver::Apiserver,
    driver::{DriverIo, HostError},
    host::{Host, HostClient, UpdateCommand},
    view::View,
};

pub(crate) struct BottlerocketIo {
    client: HostClient,
}

impl BottlerocketIo {
    pub fn new(socket: &Path) -> reqwest::Result<Self> {
        Ok(Self { client: HostClient::new(socket)? })
    }
}

impl DriverIo<Bottlerocket> for BottlerocketIo {
    async fn observe(&self) -> Result<Host, HostError> {
        self.client.observe().await
    }

    async fn execute(
        &self,
        command: Command,
        apiserver: &mut Apiserver,
        node_uid: &str,
    ) -> anyhow::Result<CommandResult> {
        match command {
            Command::Run(update_command) => {
                let result = self.client.start(update_command).await;
                Ok(CommandResult::Started(update_command, result))
            }
            Command::Set(settings) => {
                let result = self.client.set(&settings).await;
                Ok(CommandResult::Set(result))
            }
            Command::Save(settings) => {
                let saved = apiserver.call(node_uid, Method::PUT, protocol::HOST_SETTINGS, &settings).await?;
                Ok(CommandResult::Saved(saved))
            }
            Command::Forget(settings) => {
                let saved = apiserver.call(node_uid, Method::DELETE, protocol::HOST_SETTINGS, &settings).await?;
                Ok(CommandResult::Saved(saved))
            }
        }
    }

    async fn reboot(&self) -> Result<(), HostError> {
        self.client.reboot().await
    }

    fn pass_on_changes(driver: &mut Bottlerocket, previous: &View, view: &View) {
        let saved_in = |view: &View| view.node.as_ref()?.saved_settings.clone();
        if let Some(saved) = saved_in(view)
            && saved_in(previous).as_ref() != Some(&saved)
        {
            driver.see_saved(saved);
        }
    }

    fn log(command: &Command) {
        match command {
            Command::Run(UpdateCommand::Refresh) | Command::Save(_) | Command::Forget(_) => {
                tracing::debug!(action = ?command);
            }
            Command::Run(update_command) => tracing::info!("asking the host to {}", update_command.name()),
            Command::Set(settings) => {
                tracing::info!(settings.version_lock, settings.ignore_waves, "changing the host's settings");
            }
        }
    }

    fn is_from_apiserver(result: &CommandResult) -> bool {
        matches!(result, CommandResult::Saved(_))
    }

    fn span_name(command: &Command) -> Option<String> {
        let Command::Run(update_command) = command else { return None };
        Some(format!("host {}", update_command.name()))
    }

    fn is_busy(host: &Host) -> bool {
        host.status.is_none()
    }
}
