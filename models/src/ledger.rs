//! The ledger: what the controller must remember beyond any node or policy.
//!
//! It is one object, and every write to it is conditional on the version read. That, not the Lease, keeps the limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{shadow::Failure, time::Time, version::Version};

/// The key of the ledger's JSON in its ConfigMap.
pub const KEY: &str = "ledger.json";
const FORMAT: u32 = 1;

/// See the module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The nodes that may be out of service, by name.
    pub slots: BTreeMap<String, Slot>,
    /// Every version that is offered or halted.
    pub releases: BTreeMap<Version, Release>,
    /// For each policy with a trigger, since when it has had its schedule. Earlier firings do not count.
    pub schedules: BTreeMap<String, ScheduleSeen>,
    /// Present while the operator is being decommissioned, or has been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftovers: Option<Leftovers>,
}

/// What the operator has yet to undo before it can be removed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Leftovers {
    /// How many nodes have anything left.
    pub nodes: usize,
    /// The first few, each with what it waits for.
    pub examples: Vec<String>,
}

impl fmt::Display for Leftovers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nodes {
            0 => write!(f, "nothing of the operator is left on any node"),
            1 => write!(f, "waiting for {}", self.examples.join("; ")),
            nodes => write!(f, "waiting for {nodes} nodes; {}", self.examples.join("; ")),
        }
    }
}

/// One node's leave to be out of service. It is written first and released last.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    /// The admission's ID.
    pub id: String,
    /// The Node's UID. Another node of the same name has no claim to the slot.
    pub node_uid: String,
    /// The version of the shadow's spec that the admission may replace, as UID and generation. Once the spec has
    /// moved on, no controller that is behind can write the admission any more.
    pub shadow: (String, i64),
    /// The policy that admitted it.
    pub policy: String,
    /// The version to install.
    pub version: Version,
    /// The node's Cluster API Machine, as namespace and name. It may outlive the Node, and carry a mark of ours.
    pub machine: Option<(String, String)>,
    /// The attempt whose failure has been counted against the release.
    pub blamed: Option<String>,
}

/// What is known of one version.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    /// When a host of this cluster was first offered it.
    pub first_seen: Time,
    /// Its rollouts, by policy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<String, Rollout>,
    /// The failures that count against it, by node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, Blame>,
    /// How many nodes in a row were deleted during their update.
    #[serde(skip_serializing_if = "is_zero")]
    pub vanished: u32,
    /// Present while it is stopped, in every policy.
    pub halt: Option<Halt>,
    /// Present while its effect on workloads is watched.
    pub watch: Option<Watch>,
}

/// One policy's rollout of one version.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    /// When its first node was admitted.
    pub started: Time,
    /// The canaries that have been updated, and when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub canaries: BTreeMap<String, Time>,
    /// Whether the other nodes may follow.
    pub canary_passed: bool,
    /// When the last of the nodes that were there at its start was updated or gone.
    pub finished: Option<Time>,
}

/// A failure that counts against a release.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blame {
    /// What went wrong.
    pub failure: Failure,
    /// The policy that says how many such failures are tolerated.
    pub policy: String,
    /// If pods failed: the fingerprint of their revision, whose recovery withdraws the failure.
    pub revision: Option<u32>,
}

/// The stop of a release.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Halt {
    /// Since when.
    pub since: Time,
    /// Why.
    pub message: String,
}

/// How workloads fared on old nodes, noted at each admission, since their last old pod may be evicted by it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// When a node last began or ended an update to the version.
    pub last_activity: Time,
    /// Fingerprints of the revisions that were well.
    pub well: BTreeSet<u32>,
    /// Fingerprints of the revisions and the single pods that were broken without the release.
    pub excused: BTreeSet<u32>,
    /// Fingerprints of the revisions whose failure a person has overruled, by asking for a retry.
    pub overruled: BTreeSet<u32>,
}

/// A policy's schedule, and since when it has had it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScheduleSeen {
    /// A fingerprint of the windows.
    pub fingerprint: u32,
    /// Since when.
    pub since: Time,
}

/// Why a stored ledger cannot be used. It is never overwritten then.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadLedger {
    /// It is not a ledger.
    #[error("the ledger cannot be read: {0}")]
    Malformed(String),
    /// A later release wrote it.
    #[error("the ledger has format {0}, and this release reads format {FORMAT}; upgrade the operator")]
    Format(u32),
}

#[derive(Serialize, Deserialize)]
struct Format {
    format: u32,
}

impl Ledger {
    /// Reads a stored ledger.
    pub fn parse(text: &str) -> Result<Self, BadLedger> {
        let malformed = |error: serde_json::Error| BadLedger::Malformed(error.to_string());
        match serde_json::from_str(text).map_err(malformed)? {
            Format { format: FORMAT } => serde_json::from_str(text).map_err(malformed),
            Format { format } => Err(BadLedger::Format(format)),
        }
    }

    /// The text to store.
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
