//! Reading a policy: its stored JSON goes in, and what this release understands of it comes out, with its first
//! mistake.

use std::collections::BTreeSet;

use kube::{Resource, core::ObjectMeta};
use models::{
    policy::{PolicyExtensions, Rules, UpdatePolicy, UpdatePolicySpec},
    stored,
    text::one_line,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{checked::Checked, lenient::read_leniently};

/// An UpdatePolicy with whatever a person or a later release has put in it.
#[derive(Clone, Debug, Resource, Serialize, Deserialize)]
#[resource(inherit = UpdatePolicy)]
pub struct StoredPolicy {
    /// The policy's metadata.
    pub metadata: ObjectMeta,
    /// The policy's spec, as raw JSON.
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    status: Value,
}

/// What this release understands of a policy.
#[derive(Clone, Debug)]
pub struct ReadPolicy {
    /// The policy without the fields that are not understood.
    pub policy: UpdatePolicy,
    /// The fields of the spec that `policy` has no place for.
    pub extensions: PolicyExtensions,
    /// The first field of the spec that is not understood. That field may be meant to hold updates back, so a policy
    /// with a fault must update nothing.
    pub fault: Option<String>,
}

impl StoredPolicy {
    /// Reads as much as can be read.
    pub fn read(&self) -> ReadPolicy {
        let read = read_leniently::<UpdatePolicySpec>(self.spec.clone());
        let spec = read.value.unwrap_or_default();
        let read_extensions = read_leniently::<PolicyExtensions>(self.spec.clone());
        let extensions = read_extensions.value.unwrap_or_default();
        let fault = read.fault.or(read_extensions.fault);
        let fault = fault.or_else(|| first_unknown_field(&self.spec, &extensions.added_to(json!(spec))));
        let fault = fault.map(|fault| format!("spec.{fault}"));
        let status = read_leniently(self.status.clone()).value;
        ReadPolicy { policy: UpdatePolicy { metadata: self.metadata.clone(), spec, status }, extensions, fault }
    }
}

impl From<Checked<StoredPolicy>> for ReadPolicy {
    /// A policy of which only the name can be read has no selector, and so keeps every node for which it takes
    /// precedence.
    fn from(stored: Checked<StoredPolicy>) -> Self {
        let metadata = stored.meta().clone();
        match stored.readable_part() {
            Ok(stored) => stored.read(),
            Err(fault) => {
                let policy = UpdatePolicy { metadata, spec: UpdatePolicySpec::default(), status: None };
                Self { policy, extensions: PolicyExtensions::default(), fault: Some(fault) }
            }
        }
    }
}

impl ReadPolicy {
    /// The policy's rules, or its first mistake.
    pub fn rules(&self) -> Result<Rules, String> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let rules = self.policy.effective_spec().rules().map_err(|invalid| invalid.to_string())?;
        self.extensions.rules().map_err(|invalid| invalid.to_string())?;
        Ok(rules)
    }

    /// The JSON of the whole spec that is in effect.
    pub fn effective_spec(&self) -> Value {
        self.extensions.added_to(json!(self.policy.effective_spec()))
    }
}

/// A message about the first field that is set in `stored_spec` and is missing from what was understood of it.
fn first_unknown_field(stored_spec: &Value, understood: &Value) -> Option<String> {
    let known_paths: BTreeSet<String> = stored::paths(understood).into_iter().map(|(path, _)| path).collect();
    for (path, value) in stored::paths(stored_spec) {
        if !value.is_null() && !known_paths.contains(&path) {
            let advice = "`kubectl explain updatepolicy.spec --recursive` lists the fields";
            return Some(one_line(&format!("{path}: unknown field; {advice}")));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(spec: Value) -> ReadPolicy {
        let status = json!({"nodes": 3, "upToDate": 3, "updating": 0, "reason": "OfALaterRelease"});
        let stored = json!({"metadata": {}, "spec": spec, "status": status});
        serde_json::from_value::<StoredPolicy>(stored).unwrap().read()
    }

    #[test]
    fn a_policy_that_is_not_understood_keeps_its_selector_and_its_pause_and_has_no_rules() {
        for (mut spec, field) in [
            (json!({"failure": {"action": "Quarantine"}}), "spec.failure.action: unknown variant"),
            (json!({"rollout": {"growth": 1.5}}), "spec.rollout.growth: invalid type"),
            (json!({"rollout": {"growth": 1}}), "spec.rollout.growth: \"1\" is not a whole number from 2 to 100"),
            (json!({"version": {"afterSoak": "2 sleeps"}}), "spec.version.afterSoak: "),
            (json!({"version": {"approval": "required"}}), "spec.version.approval: unknown variant"),
            (json!({"version": {"approved": ["1.22"]}}), "spec.version.approved[0]: "),
            (json!({"version": {"deadline": "0s"}}), "spec.version.deadline: "),
            (
                json!({"version": {"afterClusters": [{"name": "a", "policy": "b"}]}}),
                "spec.version.afterClusters[0]: missing",
            ),
            (json!({"gates": {"alertmanager": [{"name": "a", "url": "am:9093"}]}}), "spec.gates.alertmanager[0]: "),
            (json!({"silences": [{"url": "http://am", "nodeLabel": "kubernetes.io/hostname"}]}), "spec.silences[0]: "),
            (json!({"hooks": {"afterCancel": ["Un do"]}}), "spec.hooks.afterCancel[0]: "),
            (json!({"schedule": {"window": {}}}), "spec.schedule.window: unknown field"),
            (json!({"schedule": {"windows": [{"cron": "@daily", "day": "Sat"}]}}), "spec.schedule.windows[0].day: "),
        ] {
            spec["nodeSelector"] = json!({"matchLabels": {"pool": "db"}});
            spec["paused"] = json!(true);
            let read = read(spec);
            assert!(read.rules().unwrap_err().starts_with(field), "{:?}", read.fault);
            assert!(read.policy.spec.node_selector.is_some());
            assert_eq!(read.policy.spec.paused, Some(true));
        }
    }

    #[test]
    fn a_policy_that_is_nested_too_deeply_to_read_is_invalid_and_not_absent() {
        let nested = "[".repeat(200) + &"]".repeat(200);
        let text = format!(r#"{{"metadata": {{"name": "db"}}, "spec": {{"a": {nested}}}}}"#);
        let read = ReadPolicy::from(serde_json::from_str::<Checked<StoredPolicy>>(&text).unwrap());
        assert_eq!(read.policy.metadata.name.as_deref(), Some("db"));
        assert!(read.rules().unwrap_err().contains("recursion limit"));
    }

    #[test]
    fn a_status_of_a_later_release_or_an_empty_field_is_no_mistake() {
        let read =
            read(json!({"version": {"minAge": 0, "afterSoak": 0, "allow": null}, "nodeSelector": {"matchLabels": {}}}));
        assert_eq!(read.fault, None);
        assert_eq!(read.policy.status.unwrap().nodes, 3);
    }
}
