//! The Bottlerocket host's API. Unknown fields and values are tolerated, since hosts get newer than the agent.

mod client;

pub(crate) use client::HostClient;
use models::{protocol::HostSettings, version::Version};
use serde::Deserialize;

/// A host at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// What it runs.
    pub os: Os,
    /// Its update settings.
    pub settings: HostSettings,
    /// Its update status, or `None` while a command runs.
    pub status: Option<Status>,
}

/// The answer to `GET /os`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Os {
    /// The running version.
    pub version_id: Version,
    /// The variant, such as `aws-k8s-1.30`.
    #[serde(default)]
    pub variant_id: String,
    /// The architecture.
    #[serde(default)]
    pub arch: String,
}

/// The answer to `GET /updates/status`. After a boot there is none, which means the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Status {
    pub(crate) update_state: UpdateState,
    #[serde(default)]
    pub(crate) available_updates: Vec<Version>,
    pub(crate) chosen_update: Option<Image>,
    pub(crate) staging_partition: Option<Partition>,
    pub(crate) most_recent_command: Option<Ended>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum UpdateState {
    Staged,
    Ready,
    /// `Idle`, `Available`, or anything newer.
    #[default]
    #[serde(other)]
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Image {
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Partition {
    pub image: Image,
}

/// The last command that ended, whoever ran it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Ended {
    pub cmd_type: String,
    pub cmd_status: String,
    /// Only ever compared with itself: it is the host's clock.
    pub timestamp: String,
    pub stderr: Option<String>,
}

/// The host's asynchronous update commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    /// Check for updates.
    Refresh,
    /// Download one to the spare partition.
    Prepare,
    /// Make it the next to boot.
    Activate,
    /// Undo that.
    Deactivate,
}

impl Command {
    /// Its name in the host's status.
    pub fn name(self) -> &'static str {
        match self {
            Self::Refresh => "refresh",
            Self::Prepare => "prepare",
            Self::Activate => "activate",
            Self::Deactivate => "deactivate",
        }
    }
}

/// Why the host did not do as it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum HostError {
    /// Another command holds the lock.
    #[error("the host is busy with another command")]
    Busy,
    /// It said no, or something that makes no sense.
    #[error("{0}")]
    Refused(String),
    /// The request was never sent.
    #[error("{0}")]
    Unreachable(String),
    /// The request was sent, and may have been carried out.
    #[error("{0}")]
    NoAnswer(String),
}

impl Status {
    /// The version on the spare partition, by the host's account.
    pub(crate) fn staged(&self) -> Option<&Version> {
        self.staging_partition.as_ref().filter(|_| self.update_state != UpdateState::Nothing).map(|p| &p.image.version)
    }

    /// The version that the next boot would start, if that is not the running one.
    pub(crate) fn activated(&self) -> Option<&Version> {
        self.staged().filter(|_| self.update_state == UpdateState::Ready)
    }

    pub(crate) fn chosen(&self) -> Option<&Version> {
        self.chosen_update.as_ref().map(|image| &image.version)
    }
}

impl Ended {
    pub fn is(&self, command: Command) -> bool {
        self.cmd_type == command.name()
    }

    pub fn succeeded(&self) -> bool {
        self.cmd_status == "Success"
    }

    pub fn stderr(&self) -> &str {
        self.stderr.as_deref().unwrap_or_default()
    }

    /// Whether this activation failed for the state of the partition, which no wait will change.
    pub fn blames_partition(&self) -> bool {
        self.stderr().contains("Could not mark inactive partition")
    }

    /// Whether this prepare wrote `version`. The downloader chooses afresh, and its log alone tells what it chose.
    pub fn wrote(&self, version: &Version) -> bool {
        let named =
            self.stderr().split_once("Starting update to ").and_then(|(_, rest)| rest.split_whitespace().next());
        let named = named.and_then(|text| models::version::parse(text).ok());
        self.succeeded() && !self.stderr().contains("No update required") && named.is_none_or(|named| named == *version)
    }
}
