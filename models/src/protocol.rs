//! The protocol between the agents and the apiserver.

use serde::{Deserialize, Serialize};

use crate::{
    shadow::{Commit, Failure, Step},
    time::Time,
};

/// The header with the name of the caller's node.
pub const NODE_NAME_HEADER: &str = "BrupopNodeName";
/// The header with the UID of the caller's node.
pub const NODE_UID_HEADER: &str = "BrupopNodeUid";
/// The header with the caller's projected token.
pub const TOKEN_HEADER: &str = "BrupopK8sAuthToken";

/// `POST` creates the caller's shadow and returns it; `PUT` takes its status.
pub const SHADOW: &str = "/bottlerocket-node-resource";
/// `POST` cordons and drains, and answers once the node is empty.
pub const CORDON_AND_DRAIN: &str = "/bottlerocket-node-resource/cordon-and-drain";
/// `POST` lifts our cordon.
pub const UNCORDON: &str = "/bottlerocket-node-resource/uncordon";
/// `POST` labels the node to leave load balancers.
pub const EXCLUDE_FROM_LB: &str = "/bottlerocket-node-resource/exclude-from-lb";
/// `POST` removes that label, if it is ours.
pub const REMOVE_EXCLUSION_FROM_LB: &str = "/bottlerocket-node-resource/remove-exclusion-from-lb";
/// `POST` a [`DrainRequest`] carries a drain forward for a while, and returns a [`DrainProgress`].
pub const ADVANCE_DRAIN: &str = "/bottlerocket-node-resource/advance-drain";
/// `PUT` saves [`SavedSettings`] unless some are saved already, and `DELETE` forgets those that it is given. Both
/// return what is saved then.
pub const HOST_SETTINGS: &str = "/bottlerocket-node-resource/host-settings";
/// The conversion webhook.
pub const CONVERT: &str = "/crdconvert";
/// The admission webhook for policies.
pub const VALIDATE_POLICY: &str = "/validate-policy";
/// The probe.
pub const PING: &str = "/ping";

/// A report lists the newest so many versions. A variant gets about fifty in its life.
pub const MOST_VERSIONS: usize = 200;

/// Asks to carry on with the drain of an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRequest {
    /// The attempt that the agent believes to be admitted.
    pub attempt: String,
}

/// Where a drain stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum DrainProgress {
    /// Not done; ask again.
    Waiting {
        /// The step that it is in.
        step: Step,
        /// What it waits for.
        detail: String,
    },
    /// The node is empty, and the agent may activate the image and reboot.
    Committed(Commit),
    /// The drain is given up.
    Failed(Failure),
    /// The attempt is not admitted, or no longer.
    NotAdmitted,
}

/// The host settings that a pinned download changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostSettings {
    /// `settings.updates.version-lock`, exactly as written.
    pub version_lock: String,
    /// `settings.updates.ignore-waves`.
    pub ignore_waves: bool,
}

/// The owner's settings beside ours. A setting is put back only while it still has our value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SavedSettings {
    /// What the owner had set.
    pub theirs: HostSettings,
    /// What we set in its place.
    pub ours: HostSettings,
    /// When. It tells one saving from the next, so that a `DELETE` which was delayed cannot forget a later one.
    pub at: Time,
}
