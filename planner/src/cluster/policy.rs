//! An UpdatePolicy goes in, and comes out checked, with its defaults filled in.

use std::collections::BTreeMap;

use kube::ResourceExt;
use models::{
    attribution,
    clock::Clock,
    names,
    pause::Pause,
    policy::{
        Expedite, ExtensionRules, PolicyExtensions, Precedence, Rules, UpdatePolicy, UpdatePolicySpec,
        UpdatePolicyStatus,
    },
    selector::Selector,
    text::fingerprint,
    time::Time,
    version::{self, Version},
};

use super::Gate;

/// An UpdatePolicy.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The policy's name.
    pub name: String,
    /// The version of the object that was read.
    pub resource_version: String,
    /// The generation of the policy's spec.
    pub generation: i64,
    /// Whether this is the policy `default` that the controller generates from the chart's values.
    pub generated: bool,
    /// The policy's `spec.priority`.
    pub priority: i64,
    /// The nodes that the policy selects. An invalid policy keeps its nodes, so that they do not fall to a laxer one.
    pub selector: Selector,
    /// The pause in the policy's annotation, which may have lapsed.
    pub paused: Option<Pause>,
    /// Whether `spec.paused` is true.
    pub paused_by_spec: bool,
    /// The policy's rules, or its mistake.
    pub rules: Result<Rules, String>,
    /// The rules of the policy's newer fields.
    pub extensions: ExtensionRules,
    /// The policy's Prometheus and Alertmanager gates.
    pub gates: Vec<Gate>,
    /// The versions that the policy's annotations approve, each with who did.
    pub approvals: BTreeMap<Version, String>,
    /// Who set the policy's `expedite`, if it has one.
    pub expedited_by: String,
    /// The ID of the stop of the policy's reboots that somebody has ended.
    pub retried: Option<String>,
    /// A fingerprint of the policy's windows, by which an edit of them is noticed.
    pub windows: u32,
    /// The policy's stored status.
    pub status: Option<UpdatePolicyStatus>,
}

impl Policy {
    /// Whether the two differ in no more than their status.
    pub(crate) fn decides_like(&self, other: &Self) -> bool {
        let Self {
            name,
            generation,
            generated,
            priority,
            selector,
            paused,
            paused_by_spec,
            rules,
            extensions,
            gates,
            approvals,
            expedited_by,
            retried,
            windows,
            resource_version: _,
            status: _,
        } = self;
        (name, generation, generated, priority, windows)
            == (&other.name, &other.generation, &other.generated, &other.priority, &other.windows)
            && (selector, rules, extensions, gates) == (&other.selector, &other.rules, &other.extensions, &other.gates)
            && (paused, paused_by_spec, retried) == (&other.paused, &other.paused_by_spec, &other.retried)
            && (approvals, expedited_by) == (&other.approvals, &other.expedited_by)
    }

    /// A policy with its newer fields. `fault` says which part of it could not be read, and makes it invalid.
    pub fn new(object: UpdatePolicy, extensions: &PolicyExtensions, fault: Option<String>) -> Self {
        let mut policy = Self::from(object);
        // The generated policy follows the chart's values, whatever is stored.
        if policy.generated {
            return policy;
        }
        match extensions.rules() {
            Ok(rules) => {
                policy.gates.extend(rules.alertmanager.iter().cloned().map(Gate::Alertmanager));
                policy.extensions = rules;
            }
            Err(invalid) => policy.rules = policy.rules.and(Err(invalid.to_string())),
        }
        if let Some(fault) = fault {
            policy.rules = Err(fault);
        }
        policy
    }

    /// Shows times in the policy's zone, or in UTC if the policy is invalid.
    pub fn clock(&self, now: Time) -> Clock {
        let zone = self.valid_rules().map(|rules| rules.schedule.zone);
        Clock::new(zone.unwrap_or_default(), now)
    }

    /// The policy's `expedite`, unless it has lapsed.
    pub fn expedite(&self, now: Time) -> Option<&Expedite> {
        self.valid_rules()?.expedite.as_ref().filter(|expedite| now < expedite.until)
    }

