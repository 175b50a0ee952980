//! What the controller asks of a node.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{BottlerocketShadowStatus, Failure, SEMVER, is_default};
use crate::{
    drain::DrainRules,
    time::{Span, Time},
    version::Version,
};

/// The states of one node's update.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum State {
    /// At rest, or downloading ahead of its turn.
    #[default]
    Idle,
    /// Admitted, with the image downloaded but not activated.
    StagedAndPerformedUpdate,
    /// Drained, and rebooted into the image.
    RebootedIntoUpdate,
    /// Proving that it and its workloads are healthy.
    MonitoringUpdate,
    /// A step failed, and is being undone.
    ErrorReset,
}

impl State {
    /// Every state, in order.
    pub const ALL: [Self; 5] = [
        Self::Idle,
        Self::StagedAndPerformedUpdate,
        Self::RebootedIntoUpdate,
        Self::MonitoringUpdate,
        Self::ErrorReset,
    ];
}

/// What the controller asks of a node.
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
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.current_version"}"#,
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
    /// The state to reach.
    pub state: State,
    /// The version to reach.
    // Text, as the timestamp below is: the schema has always let through more than can be parsed, and one odd
    // value must not make the whole shadow unreadable.
    #[schemars(regex(pattern = SEMVER))]
    pub version: Option<String>,
    /// When `state` was set, in RFC 3339.
    pub state_transition_timestamp: Option<String>,
    /// An image to download ahead of the node's turn.
    pub download: Option<Order>,
    /// Present while the node holds a slot in the ledger.
    pub admission: Option<Box<Admission>>,
    /// Also report the releases that Bottlerocket's waves still hold back. One host does so for all of its kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub look_past_waves: bool,
}

impl BottlerocketShadowSpec {
    /// What the agent is to install or download, if anything.
    pub fn order(&self) -> Option<&Order> {
        self.admission.as_ref().map(|admission| &admission.order).or(self.download.as_ref())
    }

    /// Whether Brupop's controller has taken the node as far as its cordon, and ours has not adopted the update.
    pub fn may_have_brupops_cordon(&self) -> bool {
        self.admission.is_none() && matches!(self.state, State::RebootedIntoUpdate | State::MonitoringUpdate)
    }

    /// When `state` was set, if that can be read.
    pub fn since(&self) -> Option<Time> {
        self.state_transition_timestamp.as_ref()?.parse().ok()
    }
}

/// One attempt to put a version on a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    /// Tells this attempt from all others. The agent's progress and the commit name it.
    pub attempt: String,
    /// The version.
    pub version: Version,
    /// When the attempt began.
    pub since: Time,
    /// The host would choose otherwise: lock it to the version for the length of the download.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pin: bool,
    /// While it is pinned, do not wait for Bottlerocket's release waves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_waves: bool,
}

/// The controller's leave to take a node out of service, and its notes on how that goes.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Admission {
    /// The slot in the ledger.
    pub id: String,
    /// What to install.
    pub order: Order,
    /// The version that the node ran before.
    pub from_version: Option<Version>,
    /// How to drain the node.
    pub drain: DrainRules,
    /// The node is known to be blocked: cordon it all the same, and try the pods that block it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub try_blockers: bool,
    /// Taken over with no record of how far it came, so the host may hold an activated image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
    /// An earlier attempt left the node unhealthy, so it is not handed back until it is well.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: bool,
    /// What was well before the drain, and must be well afterwards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Baseline,
    /// When the drain began.
    pub draining_since: Option<Time>,
    /// When the node was first seen on the new version.
    pub rebooted_at: Option<Time>,
    /// Why the attempt was given up.
    pub failure: Option<Failure>,
    /// Nothing more will happen under this admission; only the marks and the slot are left to release.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: bool,
}

/// The health of a node's pods before its drain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    /// The DaemonSet pods that were well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub daemons: Vec<Daemon>,
    /// For each workload with a pod to evict, how many of its pods were Ready in the whole cluster.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<String, u32>,
    /// The longest grace period among the pods.
    #[serde(default)]
    pub longest_grace: Span,
}

/// A DaemonSet's pod before the reboot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Daemon {
    /// The DaemonSet, as `namespace/Kind/name`.
    pub workload: String,
    /// A fingerprint of the DaemonSet and its revision.
    pub revision: u32,
    /// A fingerprint of the containers. After a quick reboot a pod's status is stale until this changes.
    pub containers: u32,
}
