//! Why an attempt was given up, and whose fault that is.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{text::one_line, version::Version};

/// Why an attempt was given up.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The kind of failure.
    pub cause: Cause,
    /// The particulars.
    pub message: String,
    /// The budget that stood in the way. The node is tried again as soon as it changes.
    pub budget: Option<BudgetRef>,
}

impl Failure {
    /// A failure with no budget behind it.
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        Self { cause, message: one_line(message.as_ref()), budget: None }
    }

    /// The failure of a host that came back on neither its old version nor the `wanted` one. It blames no release.
    pub fn booted_another(running: &Version, wanted: &Version) -> Self {
        let message = format!("the host booted {running}, not {wanted}; something else changed its spare partition");
        Self::new(Cause::Interrupted, message)
    }
}

/// A PodDisruptionBudget as it was at some time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BudgetRef {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its generation.
    pub generation: i64,
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Cause {
    /// Called off by a pause, a halt, a change of policy or the like.
    HandedBack,
    /// The host is no longer offered the version.
    Superseded,
    /// A dry run showed that the drain would be refused, so the node was never cordoned.
    Deferred,
    /// The host could not fetch the image.
    DownloadFailed,
    /// The host's API failed or refused.
    HostFailed,
    /// The agent stopped answering.
    AgentSilent,
    /// A hook's Job failed or was overdue.
    HookFailed,
    /// The drain was blocked from the start, and no other pod was moved.
    Blocked,
    /// The drain did not end in time.
    DrainTimedOut,
    /// Somebody uncordoned or restarted the node in the middle of its update.
    Interrupted,
    /// The new image did not boot, and the host went back to the old one.
    FellBack,
    /// The node was not back and healthy in time.
    Unhealthy,
    /// Pods that are well on the old version are not on this node.
    WorkloadsFailed,
    /// Three nodes in a row were deleted while they were being updated.
    Vanished,
}

impl Cause {
    /// Every cause.
    pub const ALL: &[Self] = &[
        Self::HandedBack,
        Self::Superseded,
        Self::Deferred,
        Self::DownloadFailed,
        Self::HostFailed,
        Self::AgentSilent,
        Self::HookFailed,
        Self::Blocked,
        Self::DrainTimedOut,
        Self::Interrupted,
        Self::FellBack,
        Self::Unhealthy,
        Self::WorkloadsFailed,
        Self::Vanished,
    ];

    /// Whether it counts in `crash_count`, and delays the node's next attempt.
    pub fn is_setback(self) -> bool {
        !matches!(self, Self::HandedBack | Self::Superseded | Self::Deferred)
    }

    /// Whether it counts against the release.
    pub fn blames_release(self) -> bool {
        matches!(self, Self::FellBack | Self::Unhealthy | Self::WorkloadsFailed | Self::Vanished)
    }
}
