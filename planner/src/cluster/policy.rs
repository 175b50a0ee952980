//! An UpdatePolicy goes in, and comes out checked, with its defaults filled in.

use kube::ResourceExt;
use models::{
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
};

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
    /// A fingerprint of the policy's windows, by which an edit of them is noticed.
    pub windows: u32,
    /// The policy's stored status.
    pub status: Option<UpdatePolicyStatus>,
}

impl Policy {
    /// A policy with its newer fields. `fault` says which part of it could not be read, and makes it invalid.
    pub fn new(object: UpdatePolicy, extensions: &PolicyExtensions, fault: Option<String>) -> Self {
        let mut policy = Self::from(object);
        // The generated policy follows the chart's values, whatever is stored.
        if policy.generated {
            return policy;
        }
        match extensions.rules() {
            Ok(rules) => policy.extensions = rules,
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
        Self {
            name: policy.name_any(),
            resource_version: policy.resource_version().unwrap_or_default(),
            generation: policy.metadata.generation.unwrap_or_default(),
            generated: policy.is_generated(),
            priority: spec.priority.unwrap_or_default(),
            selector: spec.node_selector.as_ref().map(Selector::widest).unwrap_or_default(),
            paused: policy.annotations().get(names::PAUSE_ANNOTATION).map(|text| Pause::parse(text)),
            paused_by_spec: spec.paused == Some(true),
            rules: spec.rules().map_err(|invalid| invalid.to_string()),
            extensions: ExtensionRules::default(),
            windows: windows_fingerprint(&spec),
            status: policy.status,
        }
    }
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
