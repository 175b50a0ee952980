//! The kinds of work that a NodeOperation can ask for. A kind goes in, and its name comes out.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `Reboot` drains and reboots the node. `Maintenance` drains it, and keeps it out of service until the request is deleted.
// An operation of a type that a later release adds cannot be read, and the operator leaves such an object alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum OperationType {
    /// Drain the node, and reboot it.
    Reboot,
    /// Drain the node, and keep it out of service.
    Maintenance,
}

impl OperationType {
    /// Every type.
    pub const ALL: &[Self] = &[Self::Reboot, Self::Maintenance];

    /// The type as a word in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Reboot => "reboot",
            Self::Maintenance => "maintenance",
        }
    }
}

impl fmt::Display for OperationType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
