//! Warnings about a policy: a valid spec goes in, and what is legal in it but probably not meant comes out.

use models::{
    policy::{Capacity, Limit, Rules},
    schedule::Opening,
    stored,
    time::{Span, Time},
};
use serde_json::Value;

use super::ReadPolicy;

/// The fields of a policy that hold a duration end with one of these, in some letter case.
const DURATION_SUFFIXES: [&str; 8] =
    ["age", "deadline", "rejoin", "soak", "duration", "timeout", "wait", "waitforjobs"];

/// What is legal in a policy, but probably not meant. Each item is the path of a field below `spec`, and its warning.
pub fn warnings(read: &ReadPolicy, rules: &Rules, now: Time) -> Vec<(String, String)> {
    let mut warnings = Vec::new();
    for (path, value) in stored::paths(&read.effective_spec()) {
        if let Some(warning) = misleading_value(&path, value) {
            warnings.push((path, warning));
        }
    }

    let opening = rules.schedule.opening(now, now);
    if matches!(opening, Opening::Closed { opens: None } | Opening::Frozen { opens: None, .. }) {
        let warning = "spec.schedule never opens again, so nothing will be updated";
        warnings.push(("schedule".into(), warning.into()));
    }
    let all_at_once = matches!(rules.max_unavailable, Limit::Unlimited | Limit::Percent(100));
    if all_at_once && rules.drain.load_balancer_wait > Span::ZERO {
        let warning = "with no limit and drain.loadBalancerWait, every node leaves its load balancers at once";
        warnings.push(("drain.loadBalancerWait".into(), warning.into()));
    }
    if rules.expedite.as_ref().is_some_and(|expedite| expedite.until <= now) {
        let warning = "spec.expedite has lapsed, and does nothing";
        warnings.push(("expedite".into(), warning.into()));
    }
    let extensions = read.extensions.rules().unwrap_or_default();
    if extensions.after_soak > Span::ZERO && rules.after.is_empty() && extensions.after_clusters.is_empty() {
        let warning = "spec.version.afterSoak does nothing without version.after or afterClusters; for a wait of its own, set minAge";
        warnings.push(("version.afterSoak".into(), warning.into()));
    }
    if extensions.growth.is_some() && rules.max_unavailable == Limit::Count(1) {
        let warning = "spec.rollout.growth does nothing while rollout.maxUnavailable is 1";
        warnings.push(("rollout.growth".into(), warning.into()));
    }
    if !extensions.approved.is_empty() && !extensions.needs_approval {
        let warning = "spec.version.approved holds no other version back unless version.approval is Required";
        warnings.push(("version.approved".into(), warning.into()));
    }
    if !extensions.after_cancel.is_empty() && rules.before_drain.is_empty() {
        let warning = "spec.hooks.afterCancel never runs without hooks.beforeDrain";
        warnings.push(("hooks.afterCancel".into(), warning.into()));
    }
    let availability = &extensions.availability;
    let has_timeout = read.extensions.availability.as_ref().is_some_and(|spec| spec.timeout.is_some());
    if has_timeout && availability.capacity == Capacity::Prefer && availability.surge.is_none() {
        let warning = "spec.availability.timeout does nothing without surge, or a capacity of Require or Provision";
        warnings.push(("availability.timeout".into(), warning.into()));
    }
    if all_at_once && availability.load_balancer_rejoin > Span::ZERO {
        let warning =
            "spec.availability.loadBalancerRejoin holds no node back while rollout.maxUnavailable sets no limit";
        warnings.push(("availability.loadBalancerRejoin".into(), warning.into()));
    }
    if extensions.deadline.is_some_and(|deadline| deadline <= rules.min_age + extensions.after_soak) {
        let warning = "spec.version.deadline ends before minAge and afterSoak do, so every node will be late";
        warnings.push(("version.deadline".into(), warning.into()));
    }
    warnings
}

/// The warning for a value that does not mean what it seems to.
fn misleading_value(path: &str, value: &Value) -> Option<String> {
    match value {
        Value::String(text) if is_duration_field(path) && has_capital_m_unit(text) => {
            let span = text.parse::<Span>().ok()?;
            Some(format!("spec.{path}: M means minutes, so {text} is {span}; for a month, write 30d"))
        }
        Value::Array(items) if items.is_empty() && path.ends_with(".days") => {
            Some(format!("spec.{path} is empty, which means every day"))
        }
        Value::Array(items) if items.is_empty() && path == "schedule.windows" => {
            Some(format!("spec.{path} is empty, which means at any time; to start nothing, set spec.paused"))
        }
        _ => None,
    }
}

fn is_duration_field(path: &str) -> bool {
    // Users choose the keys of labels, and one such as `stage` ends like a duration field.
    if path.contains("Labels") {
        return false;
    }
    let path = path.to_lowercase();
    DURATION_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
}

fn has_capital_m_unit(duration: &str) -> bool {
    let mut units = duration.split(|character: char| !character.is_alphabetic());
    units.any(|unit| unit == "M")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::StoredPolicy;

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
            (
                json!({"version": {"afterSoak": "2d"}}),
                Some(
                    "spec.version.afterSoak does nothing without version.after or afterClusters; for a wait of its own, set minAge",
                ),
            ),
            (
                json!({"rollout": {"growth": 2}}),
                Some("spec.rollout.growth does nothing while rollout.maxUnavailable is 1"),
            ),
            (
                json!({"version": {"approved": ["1.22.0"]}}),
                Some("spec.version.approved holds no other version back unless version.approval is Required"),
            ),
            (
                json!({"hooks": {"afterCancel": ["undo"]}}),
                Some("spec.hooks.afterCancel never runs without hooks.beforeDrain"),
            ),
            (
                json!({"version": {"deadline": "2d", "minAge": "3d"}}),
                Some("spec.version.deadline ends before minAge and afterSoak do, so every node will be late"),
            ),
            (
                json!({"availability": {"timeout": "5m"}}),
                Some("spec.availability.timeout does nothing without surge, or a capacity of Require or Provision"),
            ),
            (
                json!({"availability": {"loadBalancerRejoin": "5m"}, "rollout": {"maxUnavailable": "100%"}}),
                Some(
                    "spec.availability.loadBalancerRejoin holds no node back while rollout.maxUnavailable sets no limit",
                ),
            ),
            (json!({"availability": {"timeout": "5m", "surge": {}}}), None),
            (json!({"version": {"minAge": "1m", "skip": []}, "nodeSelector": {"matchLabels": {"stage": "1M"}}}), None),
        ] {
            let stored = json!({"metadata": {}, "spec": spec});
            let read = serde_json::from_value::<StoredPolicy>(stored).unwrap().read();
            let found = warnings(&read, &read.rules().unwrap(), crate::now());
            assert_eq!(found.first().map(|(_, warning)| warning.as_str()), expected);
        }
    }
}
