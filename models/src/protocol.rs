//! The HTTP protocol between the agents and the apiserver: its headers, its paths, and the JSON bodies that go in and
//! come out.

use serde::{Deserialize, Serialize};

use crate::{
    shadow::{Commit, Failure, Step},
    time::Time,
};

/// The header with the name of the caller's node.
pub const NODE_NAME_HEADER: &str = "BrupopNodeName";
/// The header with the UID of the caller's node.
pub const NODE_UID_HEADER: &str = "BrupopNodeUid";
/// The header with the caller's projected ServiceAccount token.
pub const TOKEN_HEADER: &str = "BrupopK8sAuthToken";

/// `POST` creates the caller's shadow and returns it. `PUT` stores the caller's report in the shadow's status.
pub const SHADOW: &str = "/bottlerocket-node-resource";
/// `POST` cordons and drains the caller's node, and answers once the node is empty.
pub const CORDON_AND_DRAIN: &str = "/bottlerocket-node-resource/cordon-and-drain";
/// `POST` uncordons the caller's node, if the operator cordoned it.
pub const UNCORDON: &str = "/bottlerocket-node-resource/uncordon";
/// `POST` labels the caller's node to leave load balancers.
pub const EXCLUDE_FROM_LB: &str = "/bottlerocket-node-resource/exclude-from-lb";
/// `POST` removes the label that takes the caller's node out of load balancers, if the operator put it there.
pub const REMOVE_EXCLUSION_FROM_LB: &str = "/bottlerocket-node-resource/remove-exclusion-from-lb";
/// `POST` with a [`DrainRequest`] continues the drain of the caller's node for a while, and returns a
/// [`DrainProgress`].
pub const ADVANCE_DRAIN: &str = "/bottlerocket-node-resource/advance-drain";
/// `PUT` saves [`SavedSettings`] unless some are saved already, and `DELETE` removes the saved settings if they
/// are the ones in the request. Both return the settings that are saved afterwards.
pub const HOST_SETTINGS: &str = "/bottlerocket-node-resource/host-settings";
/// `POST` with an [`OperationAnswer`] stores that the caller can carry out the NodeOperation of its node.
pub const ANSWER_OPERATION: &str = "/node-operation/answer";
/// `POST` does what [`ADVANCE_DRAIN`] does, but returns `null` where that would commit. The agent can then look at its host once
/// more before the commit.
pub const EMPTY_NODE: &str = "/node-operation/empty";
/// `PUT` stores a [`LinuxReport`](crate::linux::LinuxReport) on the caller's shadow.
pub const LINUX_REPORT: &str = "/bottlerocket-node-resource/linux-host";
/// The conversion webhook for shadows.
pub const CONVERT: &str = "/crdconvert";
/// The admission webhook for policies.
pub const VALIDATE_POLICY: &str = "/validate-policy";
/// The path that health probes request.
pub const PING: &str = "/ping";

/// The most versions that an agent's report may list; the agent keeps the newest. A Bottlerocket variant gets about
/// fifty versions in its life.
pub const MOST_VERSIONS: usize = 200;

/// An agent's request to continue the drain of its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRequest {
    /// The ID of the attempt that the agent believes to be admitted.
    pub attempt: String,
}

/// An agent's word that it has seen the NodeOperation of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperationAnswer {
    /// The UID of the operation that the agent has seen.
    pub uid: String,
}

/// The apiserver's answer to a [`DrainRequest`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum DrainProgress {
    /// The drain has not finished, and the agent is to ask again.
    Waiting {
        /// The step that the drain is in.
        step: Step,
        /// What the drain waits for.
        detail: String,
    },
    /// The node is empty, and the agent may activate the image and reboot.
    Committed(Commit),
    /// The drain has failed.
    Failed(Failure),
    /// The attempt was never admitted, or its admission has been withdrawn.
    NotAdmitted,
}

/// The host settings that the agent changes in order to download a version which the host would not choose.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostSettings {
    /// `settings.updates.version-lock`, exactly as written.
    pub version_lock: String,
    /// `settings.updates.ignore-waves`.
    pub ignore_waves: bool,
}

/// The host's original settings, and those that the agent set in their place. The agent restores a setting only if it
/// still has the value that the agent gave it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SavedSettings {
    /// The settings that the host's owner had set.
    pub theirs: HostSettings,
    /// The settings that the agent set in their place.
    pub ours: HostSettings,
    /// When the settings were saved. The time tells one save from the next, so that a delayed `DELETE` cannot remove
    /// settings that were saved later.
    pub at: Time,
}
