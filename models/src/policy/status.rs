//! How a policy's nodes are doing.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{shadow::Reason, time::Time, version::Version};

/// How a policy's nodes are doing.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdatePolicyStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: Option<i64>,
    /// The nodes that the policy governs.
    pub nodes: u32,
    /// Those with no update due.
    pub up_to_date: u32,
    /// Those that hold a slot.
    pub updating: u32,
    /// The nodes by the version that they run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, u32>,
    /// The newest version that some node is to get.
    pub target_version: Option<Version>,
    /// What best describes the policy as a whole.
    pub reason: Option<Reason>,
    /// The particulars.
    pub message: Option<String>,
    /// When the schedule next opens, while it is closed.
    pub next_opening: Option<Time>,
    /// `Ready` is false while the policy is invalid, a release is halted or a node is left unhealthy. `UpToDate` is
    /// true while no update is due. `Decommissioned` is there while the operator stands down, and true once it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
