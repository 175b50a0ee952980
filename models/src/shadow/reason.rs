//! The answer to "why is this node not updating?". The controller writes it into the status of shadows and policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a node is updating, or why not. A policy shows the reason that best describes its nodes as a whole. Somebody has
/// to act on `CheckFailed`, `Halted`, `Unhealthy`, `NoAgent` and `InvalidPolicy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    /// The node runs the version that its policy wants.
    UpToDate,
    /// The node holds a slot, and is being updated.
    Updating,
    /// The node is downloading the image ahead of its turn.
    Downloading,
    /// The node waits for a slot, for the canary, or for an inconclusive analysis of the release to end.
    Queued,
    /// The version is released, but is not offered to this host yet.
    NotOffered,
    /// The host's owner has locked it to a version.
    LockedByHost,
    /// The host could not check for updates.
    CheckFailed,
    /// The version is younger than `version.minAge`, or the node is younger than `rollout.minNodeAge`.
    TooNew,
    /// A policy named in `version.after` has not finished rolling out the version.
    AwaitingPolicy,
    /// No maintenance window is open.
    OutsideWindow,
    /// A freeze is in force.
    Frozen,
    /// The policy or the whole fleet is paused, or `rollout.maxUnavailable` is zero.
    Paused,
    /// An annotation on the Node holds back its update.
    Held,
    /// The release failed on some node, so its rollout is stopped.
    Halted,
    /// One of the node's pods cannot be evicted.
    Blocked,
    /// A gate is closed, or cannot be read.
    GateClosed,
    /// The node's last attempt failed, and the next is not due yet.
    BackingOff,
    /// The node is NotReady, is cordoned by somebody else, is being removed, or is the last working node.
    Unavailable,
    /// The update left the node unhealthy. The node stays cordoned, and keeps its slot.
    Unhealthy,
    /// No agent of this operator runs on the node.
    NoAgent,
    /// No policy selects the node.
    NoPolicy,
    /// The node's policy has a mistake.
    InvalidPolicy,
}

impl Reason {
    /// Whether somebody has to act. A node that only waits or is paused needs no attention.
    pub fn needs_attention(self) -> bool {
        matches!(self, Self::CheckFailed | Self::Halted | Self::Unhealthy | Self::NoAgent | Self::InvalidPolicy)
    }
}
