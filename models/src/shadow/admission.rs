//! The order and the admission in a shadow's spec. The controller writes them, the agent reads what to install, and the
//! apiserver reads whether and how to drain the node.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{failure::Failure, schema::is_default};
use crate::{
    drain::DrainRules,
    time::{Span, Time},
    version::Version,
};

/// The controller's request for one attempt to put a version on a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    /// The unique ID of this attempt. The agent's progress and the commit refer to it.
    pub attempt: String,
    /// The Bottlerocket version to download or install.
    pub version: Version,
    /// When the attempt began.
    pub since: Time,
    /// Whether the agent is to lock the host to the version during the download, because the host would choose another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pin: bool,
    /// Whether the host is to ignore Bottlerocket's release waves while it is locked to the version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_waves: bool,
}

/// The controller's permission to take a node out of service, and its record of how the update is going.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Admission {
    /// The ID of the node's slot in the ledger, which is the ConfigMap `brupop-ledger`.
    pub id: String,
    /// The version to install, and the ID of the attempt.
    pub order: Order,
    /// The version that the node ran before the update.
    pub from_version: Option<Version>,
    /// How to drain the node: the `drain` section of its policy, with the defaults filled in.
    pub drain: DrainRules,
    /// Whether to cordon the node although some pods are known to block its drain, and to try to evict those pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub try_blockers: bool,
    /// Whether the controller adopted the update with no record of how far it had come. If so, the host may have an
    /// activated image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
    /// Whether an earlier attempt left the node unhealthy. If so, cancelling this attempt does not return the node to
    /// service until it is healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: bool,
    /// The pods and workloads that were healthy before the drain, and must be healthy again after the reboot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baseline: Baseline,
    /// When the drain began.
    pub draining_since: Option<Time>,
    /// When the node was first seen on the new version.
    pub rebooted_at: Option<Time>,
    /// Why the attempt failed or was cancelled.
    pub failure: Option<Failure>,
    /// Whether the update is over. All that remains is to remove the operator's marks from the Node, such as its
    /// cordon, and to release the slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: bool,
}

/// The health of a node's pods before its drain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    /// The node's DaemonSet pods that were healthy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub daemons: Vec<Daemon>,
    /// For each workload with a pod to evict, how many of its pods were Ready in the whole cluster.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<String, u32>,
    /// The longest termination grace period among the node's pods.
    #[serde(default)]
    pub longest_grace: Span,
}

/// A DaemonSet's pod as it was before the reboot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Daemon {
    /// The DaemonSet, as `namespace/Kind/name`.
    pub workload: String,
    /// A hash of the DaemonSet's name and the pod's revision.
    pub revision: u32,
    /// A hash of the IDs of the pod's containers. After a quick reboot, the pod's status is stale until this hash
    /// changes.
    pub containers: u32,
}