    /// Who has approved a version, if anybody has. Nothing tells who edited the spec.
    pub fn approver(&self, version: &Version) -> Option<&str> {
        let in_spec = self.extensions.approved.contains(version).then_some(attribution::UNKNOWN);
        self.approvals.get(version).map(String::as_str).or(in_spec)
    }

    /// Whether a version needs an approval that it does not have.
    pub fn lacks_approval(&self, version: &Version) -> bool {
        self.extensions.needs_approval && self.approver(version).is_none()
    }

    /// The names of all the policy's hooks.
    pub(crate) fn hooks(&self) -> impl Iterator<Item = &String> {
        let rules = self.valid_rules().into_iter();
        rules
            .flat_map(|rules| rules.before_drain.iter().chain(&rules.after_reboot))
            .chain(&self.extensions.after_cancel)
    }

    pub(crate) fn is_paused(&self, now: Time) -> bool {
        self.paused_by_spec || self.paused.as_ref().is_some_and(|pause| pause.is_in_force(now))
    }

    pub(crate) fn precedence(&self) -> Precedence<'_> {
        Precedence::new(&self.name, self.priority, self.generated)
    }

    pub(crate) fn valid_rules(&self) -> Option<&Rules> {
        self.rules.as_ref().ok()
    }

    /// The policy's rules, if it is valid and a user made it.
    pub(crate) fn users_rules(&self) -> Option<&Rules> {
        self.valid_rules().filter(|_| !self.generated)
    }
}

impl From<UpdatePolicy> for Policy {
    fn from(policy: UpdatePolicy) -> Self {
        let spec = policy.effective_spec();
        let rules = spec.rules().map_err(|invalid| invalid.to_string());
        let gates = rules.iter().flat_map(|rules| &rules.prometheus).cloned().map(Gate::Prometheus).collect();
        let expedited_by = if spec.expedite == policy.spec.expedite {
            attribution::UNKNOWN.into()
        } else {
            attribution::author(&policy.metadata, names::EXPEDITE_ANNOTATION)
        };
        Self {
            name: policy.name_any(),
            resource_version: policy.resource_version().unwrap_or_default(),
            generation: policy.metadata.generation.unwrap_or_default(),
            generated: policy.is_generated(),
            priority: spec.priority.unwrap_or_default(),
            selector: spec.node_selector.as_ref().map(Selector::widest).unwrap_or_default(),
            paused: policy.annotations().get(names::PAUSE_ANNOTATION).map(|text| Pause::parse(text)),
            paused_by_spec: spec.paused == Some(true),
            rules,
            gates,
            approvals: approvals(&policy),
            expedited_by,
            retried: policy.annotations().get(names::RETRY_ANNOTATION).cloned(),
            extensions: ExtensionRules::default(),
            windows: windows_fingerprint(&spec),
            status: policy.status,
        }
    }
}

/// An annotation with any other value than a time or `true`, such as `false`, approves nothing. Nor does one that spells
/// its version otherwise, such as `v1.21.0`, since `kubectl brs approve --revoke` would not find it.
fn approvals(policy: &UpdatePolicy) -> BTreeMap<Version, String> {
    let mut approvals = BTreeMap::new();
    for (key, value) in policy.annotations() {
        if let Some(text) = key.strip_prefix(names::APPROVAL_PREFIX)
            && let Ok(version) = version::parse(text)
            && version.to_string() == text
            && (value == "true" || value.parse::<Time>().is_ok())
        {
            approvals.insert(version, attribution::author(&policy.metadata, key));
        }
    }
    approvals
}

fn windows_fingerprint(spec: &UpdatePolicySpec) -> u32 {
    let schedule = spec.schedule.clone().unwrap_or_default();
    let mut parts = Vec::new();
    for window in schedule.windows.iter().flatten() {
        parts.push(window.cron.as_deref().unwrap_or_default());
        parts.push(window.duration.as_deref().unwrap_or_default());
    }
    parts.push(schedule.time_zone.as_deref().unwrap_or_default());
    fingerprint(&parts) as u32
}
