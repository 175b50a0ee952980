//! Why an attempt failed or was cancelled. A [`Cause`] goes in, and whether it counts against the node or the release
//! comes out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{text::one_line, version::Version};

/// Why an attempt failed or was cancelled.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The kind of failure.
    pub cause: Cause,
    /// The details of the failure, for people to read.
    pub message: String,
    /// The PodDisruptionBudget that blocked the drain. The node is tried again as soon as that object changes.
    pub budget: Option<BudgetRef>,
}

impl Failure {
    /// A failure that no PodDisruptionBudget caused. The message is reduced to one line.
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        Self { cause, message: one_line(message.as_ref()), budget: None }
    }

    /// The failure of a host that came back on neither its old version nor the `wanted` one. This failure does not
    /// count against the release.
    pub fn booted_another(running: &Version, wanted: &Version) -> Self {
        let message = format!("the host booted {running}, not {wanted}; something else changed its spare partition");
        Self::new(Cause::Interrupted, message)
    }
}

/// A reference to one generation of a PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BudgetRef {
    /// The namespace of the PodDisruptionBudget.
    pub namespace: String,
    /// The name of the PodDisruptionBudget.
    pub name: String,
    /// The `metadata.generation` that the PodDisruptionBudget had when it blocked the drain.
    pub generation: i64,
}

/// The kind of failure. `HandedBack` means that the attempt was cancelled, as by a pause, a halt or a change of policy.
/// `FellBack`, `Unhealthy`, `WorkloadsFailed` and `Vanished` count against the release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Cause {
    /// Cancelled: a pause, a halt, a change of policy or the like ended the attempt.
    HandedBack,
    /// The host is no longer offered the version.
    Superseded,
    /// A dry run showed that the drain would be refused, so the node was never cordoned.
    Deferred,
    /// The host could not download the image.
    DownloadFailed,
    /// The host's API failed, or refused a request.
    HostFailed,
    /// The agent stopped answering.
    AgentSilent,
    /// A hook's Job failed or was overdue.
    HookFailed,
    /// The drain was blocked from the start, and no other pod was evicted.
    Blocked,
    /// The drain did not end in time.
    DrainTimedOut,
    /// Somebody uncordoned or restarted the node in the middle of its update.
    Interrupted,
    /// The new image did not boot, and the host went back to the old one.
    FellBack,
    /// The node was not back and healthy in time.
    Unhealthy,
    /// Pods that are healthy on the old version are unhealthy on this node.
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

    /// Whether a failure with this cause counts in the node's `crash_count`, and makes the node back off before its
    /// next attempt.
    pub fn is_setback(self) -> bool {
        !matches!(self, Self::HandedBack | Self::Superseded | Self::Deferred)
    }

    /// Whether a failure with this cause counts against the release, and so towards halting it.
    pub fn blames_release(self) -> bool {
        matches!(self, Self::FellBack | Self::Unhealthy | Self::WorkloadsFailed | Self::Vanished)
    }
}
