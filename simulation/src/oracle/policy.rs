//! The oracles' own reading of an UpdatePolicy. The object's JSON goes in, and a [`Policy`] that answers plain
//! questions comes out. Selectors, precedence and defaults are written out again here on purpose, so that the oracles
//! share no mistake with the operator.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use chrono_tz::Tz;
use semver::Version;
use serde_json::Value;

use super::{json, schedule, timeline::Time};

const GENERATED_LABEL: &str = "brupop.bottlerocket.aws/generated";
const EXPEDITE_ANNOTATION: &str = "brupop.bottlerocket.aws/expedite";
const PAUSE_ANNOTATION: &str = "brupop.bottlerocket.aws/paused";
const APPROVAL_PREFIX: &str = "approved.brupop.bottlerocket.aws/";
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An UpdatePolicy, as the oracles read it.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub(super) name: String,
    /// Whether this is the policy `default` that the controller generates.
    pub(super) generated: bool,
    pub(super) paused: bool,
    spec: Value,
    /// The `expedite` of the annotation and that of the spec.
    expedites: Vec<Value>,
    /// The versions that the annotations and the spec approve.
    approved: Vec<Version>,
}

/// Of the policies that select a node, the one with the lowest rank governs it. The fields compare in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank<'p> {
    generated: bool,
    negated_priority: i64,
    name: &'p str,
}

/// A request to expedite a version that is in force.
pub(super) struct Expedite {
    pub crosses_freezes: bool,
}

impl Policy {
    /// Reads a policy as the API server stores it at the time `now`.
    pub fn read(object: &Value, now: Time) -> Self {
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let annotations = &metadata["annotations"];

        // A user who applies the generated policy takes it over.
        let applied_on_client = annotations[LAST_APPLIED_ANNOTATION].is_string();
        let applied_on_server = json::list(&metadata["managedFields"]).any(|entry| entry["operation"] == "Apply");
        let generated = metadata["labels"][GENERATED_LABEL].is_string() && !applied_on_client && !applied_on_server;

        let mut expedites = Vec::new();
        if let Some(text) = annotations[EXPEDITE_ANNOTATION].as_str()
            && let Ok(expedite) = serde_json::from_str::<Value>(text)
        {
            expedites.push(expedite);
        }
        expedites.push(spec["expedite"].clone());

        let keys = annotations.as_object().into_iter().flatten().map(|(key, _)| key);
        let mut approved: Vec<Version> =
            keys.filter_map(|key| key.strip_prefix(APPROVAL_PREFIX)?.parse().ok()).collect();
        approved.extend(json::list(&spec["version"]["approved"]).filter_map(json::version));

        Self {
            approved,
            name: metadata["name"].as_str().unwrap_or_default().into(),
            generated,
            paused: spec["paused"] == true
                || annotations[PAUSE_ANNOTATION].as_str().is_some_and(|text| is_pause_in_force(text, now)),
            spec: spec.clone(),
            expedites,
        }
    }

