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
    host::{Host, HostClient},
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
}
