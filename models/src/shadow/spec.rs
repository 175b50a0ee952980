//! A shadow's spec. The controller writes what it wants of the node, and the agent and the apiserver read that.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    admission::{Admission, Order},
    schema::{SEMVER, is_default},
    state::State,
    status::BottlerocketShadowStatus,
};
use crate::time::Time;

/// What the controller wants of the node.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "brupop.bottlerocket.aws",
    version = "v2",
    kind = "BottlerocketShadow",
    shortname = "brs",
    namespaced,
    status = "BottlerocketShadowStatus",
    doc = "The update of one Bottlerocket node.",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.current_state"}"#,
    // A column shows the first match of its path, in which `*` stands for `metadata` and for `status`. Only a Linux node's
    // shadow has the annotation.
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".*['annotations.brupop\\.bottlerocket\\.aws/runs','current_version']"}"#,
    printcolumn = r#"{"name":"Target State","type":"string","jsonPath":".spec.state"}"#,
    printcolumn = r#"{"name":"Target Version","type":"string","jsonPath":".spec.version"}"#,
    printcolumn = r#"{"name":"Crash Count","type":"string","jsonPath":".status.crash_count"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".status.policy","priority":1}"#,
    printcolumn = r#"{"name":"Step","type":"string","jsonPath":".status.step","priority":1}"#,
    printcolumn = r#"{"name":"Step Age","type":"date","jsonPath":".status.step_since","priority":1}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message","priority":1}"#
)]
pub struct BottlerocketShadowSpec {
    /// The state that the node is to reach.
    pub state: State,
    /// The Bottlerocket version that the node is to reach.
    // The version and the timestamp are kept as text, because the schema accepts more than can be parsed, and one odd
    // value must not make the whole shadow unreadable.
    #[schemars(regex(pattern = SEMVER))]
    pub version: Option<String>,
    /// When `state` was set, in RFC 3339.
    pub state_transition_timestamp: Option<String>,
    /// An order to download an image ahead of the node's turn. The node stays in service meanwhile.
    pub download: Option<Order>,
    /// The controller's permission to drain and reboot the node. Present while the node holds a slot, which counts
    /// against its policy's `maxUnavailable`.
    pub admission: Option<Box<Admission>>,
    /// Whether the agent is also to report the versions that Bottlerocket's release waves do not offer to this host
    /// yet. One host does so for all the hosts of its variant and architecture.
    #[serde(default, skip_serializing_if = "is_default")]
    pub look_past_waves: bool,
}

impl BottlerocketShadowSpec {
    /// What the agent is to install or download, if anything. An admission's order comes before a download's.
    pub fn order(&self) -> Option<&Order> {
        match &self.admission {
            Some(admission) => Some(&admission.order),
            None => self.download.as_ref(),
        }
    }

    /// Whether Brupop 1.4's controller has taken the node as far as its cordon, and this operator has not adopted the
    /// update.
    pub fn may_have_brupops_cordon(&self) -> bool {
        self.admission.is_none() && matches!(self.state, State::RebootedIntoUpdate | State::MonitoringUpdate)
    }

    /// When `state` was set, or `None` if the timestamp is missing or unreadable.
    pub fn since(&self) -> Option<Time> {
        self.state_transition_timestamp.as_ref()?.parse().ok()
    }
}
