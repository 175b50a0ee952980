//! A policy as it is stored goes in, and what this release understands of it comes out, with its mistakes and warnings.

use std::collections::BTreeSet;

use kube::{Resource, core::ObjectMeta};
use models::{
    policy::{Limit, Rules, UpdatePolicy, UpdatePolicySpec},
    schedule::Opening,
    stored,
    text::one_line,
    time::{Span, Time},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Checked, checked::read_leniently};

/// The fields of a policy that hold a duration end with one of these, in some letter case.
const DURATIONS: [&str; 6] = ["age", "soak", "duration", "timeout", "wait", "waitforjobs"];

/// An UpdatePolicy with whatever a person or a later release has put in it.
#[derive(Clone, Debug, Resource, Serialize, Deserialize)]
#[resource(inherit = UpdatePolicy)]
pub struct StoredPolicy {
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// Its spec.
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
    /// The first such field of the spec. It may be meant to hold updates back, so the policy must update nothing.
    pub fault: Option<String>,
}

impl StoredPolicy {
    /// Reads as much as can be read.
    pub fn read(&self) -> ReadPolicy {
        let (spec, fault) = read_leniently::<UpdatePolicySpec>(self.spec.clone());
        let spec = spec.unwrap_or_default();
        let fault = fault.or_else(|| unknown_field(&self.spec, &spec)).map(|fault| format!("spec.{fault}"));
        let status = read_leniently(self.status.clone()).0;
        ReadPolicy { policy: UpdatePolicy { metadata: self.metadata.clone(), spec, status }, fault }
    }
}

impl From<Checked<StoredPolicy>> for ReadPolicy {
    /// A policy of which only the name can be read has no selector, and so keeps every node that it outranks others for.
    fn from(stored: Checked<StoredPolicy>) -> Self {
        let metadata = stored.meta().clone();
        match stored.readable_part() {
            Ok(stored) => stored.read(),
            Err(fault) => {
                let policy = UpdatePolicy { metadata, spec: UpdatePolicySpec::default(), status: None };
                Self { policy, fault: Some(fault) }
            }
        }
    }
}

impl ReadPolicy {
    /// Its meaning, or its first mistake.
    pub fn rules(&self) -> Result<Rules, String> {
        match &self.fault {
            Some(fault) => Err(fault.clone()),
            None => self.policy.effective_spec().rules().map_err(|invalid| invalid.to_string()),
        }
    }
}

fn unknown_field(stored: &Value, understood: &UpdatePolicySpec) -> Option<String> {
    let understood = json!(understood);
    let known = BTreeSet::from_iter(stored::paths(&understood).into_iter().map(|(path, _)| path));
    let (path, _) =
        stored::paths(stored).into_iter().find(|(path, value)| !value.is_null() && !known.contains(path))?;
    Some(one_line(&format!("{path}: unknown field; `kubectl explain updatepolicy.spec --recursive` lists the fields")))
}

/// What is legal in a policy, but probably not meant. Each comes with the path of its field below `spec`.
pub fn warnings(spec: &UpdatePolicySpec, rules: &Rules, now: Time) -> Vec<(String, String)> {
    let mut warnings = Vec::new();
    for (path, value) in stored::paths(&json!(spec)) {
        if let Some(warning) = misleading_value(&path, value) {
            warnings.push((path.clone(), format!("spec.{path}{warning}")));
        }
    }
    let mut warn = |path: &str, warning: &str| warnings.push((path.into(), warning.into()));
    if let Opening::Closed { opens: None } | Opening::Frozen { opens: None, .. } = rules.schedule.opening(now, now) {
        warn("schedule", "spec.schedule never opens again, so nothing will be updated");
    }
    let all_at_once = matches!(rules.max_unavailable, Limit::Unlimited | Limit::Percent(100));
    if all_at_once && rules.drain.load_balancer_wait > Span::ZERO {
        let warning = "with no limit and drain.loadBalancerWait, every node leaves its load balancers at once";
        warn("drain.loadBalancerWait", warning);
    }
    if rules.expedite.as_ref().is_some_and(|expedite| expedite.until <= now) {
        warn("expedite", "spec.expedite has lapsed, and does nothing");
    }
    warnings
}

