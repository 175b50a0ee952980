//! The oracles' own reading of an UpdatePolicy: JSON goes in, and plain questions can be asked of it.

use std::collections::BTreeMap;

use chrono::{NaiveDate, NaiveTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use semver::Version;
use serde_json::Value;

use super::Time;

const PREFIX: &str = "brupop.bottlerocket.aws";

/// An UpdatePolicy.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub(super) name: String,
    /// Whether it is the `default` that the controller keeps.
    pub(super) generated: bool,
    pub(super) paused: bool,
    spec: Value,
    /// The `expedite` of the spec and that of the annotation.
    expedites: Vec<Value>,
}

impl Policy {
    /// Reads a policy as the API server stores it.
    pub fn read(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let annotation = |name: &str| metadata["annotations"][name].as_str();
        let applied = annotation("kubectl.kubernetes.io/last-applied-configuration").is_some()
            || list(&metadata["managedFields"]).any(|entry| entry["operation"] == "Apply");
        let annotated = annotation(&format!("{PREFIX}/expedite")).and_then(|text| serde_json::from_str(text).ok());
        Self {
            name: metadata["name"].as_str().unwrap_or_default().into(),
            generated: metadata["labels"][format!("{PREFIX}/generated")].is_string() && !applied,
            paused: spec["paused"] == true || annotation(&format!("{PREFIX}/paused")).is_some(),
            expedites: annotated.into_iter().chain([spec["expedite"].clone()]).collect(),
            spec: spec.clone(),
        }
    }

    /// Of the policies that select a node, the one with the lowest rank governs it.
    pub(super) fn rank(&self) -> (bool, i64, &str) {
        (self.generated, -self.spec["priority"].as_i64().unwrap_or(0), &self.name)
    }

