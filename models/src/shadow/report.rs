//! The agent's part of a shadow's status. The agent writes it through the apiserver, and the controller reads it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{failure::Failure, state::Step};
use crate::{time::Time, version::Version};

/// What the agent knows of its host, and how far it has come with the current attempt.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// A number that rises with each report, so that a delayed report cannot replace a later one.
    pub sequence: u32,
    /// The host's variant and architecture. Hosts that share them are offered the same releases, in waves.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub flavor: String,
    /// Every version that the host could install, newest first.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub available: Arc<[Version]>,
    /// The versions that Bottlerocket's release waves do not offer to the host yet. Reported only with
    /// `spec.look_past_waves`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by_waves: Vec<Version>,
    /// The version that the host would choose by itself.
    pub chosen: Option<Version>,
    /// The version to which the host's owner has locked it, with `settings.updates.version-lock`.
    pub version_lock: Option<String>,
    /// The time of a recent successful check for updates. The agent renews it when the result changes, and otherwise
    /// hourly.
    pub checked_at: Option<Time>,
    /// The host's error message, if the last check for updates failed.
    pub check_error: Option<String>,
    /// The version whose image the agent has seen written completely to the host's spare partition.
    pub downloaded: Option<Version>,
    /// How far the current attempt has come.
    pub progress: Option<Progress>,
}

/// How far an attempt has come.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The ID of the attempt.
    pub attempt: String,
    /// The step that the attempt is in.
    pub step: Step,
    /// What the step waits for.
    pub detail: Option<String>,
    /// When the agent last asked the host to reboot. Absent if the host refused.
    pub reboot_asked_at: Option<Time>,
    /// Why the attempt failed, as far as the agent knows.
    pub failure: Option<Failure>,
}