/// The words that follow the path of a value which does not mean what it seems to.
fn misleading_value(path: &str, value: &Value) -> Option<String> {
    let is_duration = !path.contains("Labels") && DURATIONS.iter().any(|end| path.to_lowercase().ends_with(end));
    match value {
        Value::String(text) if is_duration && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") => {
            Some(format!(": M means minutes, so {text} is {}; for a month, write 30d", text.parse::<Span>().ok()?))
        }
        Value::Array(items) if items.is_empty() && path.ends_with(".days") => {
            Some(" is empty, which means every day".into())
        }
        Value::Array(items) if items.is_empty() && path == "schedule.windows" => {
            Some(" is empty, which means at any time; to start nothing, set spec.paused".into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(spec: Value) -> ReadPolicy {
        let status = json!({"nodes": 3, "upToDate": 3, "updating": 0, "reason": "OfALaterRelease"});
        serde_json::from_value::<StoredPolicy>(json!({"metadata": {}, "spec": spec, "status": status})).unwrap().read()
    }

    #[test]
    fn a_policy_that_is_not_understood_keeps_its_selector_and_its_pause_and_has_no_rules() {
        for (mut spec, field) in [
            (json!({"failure": {"action": "Quarantine"}}), "spec.failure.action: unknown variant"),
            (json!({"schedule": {"window": {}}}), "spec.schedule.window: unknown field"),
            (json!({"schedule": {"windows": [{"cron": "@daily", "day": "Sat"}]}}), "spec.schedule.windows[0].day: "),
        ] {
            spec["nodeSelector"] = json!({"matchLabels": {"pool": "db"}});
            spec["paused"] = json!(true);
            let read = read(spec);
            assert!(read.rules().unwrap_err().starts_with(field), "{:?}", read.fault);
            assert!(read.policy.spec.node_selector.is_some() && read.policy.spec.paused == Some(true));
        }
    }

    #[test]
    fn a_policy_that_is_nested_too_deeply_to_read_is_invalid_and_not_absent() {
        let text =
            format!(r#"{{"metadata": {{"name": "db"}}, "spec": {{"a": {}{}}}}}"#, "[".repeat(200), "]".repeat(200));
        let read = ReadPolicy::from(serde_json::from_str::<Checked<StoredPolicy>>(&text).unwrap());
        assert_eq!(read.policy.metadata.name.as_deref(), Some("db"));
        assert!(read.rules().unwrap_err().contains("recursion limit"));
    }

    #[test]
    fn a_status_of_a_later_release_or_an_empty_field_is_no_mistake() {
        let read = read(json!({"version": {"minAge": 0, "allow": null}, "nodeSelector": {"matchLabels": {}}}));
        assert_eq!((read.fault, read.policy.status.unwrap().nodes), (None, 3));
    }

    #[test]
    fn values_that_do_not_mean_what_they_seem_to_get_a_warning() {
        let window = json!({"days": [], "start": "2:00", "duration": "1h"});
        for (spec, expected) in [
            (
                json!({"version": {"minAge": "1M"}}),
                Some("spec.version.minAge: M means minutes, so 1M is 1m; for a month, write 30d"),
            ),
            (
                json!({"schedule": {"windows": [window]}}),
                Some("spec.schedule.windows[0].days is empty, which means every day"),
            ),
            (
                json!({"schedule": {"windows": []}}),
                Some("spec.schedule.windows is empty, which means at any time; to start nothing, set spec.paused"),
            ),
            (json!({"version": {"minAge": "1m", "skip": []}, "nodeSelector": {"matchLabels": {"stage": "1M"}}}), None),
        ] {
            let read = read(spec);
            let found = warnings(&read.policy.spec, &read.rules().unwrap(), crate::now());
            assert_eq!(found.first().map(|(_, warning)| warning.as_str()), expected);
        }
    }
}
