//! An UpdatePolicy's status. The controller writes it from the state of the policy's nodes, and users read it.
//!
//! The doc comments of the fields are what `kubectl explain` and `docs/policy-reference.md` show, so run `make
//! generate` after an edit.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{shadow::Reason, time::Time, version::Version};

/// A summary of the nodes that the policy governs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdatePolicyStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// How many nodes the policy governs.
    pub nodes: u32,
    /// How many of the policy's nodes have no update due.
    pub up_to_date: u32,
    /// How many of the policy's nodes are being updated. Each holds a slot, which counts against `maxUnavailable`.
    pub updating: u32,
    /// How many of the policy's nodes run each version.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, u32>,
    /// The newest version that any of the policy's nodes is to get.
    pub target_version: Option<Version>,
    /// The reason that best describes the policy's nodes as a whole.
    pub reason: Option<Reason>,
    /// The details of `reason`, for people to read.
    pub message: Option<String>,
    /// When the schedule next lets updates start. Present only while it does not.
    pub next_opening: Option<Time>,
    /// `Ready` is false while the policy is invalid, a release is halted or an update has left a node unhealthy.
    /// `UpToDate` is true while no update is due. `Decommissioned` is present while the operator is being
    /// decommissioned, and is true once nothing of the operator is left on any node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
