//! The ledger holds what the controller must remember beyond the life of any node or policy.
//!
//! The JSON under [`KEY`] in the ledger's ConfigMap goes in, and a [`Ledger`] comes out, or the reverse. The ledger is
//! one object, and every write to it is conditional on the version that was read. That condition, not the Lease, is
//! what keeps two controllers from exceeding `maxUnavailable`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{shadow::Failure, time::Time, version::Version};

/// The key of the ledger's JSON in its ConfigMap.
pub const KEY: &str = "ledger.json";
/// The only format of the ledger that this release of the operator reads and writes.
const FORMAT: u32 = 1;

/// The slots, the state of each Bottlerocket release, and the progress of a decommission.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The slots of the nodes that may be out of service, by node name.
    pub slots: BTreeMap<String, Slot>,
    /// What is known of every version that is offered or halted.
    pub releases: BTreeMap<Version, Release>,
    /// The schedule of each policy that has a trigger, by policy name. Firings from before the policy had that schedule
    /// do not count.
    pub schedules: BTreeMap<String, ScheduleSeen>,
    /// What is left to clean up. Present while the operator is being decommissioned, or has been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftovers: Option<Leftovers>,
}

/// What the operator must still clean up on the nodes before it can be removed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Leftovers {
    /// How many nodes have anything left to clean up.
    pub nodes: usize,
    /// The first few of those nodes, each with what it waits for.
    pub examples: Vec<String>,
}

impl fmt::Display for Leftovers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let examples = self.examples.join("; ");
        match self.nodes {
            0 => write!(f, "nothing of the operator is left on any node"),
            1 => write!(f, "waiting for {examples}"),
            nodes => write!(f, "waiting for {nodes} nodes; {examples}"),
        }
    }
}

/// One node's permission to be out of service. The slot is the first thing that an update writes, and the last that it
/// releases.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    /// The ID that the Node's claim and the shadow's admission share with the slot.
    pub id: String,
    /// The Node's UID. A later node of the same name cannot use the slot.
    pub node_uid: String,
    /// The UID of the shadow, and the one generation of its spec that the admission may replace. Once the spec has a
    /// later generation, a controller with a stale cache cannot write the admission.
    pub shadow: (String, i64),
    /// The name of the policy that admitted the node.
    pub policy: String,
    /// The version to install.
    pub version: Version,
    /// The namespace and name of the node's Cluster API Machine. The Machine may outlive the Node, and still have a
    /// mark that the operator must remove.
    pub machine: Option<(String, String)>,
    /// The ID of the attempt whose failure has been counted against the release, so that it is counted only once.
    pub blamed: Option<String>,
}

/// What is known of one Bottlerocket version.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    /// When a host of this cluster was first offered the version.
    pub first_seen: Time,
    /// The rollouts of the version, by policy name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<String, Rollout>,
    /// The failures that count against the version, by node name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, Blame>,
    /// How many nodes in a row were deleted during their update.
    #[serde(skip_serializing_if = "is_zero")]
    pub vanished: u32,
    /// Present while the version is halted. A halt applies to every policy.
    pub halt: Option<Halt>,
    /// The analysis baseline. Present while the controller analyzes the version's effect on workloads.
    pub watch: Option<Watch>,
}

/// One policy's rollout of one version.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    /// When the rollout's first node was admitted.
    pub started: Time,
    /// When each canary was updated, by node name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub canaries: BTreeMap<String, Time>,
    /// Whether the canaries have passed, so that the other nodes may follow.
    pub canary_passed: bool,
    /// When the last of the nodes that existed at the rollout's start was updated or deleted.
    pub finished: Option<Time>,
}

/// A node's failure that counts against a release, and so towards halting it.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blame {
    /// What went wrong.
    pub failure: Failure,
    /// The name of the policy whose `failure.maxFailedNodes` applies.
    pub policy: String,
    /// If pods failed, the fingerprint of their workload revision. The failure is withdrawn if that revision recovers.
    pub revision: Option<u32>,
}

/// The record that a release has failed, and that its rollout is stopped in every policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Halt {
    /// When the release was halted.
    pub since: Time,
    /// Why the release was halted.
    pub message: String,
}

/// The analysis baseline of a release: how healthy the workloads were on nodes that run other versions.
///
/// The controller records the baseline at each admission, because that node's drain may evict the last pod that a
/// workload has on an old version. A revision is one version of a workload's pod template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// When a node last began or ended an update to the version.
    pub last_activity: Time,
    /// The fingerprints of the revisions that were healthy.
    pub well: BTreeSet<u32>,
    /// The fingerprints of the revisions and single pods with a pre-existing failure. They were unhealthy without the
    /// release, so their failure does not count against it.
    pub excused: BTreeSet<u32>,
    /// The fingerprints of the revisions whose failure does not count, because a user has asked for a retry in spite of
    /// it.
    pub overruled: BTreeSet<u32>,
}

/// Which schedule a policy has, and when the controller first saw it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScheduleSeen {
    /// A fingerprint of the schedule's windows.
    pub fingerprint: u32,
    /// When the controller first saw the policy with these windows.
    pub since: Time,
}

/// Why a stored ledger cannot be used. The controller never overwrites such a ledger.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLedger {
    /// The text is not the JSON of a ledger.
    #[error("the ledger cannot be read: {0}")]
    Malformed(String),
    /// The ledger has this format number, so a later release of the operator wrote it.
    #[error("the ledger has format {0}, and this release reads format {FORMAT}; upgrade the operator")]
    Format(u32),
}

/// The one field that every format of the ledger has. It is read first, because the rest may have any shape.
#[derive(Serialize, Deserialize)]
struct Format {
    format: u32,
}

impl Ledger {
    /// Reads a stored ledger.
    pub fn parse(text: &str) -> Result<Self, BadLedger> {
        let malformed = |error: serde_json::Error| BadLedger::Malformed(error.to_string());
        let stored: Format = serde_json::from_str(text).map_err(malformed)?;
        if stored.format != FORMAT {
            return Err(BadLedger::Format(stored.format));
        }
        serde_json::from_str(text).map_err(malformed)
    }

    /// The text to store under [`KEY`].
    pub fn to_json(&self) -> String {
        let mut json = serde_json::json!(self);
        json["format"] = FORMAT.into();
        json.to_string()
    }

    /// The halt of `version`, if it is halted.
    pub fn halt(&self, version: &Version) -> Option<&Halt> {
        self.releases.get(version)?.halt.as_ref()
    }

    /// The rollout of `version` by `policy`, if it has begun.
    pub fn rollout(&self, version: &Version, policy: &str) -> Option<&Rollout> {
        self.releases.get(version)?.rollouts.get(policy)
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_of_a_later_format_is_refused_not_misread() {
        assert_eq!(Ledger::parse(r#"{"format": 2, "slots": []}"#), Err(BadLedger::Format(2)));
        assert!(matches!(Ledger::parse("{}"), Err(BadLedger::Malformed(_))));
        assert_eq!(Ledger::parse(&Ledger::default().to_json()), Ok(Ledger::default()));
    }
}
