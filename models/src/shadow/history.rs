//! The finished attempts in a shadow's `status.history`. The controller writes them, and users and the plugin read
//! them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::failure::Failure;
use crate::{
    operation::OperationType,
    time::{Span, Time},
    version::Version,
};

/// One entry of a node's history: an attempt that has succeeded, failed or been cancelled.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Past {
    /// The ID of the attempt. That of a NodeOperation begins with `reboot-` or `maintenance-`.
    pub attempt: String,
    /// The version that the node ran before the attempt.
    pub from: Option<Version>,
    /// The version that the attempt was to install. It is 0.0.0 for a NodeOperation.
    pub to: Version,
    /// When the attempt began.
    pub started: Time,
    /// When the attempt ended.
    pub ended: Time,
    /// How long each part of the attempt took. A part that was never reached is absent.
    #[serde(default)]
    pub durations: Durations,
    /// Why the attempt failed or was cancelled. Absent if it succeeded.
    pub failure: Option<Failure>,
}

impl Past {
    /// The kind of work, unless it is an update.
    pub fn operation(&self) -> Option<OperationType> {
        OperationType::of_attempt(&self.attempt)
    }
}

/// How long each part of an attempt took. A part that was never reached is absent.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Durations {
    /// The time from the start of the attempt to the start of the drain.
    pub prepare: Option<Span>,
    /// The time from the start of the drain to the commit, which is the decision to reboot.
    pub drain: Option<Span>,
    /// The time from the commit until the node was back.
    pub reboot: Option<Span>,
    /// The time from when the node was back until it had proved healthy.
    pub health: Option<Span>,
}

impl Durations {
    /// The name and duration of each part that was reached, in order.
    pub fn steps(&self) -> impl Iterator<Item = (&'static str, Span)> + use<> {
        let steps =
            [("prepare", self.prepare), ("drain", self.drain), ("reboot", self.reboot), ("health", self.health)];
        steps.into_iter().filter_map(|(name, duration)| Some((name, duration?)))
    }
}
