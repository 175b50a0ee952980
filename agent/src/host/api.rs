//! The answers of a Bottlerocket host's API: JSON goes in, and the facts that the driver needs come out.
//!
//! Unknown fields and values are tolerated, since a host can be newer than its agent.

use models::{protocol::HostSettings, version::Version};
use serde::Deserialize;

/// A host at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// The operating system that the host runs.
    pub os: Os,
    /// The host's update settings.
    pub settings: HostSettings,
    /// The host's update status, or `None` while an update command runs.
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
    /// The architecture, such as `x86_64`.
    #[serde(default)]
    pub arch: String,
}

/// The answer to `GET /updates/status`. A host that has just booted has no status, which reads as the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Status {
    update_state: UpdateState,
    #[serde(default)]
    pub(crate) available_updates: Vec<Version>,
    pub(crate) chosen_update: Option<Image>,
    staging_partition: Option<Partition>,
    pub(crate) most_recent_command: Option<Ended>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
enum UpdateState {
    /// An update is on the spare partition.
    Staged,
    /// The update on the spare partition is activated.
    Ready,
    /// The state is `Idle`, `Available`, or one that is newer than the agent.
    #[default]
    #[serde(other)]
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Image {
    version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Partition {
    image: Image,
}

/// The update command that ended last, whoever ran it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Ended {
    cmd_type: String,
    cmd_status: String,
    /// The time comes from the host's clock, so it is only ever compared with another such timestamp.
    pub timestamp: String,
    stderr: Option<String>,
}

/// A command that the host runs in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UpdateCommand {
    /// Check for updates.
    Refresh,
    /// Download the chosen update to the spare partition.
    Prepare,
    /// Make the spare partition the next to boot.
    Activate,
    /// Make the running partition the next to boot again.
    Deactivate,
}

impl UpdateCommand {
    /// The command's name in the host's status.
    pub fn name(self) -> &'static str {
        match self {
            Self::Refresh => "refresh",
            Self::Prepare => "prepare",
            Self::Activate => "activate",
            Self::Deactivate => "deactivate",
        }
    }

    /// The path of the `POST` that starts the command.
    pub fn path(self) -> &'static str {
        match self {
            Self::Refresh => "/actions/refresh-updates",
            Self::Prepare => "/actions/prepare-update",
            Self::Activate => "/actions/activate-update",
            Self::Deactivate => "/actions/deactivate-update",
        }
    }
}

impl Status {
    /// The version on the spare partition, according to the host.
    pub(crate) fn staged(&self) -> Option<&Version> {
        if self.update_state == UpdateState::Nothing {
            return None;
        }
        let partition = self.staging_partition.as_ref()?;
        Some(&partition.image.version)
    }

    /// The version that the next boot would start, if that is not the running one.
    pub(crate) fn activated(&self) -> Option<&Version> {
        if self.update_state == UpdateState::Ready { self.staged() } else { None }
    }

    /// The version that the host would download.
    pub(crate) fn chosen(&self) -> Option<&Version> {
        self.chosen_update.as_ref().map(|image| &image.version)
    }
}

impl Ended {
    pub fn is(&self, command: UpdateCommand) -> bool {
        self.cmd_type == command.name()
    }

    pub fn succeeded(&self) -> bool {
        self.cmd_status == "Success"
    }

    pub fn stderr(&self) -> &str {
        self.stderr.as_deref().unwrap_or_default()
    }

    /// Whether this activation failed because of the state of the partition, which no wait will change.
    pub fn blames_partition(&self) -> bool {
        self.stderr().contains("Could not mark inactive partition")
    }

    /// Whether this prepare wrote `version`. The downloader chooses afresh, and only its log tells what it chose.
    pub fn wrote(&self, version: &Version) -> bool {
        if !self.succeeded() || self.stderr().contains("No update required") {
            return false;
        }
        self.logged_version().is_none_or(|logged| logged == *version)
    }

    fn logged_version(&self) -> Option<Version> {
        let (_, rest) = self.stderr().split_once("Starting update to ")?;
        let word = rest.split_whitespace().next()?;
        models::version::parse(word).ok()
    }
}
