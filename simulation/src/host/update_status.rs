//! A host's update commands, and the status that they leave behind for `GET /updates/status`.

use semver::Version;
use serde::{Deserialize, Serialize};

/// An update command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Reads the repository, and chooses a version.
    Refresh,
    /// Downloads an image into the spare partition set.
    Prepare,
    /// Makes the spare partition set the next to boot.
    Activate,
    /// Makes the running partition set the next to boot again.
    Deactivate,
}

/// The API's `update_state`. The variants have the names that the API shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum UpdateState {
    #[default]
    Idle,
    Available,
    Staged,
    Ready,
}

/// What the API believes about updates, which can differ from what is on the disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct UpdateStatus {
    pub state: UpdateState,
    /// The versions that the last refresh found, newest first.
    pub available: Vec<Version>,
    /// The version that the last refresh chose.
    pub chosen: Option<Version>,
    /// The version that the API shows for the spare partition set. The API copies it from `chosen`, so it need not be
    /// the version that the downloader wrote.
    pub staging: Option<Version>,
    /// Whether the API believes that the running partition set boots next. The API looks at the disk only once after
    /// each boot.
    pub running_boots_next: bool,
    /// The API's `most_recent_command`.
    pub last: Option<CommandResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CommandResult {
    pub command: Command,
    pub exit_status: u8,
    pub stderr: String,
}