    pub(super) fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let selector = &self.spec["nodeSelector"];
        let mut equal = selector["matchLabels"].as_object().into_iter().flatten();
        let meets = |expression: &Value| {
            let own = expression["key"].as_str().and_then(|key| labels.get(key));
            let listed = own.is_some_and(|own| list(&expression["values"]).any(|value| value == own));
            match expression["operator"].as_str() {
                Some("In") => listed,
                Some("NotIn") => !listed,
                Some("DoesNotExist") => own.is_none(),
                _ => own.is_some(),
            }
        };
        equal.all(|(key, value)| labels.get(key).is_some_and(|own| value == own))
            && list(&selector["matchExpressions"]).all(meets)
    }

    pub(super) fn limit(&self, nodes: usize) -> usize {
        share(&self.spec["rollout"]["maxUnavailable"], nodes).unwrap_or(1)
    }

    pub(super) fn canaries(&self, nodes: usize) -> usize {
        share(&self.spec["rollout"]["canary"]["nodes"], nodes).unwrap_or(1)
    }

    pub(super) fn tolerates_failures(&self) -> bool {
        let most = &self.spec["failure"]["maxFailedNodes"];
        !most.is_null() && most != 1
    }

    pub(super) fn rolls_back(&self) -> bool {
        self.spec["failure"]["action"] == "Rollback"
    }

    pub(super) fn topology_key(&self) -> Option<&str> {
        self.spec["rollout"]["topologyKey"].as_str()
    }

    pub(super) fn has_gate(&self) -> bool {
        list(&self.spec["gates"]["prometheus"]).next().is_some()
    }

    /// The duration at a JSON pointer into the spec, or zero.
    pub(super) fn duration(&self, pointer: &str) -> TimeDelta {
        self.spec.pointer(pointer).and_then(duration).unwrap_or_default()
    }

    pub(super) fn health_timeout(&self) -> TimeDelta {
        duration(&self.spec["failure"]["healthTimeout"]).unwrap_or(TimeDelta::minutes(10))
    }

    /// Whether it has a duration that is none, which is the mistake that the simulation makes in policies.
    pub(super) fn is_invalid(&self) -> bool {
        let min_age = &self.spec["version"]["minAge"];
        !min_age.is_null() && duration(min_age).is_none()
    }

    pub(super) fn after(&self) -> impl Iterator<Item = &str> {
        list(&self.spec["version"]["after"]).filter_map(Value::as_str)
    }

    /// The one version that it allows, if it names one.
    pub(super) fn pin(&self) -> Option<Version> {
        version(&self.spec["version"]["allow"])
    }

    pub(super) fn skips(&self, skipped: &Version) -> bool {
        list(&self.spec["version"]["skip"]).any(|own| version(own).as_ref() == Some(skipped))
    }

    /// If it expedites `wanted` at `time`: whether that crosses freezes.
    pub(super) fn expedites(&self, wanted: &Version, time: Time) -> Option<bool> {
        let live = self.expedites.iter().filter(|expedite| {
            version(&expedite["version"]).as_ref() == Some(wanted)
                && moment(&expedite["until"], self.zone(), 1).is_some_and(|until| time < until)
        });
        live.map(|expedite| expedite["crossFreezes"] == true).max()
    }

    pub(super) fn is_frozen(&self, time: Time) -> bool {
        is_frozen(&self.spec["schedule"]["freezes"], self.zone(), time)
    }

    /// Whether a window is open, triggers aside.
    pub(super) fn is_open(&self, time: Time) -> bool {
        let mut windows = list(&self.spec["schedule"]["windows"]).peekable();
        let is_open = |window: &Value| match (duration(&window["duration"]), window["cron"].as_str()) {
            (Some(length), _) => self.firings(window, time - length).next().is_some_and(|opened| opened <= time),
            (None, Some(cron)) if is_stretch(cron) => {
                self.firings(window, time - TimeDelta::seconds(1)).next().is_some_and(|next| next <= time)
            }
            _ => false,
        };
        windows.peek().is_none() || windows.any(is_open)
    }

    /// The times after `start` and up to `end` at which its triggers fire.
    pub(super) fn triggers(&self, start: Time, end: Time) -> Vec<Time> {
        let triggers = list(&self.spec["schedule"]["windows"])
            .filter(|window| window["duration"].is_null() && window["cron"].as_str().is_some_and(|c| !is_stretch(c)));
        triggers.flat_map(|window| self.firings(window, start).take_while(|firing| *firing <= end)).collect()
    }

    fn firings(&self, window: &Value, after: Time) -> impl Iterator<Item = Time> {
        let expression = match window["cron"].as_str() {
            Some(cron) if cron.split_whitespace().count() == 5 => format!("0 {cron}"),
            Some(cron) => cron.into(),
            None => {
                let mut clock = Vec::from_iter(window["start"].as_str().unwrap_or_default().split(':'));
                clock.resize(3, "0");
                let days = Vec::from_iter(list(&window["days"]).filter_map(Value::as_str));
                let days = if days.is_empty() { "*".into() } else { days.join(",") };
                format!("{} {} {} * * {days}", clock[2], clock[1], clock[0])
            }
        };
        let after = after.with_timezone(&self.zone());
        let schedule = expression.parse::<cron::Schedule>().ok();
        schedule.into_iter().flat_map(move |schedule| schedule.after_owned(after)).map(|firing| firing.to_utc())
    }

    fn zone(&self) -> Tz {
        self.spec["schedule"]["timeZone"].as_str().and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC)
    }
}

/// A count, a percentage of `nodes` or `unlimited`, as a number of nodes.
pub(super) fn share(value: &Value, nodes: usize) -> Option<usize> {
    let Some(text) = value.as_str() else { return value.as_u64().map(|count| count as usize) };
    match text.strip_suffix('%').map(str::parse::<usize>) {
        Some(Ok(0)) => Some(0),
        Some(Ok(percent)) => Some((nodes * percent / 100).max(1)),
        _ => Some(text.parse().unwrap_or(usize::MAX)),
    }
}

pub(super) fn is_frozen(freezes: &Value, zone: Tz, time: Time) -> bool {
    list(freezes).any(|freeze| {
        moment(&freeze["from"], zone, 0).is_some_and(|from| from <= time)
            && moment(&freeze["until"], zone, 1).is_some_and(|until| time < until)
    })
}

pub(super) fn duration(value: &Value) -> Option<TimeDelta> {
    TimeDelta::from_std(humantime::parse_duration(value.as_str()?).ok()?).ok()
}

fn is_stretch(cron: &str) -> bool {
    cron.starts_with("* ") && cron.split_whitespace().count() > 5
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn version(value: &Value) -> Option<Version> {
    value.as_str()?.trim_start_matches('v').parse().ok()
}

/// A time, or the midnight that is `days` after the start of a date.
fn moment(value: &Value, zone: Tz, days: i64) -> Option<Time> {
    let text = value.as_str()?;
    let Ok(date) = text.parse::<NaiveDate>() else { return text.parse().ok() };
    let midnight = (date + TimeDelta::days(days)).and_time(NaiveTime::MIN);
    zone.from_local_datetime(&midnight).earliest().map(|time| time.to_utc())
}
