//! The UpdatePolicy: which version, when, and in what order.
//!
//! [`UpdatePolicySpec`] is what people write, and takes any text. [`Rules`] is what it means, once checked.

mod bounds;
mod limit;
mod precedence;
mod rules;
mod spec;
mod status;

pub use limit::{IntOrString, Limit};
pub use precedence::Precedence;
pub use rules::{Expedite, Invalid, Rules};
pub use spec::*;
pub use status::UpdatePolicyStatus;

use crate::{
    names,
    schedule::{Freeze, Tz},
    time::Time,
};

impl UpdatePolicy {
    /// The spec, with what [`names::EXPEDITE_ANNOTATION`] says in place of its `expedite`.
    pub fn effective_spec(&self) -> UpdatePolicySpec {
        let annotated = self.metadata.annotations.as_ref().and_then(|all| all.get(names::EXPEDITE_ANNOTATION));
        // Text that is no such section is kept as the version, where checking the spec will name it.
        let unreadable = |text: &String| ExpediteSpec { version: text.clone(), ..ExpediteSpec::default() };
        let expedite = annotated.map(|text| serde_json::from_str(text).unwrap_or_else(|_| unreadable(text)));
        // Of the two the one that ends later counts, so that one which has lapsed hides nothing.
        let ends = |expedite: &ExpediteSpec| Freeze::parse_end(&expedite.until, Tz::UTC).unwrap_or(Time::MAX_UTC);
        UpdatePolicySpec {
            expedite: self.spec.expedite.clone().into_iter().chain(expedite).max_by_key(ends),
            ..self.spec.clone()
        }
    }

    /// The spec that the generated policy is to have. A pause that somebody has put in it stays.
    pub fn regenerated(&self, wanted: &UpdatePolicySpec) -> UpdatePolicySpec {
        UpdatePolicySpec { paused: self.spec.paused, ..wanted.clone() }
    }

    /// The policy's place among those that select a node.
    pub fn precedence(&self) -> Precedence<'_> {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        Precedence::new(name, self.spec.priority.unwrap_or_default(), self.is_generated())
    }

    /// Whether this is the `default` that the controller keeps, and not a policy that a user made.
    pub fn is_generated(&self) -> bool {
        let labelled = self.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(names::GENERATED_LABEL));
        // Applying a manifest over it leaves the label where it is, and makes it the user's all the same.
        let mut managers = self.metadata.managed_fields.iter().flatten();
        let applied = managers.any(|manager| manager.operation.as_deref() == Some("Apply"))
            || self.metadata.annotations.iter().flatten().any(|(key, _)| key.ends_with("/last-applied-configuration"));
        labelled && !applied && self.metadata.name.as_deref() == Some(names::DEFAULT_POLICY)
    }
}
