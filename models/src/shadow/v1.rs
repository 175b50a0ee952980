//! Version `v1` of the BottlerocketShadow, which is still served. These types give the CRD its schema for `v1`; the
//! conversion from and to the stored `v2` works on JSON.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::SEMVER;

/// A state of the node's update. The spec has the state that the node is to reach, and the status has the last one that
/// it reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    /// The node is not being updated.
    #[default]
    Idle,
    /// The image is downloaded.
    StagedUpdate,
    /// The same as `StagedUpdate`.
    PerformedUpdate,
    /// The node is drained, and has rebooted into the image.
    RebootedIntoUpdate,
    /// The controller is checking the node's health, or a failed attempt is being reverted.
    MonitoringUpdate,
}

/// What the controller wants of the node.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "brupop.bottlerocket.aws",
    version = "v1",
    kind = "BottlerocketShadow",
    shortname = "brs",
    namespaced,
    status = "BottlerocketShadowStatus",
    doc = "The update of one Bottlerocket node. Version v2 has more fields.",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.current_state"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.current_version"}"#,
    printcolumn = r#"{"name":"Target State","type":"string","jsonPath":".spec.state"}"#,
    printcolumn = r#"{"name":"Target Version","type":"string","jsonPath":".spec.version"}"#
)]
pub struct BottlerocketShadowSpec {
    /// The state that the node is to reach.
    pub state: State,
    /// The Bottlerocket version that the node is to reach.
    #[schemars(regex(pattern = SEMVER))]
    pub version: Option<String>,
    /// When `state` was set, in RFC 3339.
    pub state_transition_timestamp: Option<String>,
}

/// What the node runs, and how far its update has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BottlerocketShadowStatus {
    /// The Bottlerocket version that the node runs.
    #[schemars(regex(pattern = SEMVER))]
    pub current_version: String,
    /// The version being installed, or else the one that the host would choose, or else the one that it runs.
    #[schemars(regex(pattern = SEMVER))]
    pub target_version: String,
    /// The last state that the node reached.
    pub current_state: State,
}
