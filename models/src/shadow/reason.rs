//! The answer to "why is this node not updating?".

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a node is updating, or why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    /// It runs the version that its policy wants.
    UpToDate,
    /// It holds a slot, and is being updated.
    Updating,
    /// It is fetching the image ahead of its turn.
    Downloading,
    /// It waits for a slot, for the canary, or for a doubt about the release to clear.
    Queued,
    /// The version is out, but not offered to this host yet.
    NotOffered,
    /// The host's owner has locked it to a version.
    LockedByHost,
    /// The host could not check for updates.
    CheckFailed,
    /// The version is younger than `minAge`, or the node than `minNodeAge`.
    TooNew,
    /// A policy named in `after` has not finished with the version.
    AwaitingPolicy,
    /// No maintenance window is open.
    OutsideWindow,
    /// A freeze is in force.
    Frozen,
    /// The policy or the fleet is paused, or the limit is zero.
    Paused,
    /// An annotation holds this node back.
    Held,
    /// The release failed on some node, and is stopped.
    Halted,
    /// One of its pods cannot be evicted.
    Blocked,
    /// A gate is closed, or cannot be read.
    GateClosed,
    /// Its last attempt failed, and the next is not due yet.
    BackingOff,
    /// It is NotReady, cordoned by somebody else, being removed, or the last one working.
    Unavailable,
    /// The update left it unhealthy. It stays cordoned, and keeps its slot.
    Unhealthy,
    /// No agent of this operator runs on it.
    NoAgent,
    /// No policy selects it.
    NoPolicy,
    /// Its policy has a mistake.
    InvalidPolicy,
}

impl Reason {
    /// Whether somebody has to act. Waiting and being paused are healthy.
    pub fn needs_attention(self) -> bool {
        matches!(self, Self::CheckFailed | Self::Halted | Self::Unhealthy | Self::NoAgent | Self::InvalidPolicy)
    }
}
