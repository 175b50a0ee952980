//! The first version of the BottlerocketShadow, which is still served.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SEMVER;

/// The states of one node's update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    /// At rest.
    #[default]
    Idle,
    /// The image is downloaded.
    StagedUpdate,
    /// The same as `StagedUpdate`.
    PerformedUpdate,
    /// Drained, and rebooted into the image.
    RebootedIntoUpdate,
    /// Proving its health, or undoing a failed step.
    MonitoringUpdate,
}

/// What the controller asks of a node.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "brupop.bottlerocket.aws",
    version = "v1",
    kind = "BottlerocketShadow",
    shortname = "brs",
    namespaced,
    status = "BottlerocketShadowStatus",
    doc = "The update of one Bottlerocket node. Version v2 says more.",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.current_state"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.current_version"}"#,
    printcolumn = r#"{"name":"Target State","type":"string","jsonPath":".spec.state"}"#,
    printcolumn = r#"{"name":"Target Version","type":"string","jsonPath":".spec.version"}"#
)]
pub struct BottlerocketShadowSpec {
    /// The state to reach.
    pub state: State,
    /// The version to reach.
    #[schemars(regex(pattern = SEMVER))]
    pub version: Option<String>,
    /// When `state` was set, in RFC 3339.
    pub state_transition_timestamp: Option<String>,
}

/// What is known of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BottlerocketShadowStatus {
    /// The version that runs.
    #[schemars(regex(pattern = SEMVER))]
    pub current_version: String,
    /// The version being installed, or else the one that the host would choose, or else the one that runs.
    #[schemars(regex(pattern = SEMVER))]
    pub target_version: String,
    /// The last state that the node reached.
    pub current_state: State,
}
