//! What the controller must remember that format 1 of the ledger has no field for.
//!
//! The JSON under [`KEY`] in the ledger's ConfigMap goes in, and [`LedgerExtensions`] come out, or the reverse. The
//! controller writes this key and `ledger.json` in one patch.
//!
//! The extensions have a key of their own because release 2.0 of the operator drops the fields of `ledger.json` that it
//! does not know, but leaves other keys alone. After 2.0 has run, an entry here may therefore be missing, or may have
//! outlived the slot or release that it belongs to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    audit::Authors,
    ledger::BadLedger,
    policy::Rules,
    promotion::RemotePolicy,
    rollback::RecordedRollbacks,
    time::{Span, Time},
    version::Version,
};

/// The key of the extensions' JSON in the ledger's ConfigMap.
pub const KEY: &str = "extensions.json";

/// The details of slots, policies and releases that are stored beside the ledger.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LedgerExtensions {
    /// The details of each slot, by slot ID.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub slots: BTreeMap<String, SlotExtension>,
    /// The last valid health rules of each policy that has admitted a node which still holds its slot, by policy name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub policies: BTreeMap<String, HealthRules>,
    /// A heartbeat for each policy whose trigger counts for some node, by policy name. The heartbeat is a recent time
    /// at which a controller was running.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub triggers: BTreeMap<String, Time>,
    /// The details of each release, by version.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: BTreeMap<Version, ReleaseExtension>,
    /// The last reading of each policy in another cluster that some node depends on, by
    /// [`ClusterSpec::key`](crate::policy::ClusterSpec::key). The controller stores it for the plugin, and never acts on it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub clusters: BTreeMap<String, RemotePolicy>,
    /// Why each closed gate that some node waits for is closed, by a fingerprint of the gate. This too is only for the plugin.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub closed_gates: BTreeMap<String, String>,
    /// How the requested reboots of each policy have gone, by policy name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reboots: BTreeMap<String, Reboots>,
    /// The sections that a later release of the operator has added, which are written back unchanged.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

/// The details of one slot and its node.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SlotExtension {
    /// How much of each extended resource the Node offered when it was admitted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, u64>,
    /// The CSI drivers that were registered on the node when it was admitted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<String>,
    /// Whether the generated `default` policy admitted the node. If so, a user's policy that is also named `default`
    /// does not govern this update.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub generated_policy: bool,
    /// Whether the Node was seen NotReady after its commit, and has not been healthy since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub down: bool,
    /// When the node became unhealthy after it had returned to service. Absent while it is healthy.
    pub unhealthy_since: Option<Time>,
    /// How many times the node has become unhealthy since it returned to service.
    pub relapses: Option<u32>,
    /// Whether the node became unhealthy only after the time in which a failure leads to a rollback.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_late: bool,
    /// The ID of the slot's present attempt, if that is not the slot's own. A repair is a further attempt in the same slot.
    pub attempt: Option<String>,
    /// Who allowed that attempt, for the audit trail.
    #[serde(skip_serializing_if = "Authors::is_empty")]
    pub authors: Authors,
    /// The hooks to run if the attempt does not succeed. Present from just before its first `beforeDrain` hook.
    pub cancel_hooks: Option<CancelHooks>,
    /// When the node began to wait for room or for replacements, if it has had to.
    pub awaits_pods_since: Option<Time>,
    /// The `availability.loadBalancerRejoin` of the policy that admitted the node, unless that is zero.
    pub load_balancer_rejoin: Option<Span>,
    /// When the node was put back into load balancers after an attempt that did not succeed.
    pub rejoining_since: Option<Time>,
    /// Whether the slot is an update's, and its reboot is also the one that a NodeOperation asks for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub serves_reboot: bool,
}

/// How the requested reboots of one policy have gone.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reboots {
    /// When the last node that has come back healthy was rebooted. A request from after then needs a canary.
    pub proven_until: Option<Time>,
    /// Present from a node's failure until a retry.
    pub stop: Option<RebootStop>,
}