    pub(super) fn rank(&self) -> Rank<'_> {
        let priority = self.spec["priority"].as_i64().unwrap_or(0);
        Rank { generated: self.generated, negated_priority: -priority, name: &self.name }
    }

    pub(super) fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let selector = &self.spec["nodeSelector"];
        let mut match_labels = selector["matchLabels"].as_object().into_iter().flatten();
        let has_labels = match_labels.all(|(key, wanted)| labels.get(key).is_some_and(|actual| wanted == actual));
        has_labels && json::list(&selector["matchExpressions"]).all(|expression| matches_expression(expression, labels))
    }

    /// How many nodes may be out of service at once, if the policy has `size` nodes.
    pub(super) fn max_unavailable(&self, size: usize) -> usize {
        json::node_count(&self.spec["rollout"]["maxUnavailable"], size).unwrap_or(1)
    }

    /// How many canaries a rollout begins with, if the policy has `size` nodes.
    pub(super) fn canary_nodes(&self, size: usize) -> usize {
        json::node_count(&self.spec["rollout"]["canary"]["nodes"], size).unwrap_or(1)
    }

    pub(super) fn canary_soak(&self) -> TimeDelta {
        json::duration(&self.spec["rollout"]["canary"]["soak"]).unwrap_or_default()
    }

    fn soak(&self) -> TimeDelta {
        json::duration(&self.spec["rollout"]["soak"]).unwrap_or_default()
    }

    pub(super) fn topology_key(&self) -> Option<&str> {
        self.spec["rollout"]["topologyKey"].as_str()
    }

    /// Whether the first failed node may leave the release running.
    pub(super) fn tolerates_failures(&self) -> bool {
        let max_failed_nodes = &self.spec["failure"]["maxFailedNodes"];
        !max_failed_nodes.is_null() && max_failed_nodes != 1
    }

    pub(super) fn rolls_back(&self) -> bool {
        self.spec["failure"]["action"] == "Rollback"
    }

    pub(super) fn health_timeout(&self) -> TimeDelta {
        json::duration(&self.spec["failure"]["healthTimeout"]).unwrap_or(TimeDelta::minutes(10))
    }

    pub(super) fn has_gate(&self) -> bool {
        let gates = &self.spec["gates"];
        json::list(&gates["prometheus"]).chain(json::list(&gates["alertmanager"])).next().is_some()
    }

    pub(super) fn needs_approval(&self) -> bool {
        self.spec["version"]["approval"] == "Required"
    }

    pub(super) fn lacks_approval(&self, version: &Version) -> bool {
        self.needs_approval() && !self.approved.contains(version)
    }

    pub(super) fn waits_for_other_cluster(&self) -> bool {
        json::list(&self.spec["version"]["afterClusters"]).next().is_some()
    }

    pub(super) fn load_balancer_wait(&self) -> TimeDelta {
        json::duration(&self.spec["drain"]["loadBalancerWait"]).unwrap_or_default()
    }

    pub(super) fn min_age(&self) -> TimeDelta {
        json::duration(&self.spec["version"]["minAge"]).unwrap_or_default()
    }

    pub(super) fn after_soak(&self) -> TimeDelta {
        json::duration(&self.spec["version"]["afterSoak"]).unwrap_or_default()
    }

    pub(super) fn growth(&self) -> Option<usize> {
        self.spec["rollout"]["growth"].as_u64().map(|growth| growth as usize)
    }

    pub(super) fn min_node_age(&self) -> TimeDelta {
        json::duration(&self.spec["rollout"]["minNodeAge"]).unwrap_or_default()
    }

    /// Whether `version.minAge` is not a duration. That is the only mistake that the simulation makes in policies.
    pub(super) fn is_invalid(&self) -> bool {
        let min_age = &self.spec["version"]["minAge"];
        !min_age.is_null() && json::duration(min_age).is_none()
    }

    /// The names of the policies that must have a version before this one takes it.
    pub(super) fn after(&self) -> impl Iterator<Item = &str> {
        json::list(&self.spec["version"]["after"]).filter_map(Value::as_str)
    }

    /// The one version that the policy allows, if it names one.
    pub(super) fn pin(&self) -> Option<Version> {
        json::version(&self.spec["version"]["allow"])
    }

    pub(super) fn skips(&self, version: &Version) -> bool {
        json::list(&self.spec["version"]["skip"]).any(|skipped| json::version(skipped).as_ref() == Some(version))
    }

    /// How the policy expedites `version` at `time`, if it does. Of two requests, one that crosses freezes wins.
    pub(super) fn expedite(&self, version: &Version, time: Time) -> Option<Expedite> {
        let in_force = self.expedites.iter().filter(|expedite| {
            let is_for_version = json::version(&expedite["version"]).as_ref() == Some(version);
            is_for_version && json::end_time(&expedite["until"], self.zone()).is_some_and(|until| time < until)
        });
        let crosses_freezes = in_force.map(|expedite| expedite["crossFreezes"] == true).max()?;
        Some(Expedite { crosses_freezes })
    }

    pub(super) fn is_frozen(&self, time: Time) -> bool {
        schedule::is_frozen(&self.spec["schedule"]["freezes"], self.zone(), time)
    }

    /// Whether a window is open at `time`. Triggers do not count.
    pub(super) fn is_window_open(&self, time: Time) -> bool {
        schedule::is_window_open(&self.spec["schedule"]["windows"], self.zone(), time)
    }

    /// The times after `start` and up to `end` at which the policy's triggers fire.
    pub(super) fn trigger_firings(&self, start: Time, end: Time) -> Vec<Time> {
        schedule::trigger_firings(&self.spec["schedule"]["windows"], self.zone(), start, end)
    }

    fn zone(&self) -> Tz {
        let name = self.spec["schedule"]["timeZone"].as_str();
        name.and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC)
    }
}

/// Whether the annotation of a pause or a hold counts at `now`. One that is JSON with an `until` lapses then.
pub fn is_pause_in_force(annotation: &str, now: Time) -> bool {
    let value: Value = annotation.parse().unwrap_or_default();
    let until = value["until"].as_str().and_then(|text| text.parse::<Time>().ok());
    until.is_none_or(|until| now < until)
}

/// The longest time that these policies may give a node to prove its health: a health timeout and then a soak.
pub(super) fn time_to_prove_health(policies: &[&Policy]) -> TimeDelta {
    let timeout = policies.iter().map(|policy| policy.health_timeout()).max().unwrap_or_default();
    let soak = policies.iter().map(|policy| policy.soak()).max().unwrap_or_default();
    timeout + soak
}

/// Whether labels match one of a selector's `matchExpressions`.
fn matches_expression(expression: &Value, labels: &BTreeMap<String, String>) -> bool {
    let label = expression["key"].as_str().and_then(|key| labels.get(key));
    let is_listed = label.is_some_and(|label| json::list(&expression["values"]).any(|value| value == label));
    match expression["operator"].as_str() {
        Some("In") => is_listed,
        Some("NotIn") => !is_listed,
        Some("DoesNotExist") => label.is_none(),
        _ => label.is_some(),
    }
}
