//! An UpdatePolicy.

use kube::ResourceExt;
use models::{
    names,
    policy::{Rules, UpdatePolicy, UpdatePolicyStatus},
    selector::Selector,
    text::{fingerprint, one_line},
};

/// An UpdatePolicy.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// Its name.
    pub name: String,
    /// The version that was read.
    pub resource_version: String,
    /// The generation of its spec.
    pub generation: i64,
    /// Whether it is the controller's own `default`.
    pub generated: bool,
    /// Its priority.
    pub priority: i64,
    /// Its nodes. An invalid policy keeps them, so that they do not fall to a laxer one.
    pub selector: Selector,
    /// The reason for its pause.
    pub paused: Option<String>,
    /// Its meaning, or its mistake.
    pub rules: Result<Rules, String>,
    /// A fingerprint of its windows.
    pub windows: u32,
    /// Its status.
    pub status: Option<UpdatePolicyStatus>,
}

impl Policy {
    /// The same policy, made invalid if a part of it could not be read. It still keeps its nodes.
    pub fn with_fault(self, fault: Option<String>) -> Self {
        match fault {
            // The generated policy follows the settings, whatever is stored.
            Some(fault) if !self.generated => Self { rules: Err(fault), ..self },
            _ => self,
        }
    }

    /// Its rules, if it is valid and a user made it.
    pub(crate) fn users_rules(&self) -> Option<&Rules> {
        self.rules.as_ref().ok().filter(|_| !self.generated)
    }
}

impl From<UpdatePolicy> for Policy {
    fn from(policy: UpdatePolicy) -> Self {
        let spec = &policy.effective_spec();
        let annotated = policy.annotations().get(names::PAUSE_ANNOTATION).map(|reason| one_line(reason));
        let schedule = spec.schedule.clone().unwrap_or_default();
        let windows = schedule.windows.iter().flatten().flat_map(|window| [&window.cron, &window.duration]);
        let windows: Vec<_> =
            windows.chain([&schedule.time_zone]).map(|text| text.as_deref().unwrap_or_default()).collect();
        Self {
            name: policy.name_any(),
            resource_version: policy.resource_version().unwrap_or_default(),
            generation: policy.metadata.generation.unwrap_or_default(),
            generated: policy.is_generated(),
            priority: spec.priority.unwrap_or_default(),
            selector: spec.node_selector.as_ref().map(Selector::widest).unwrap_or_default(),
            paused: annotated.or_else(|| (spec.paused == Some(true)).then(String::new)),
            rules: spec.rules().map_err(|invalid| invalid.to_string()),
            windows: fingerprint(&windows) as u32,
            status: policy.status,
        }
    }
}