/// The record that a node did not come back healthy from a requested reboot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RebootStop {
    /// When the reboots were stopped.
    pub since: Time,
    /// The name of the node.
    pub node: String,
    /// What was wrong with the node.
    pub message: String,
}

impl RebootStop {
    /// The text by which a retry names this stop, and no later one. It is `since` as the ledger spells it.
    pub fn id(&self) -> String {
        self.since.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)
    }
}

/// The `afterCancel` hooks of one attempt. They are stored because the attempt may outlive its policy and its Node.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CancelHooks {
    /// The ID of the attempt.
    pub attempt: String,
    /// The policy's `hooks.beforeDrain`, which must have ended first.
    pub before_drain: Vec<String>,
    /// The policy's `hooks.afterCancel`.
    pub after_cancel: Vec<String>,
    /// The policy's `failure.healthTimeout`.
    pub timeout: Span,
    /// When the first of the hooks became due.
    pub due_since: Option<Time>,
    /// Why one of the hooks has failed, if one has.
    pub failure: Option<String>,
}

/// The settings of a policy that decide whether a node is healthy after its commit, and what happens if it is not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HealthRules {
    /// The policy's `failure.healthTimeout`.
    pub health_timeout: Span,
    /// The policy's `rollout.soak`.
    pub soak: Span,
    /// The policy's `hooks.afterReboot`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_reboot: Vec<String>,
    /// Whether the policy's `failure.action` is `Rollback`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

/// The details of one release.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReleaseExtension {
    /// The details of the failures that count against the release, by node name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, FailureExtension>,
    /// The workload revisions that are failing on nodes with other versions too, by the revision's fingerprint.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub outages: BTreeMap<u32, Outage>,
    /// The names of the nodes that [`Release::vanished`](crate::ledger::Release::vanished) counts.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub vanished: BTreeSet<String>,
    /// The rollbacks from the release that people have asked for. They stand until a retry.
    #[serde(skip_serializing_if = "RecordedRollbacks::is_empty")]
    pub rollbacks: RecordedRollbacks,
    /// When the release's last halt ended. `version.afterSoak` and `rollout.growth` count nothing from before then.
    pub halt_ended: Option<Time>,
    /// When each policy that never rolled the release out was first seen with all its nodes on it, by policy name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub launched_with: BTreeMap<String, Time>,
    /// The policies in which the release has waited for an approval that it still lacks. Each is notified once.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub awaits_approval: BTreeSet<String>,
}

/// The details of one failure that counts against a release.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FailureExtension {
    /// Whether the pods began to fail within the time in which a failure leads to a rollback of the node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub early: bool,
    /// The `afterReboot` hooks that the node had when it failed. The node has not recovered until they have passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<String>,
    /// The time since which the failed node or workload has been healthy, with no restart.
    pub healthy_since: Option<Time>,
}

/// A period in which a workload revision fails whatever version its nodes run, so that the release is not the cause.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Outage {
    /// The fewest healthy pods that the revision has had during the outage.
    pub fewest_healthy: usize,
    /// The most unhealthy pods that the revision has had while its pods on other versions were failing too.
    pub most_unhealthy: usize,
    /// When the revision began to recover.
    pub recovering_since: Option<Time>,
}

impl LedgerExtensions {
    /// Reads the stored extensions.
    pub fn parse(text: &str) -> Result<Self, BadLedger> {
        serde_json::from_str(text).map_err(|error| BadLedger::Malformed(format!("in {KEY}: {error}")))
    }

    /// The text to store under [`KEY`], or `None` if there is nothing to store.
    pub fn to_json(&self) -> Option<String> {
        if *self == Self::default() {
            return None;
        }
        Some(serde_json::json!(self).to_string())
    }

    /// The stop of a policy's reboots, if they are stopped.
    pub fn reboot_stop(&self, policy: &str) -> Option<&RebootStop> {
        self.reboots.get(policy)?.stop.as_ref()
    }

    /// The details of the failure of `version` on `node`.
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
