//! What the controller remembers beyond ledger format 1, under a key of its own in the ledger's ConfigMap.
//!
//! Release 2.0 drops the fields of `ledger.json` that it does not know, and leaves this key alone. So an entry here may
//! be missing, or may have outlived what it belongs to. Both keys are written in one patch.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    ledger::BadLedger,
    policy::Rules,
    time::{Span, Time},
    version::Version,
};

/// The key of the extensions' JSON in the ledger's ConfigMap.
pub const KEY: &str = "extensions.json";

/// See the module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LedgerExtensions {
    /// By the slot's ID.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub slots: BTreeMap<String, SlotExtension>,
    /// The last valid health rules of each policy that has admitted a node which still holds its slot.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<String, HealthRules>,
    /// For each policy whose trigger counts for some node, a recent time at which a controller was running.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub triggers: BTreeMap<String, Time>,
    /// By version.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: BTreeMap<Version, ReleaseExtension>,
    /// The sections that a later release has added. They are kept as they are.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

/// More about one slot.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SlotExtension {
    /// How much of each extended resource the Node offered when it was admitted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
    /// The CSI drivers that were registered on it then.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<String>,
    /// Whether the generated policy admitted the node. A user's policy that was named `default` before has no say in it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub generated_policy: bool,
    /// Whether the Node was seen NotReady after its commit, and has not been healthy since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub down: bool,
    /// Since when the node has been unhealthy, after it had returned to service.
    pub unhealthy_since: Option<Time>,
    /// How often it has been unhealthy since it returned.
    pub relapses: Option<u32>,
    /// Whether it has failed for trouble that began after its rollback window.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_late: bool,
}

/// The rules by which a node is judged after its commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HealthRules {
    /// `failure.healthTimeout`.
    pub health_timeout: Span,
    /// `rollout.soak`.
    pub soak: Span,
    /// `hooks.afterReboot`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_reboot: Vec<String>,
    /// Whether `failure.action` is `Rollback`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

/// More about one release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReleaseExtension {
    /// More about its failures, by node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, FailureExtension>,
    /// The revisions that are broken on nodes with other versions too, by fingerprint.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outages: BTreeMap<u32, Outage>,
    /// The names of the nodes that the release's count of vanished nodes is made of.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub vanished: BTreeSet<String>,
}

/// More about one failure.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FailureExtension {
    /// Whether the pods began to fail within the node's rollback window.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub early: bool,
    /// The `afterReboot` hooks of the node when it failed. It has not recovered without them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<String>,
    /// Since when the thing that failed has been healthy, with no restart.
    pub healthy_since: Option<Time>,
}

/// A time in which a revision fails whatever version its nodes run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Outage {
    /// The fewest healthy pods that the revision has had in it.
    pub fewest_healthy: usize,
    /// The most unhealthy pods that it has had while those on other versions were broken.
    pub most_unhealthy: usize,
    /// Since when it has been getting better.
    pub recovering_since: Option<Time>,
}

impl LedgerExtensions {
    /// Reads the stored extensions.
    pub fn parse(text: &str) -> Result<Self, BadLedger> {
        serde_json::from_str(text).map_err(|error| BadLedger::Malformed(format!("in {KEY}: {error}")))
    }

    /// The text to store, or `None` if there is nothing to store.
    pub fn to_json(&self) -> Option<String> {
        (*self != Self::default()).then(|| serde_json::json!(self).to_string())
    }

    /// What is known of the failure of `version` on `node`.
    pub fn failure(&self, version: &Version, node: &str) -> Option<&FailureExtension> {
        self.releases.get(version)?.failures.get(node)
    }
}

impl From<&Rules> for HealthRules {
    fn from(rules: &Rules) -> Self {
        Self {
            health_timeout: rules.health_timeout,
            soak: rules.soak,
            after_reboot: rules.after_reboot.clone(),
            rollback: rules.rollback,
        }
    }
}
