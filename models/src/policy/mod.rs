//! The UpdatePolicy: which version, when, and in what order.
//!
//! [`UpdatePolicySpec`] is what people write, and takes any text. [`Rules`] is what it means, once checked.

mod limit;
mod rules;
mod spec;
mod status;

pub use limit::{IntOrString, Limit};
pub use rules::{Expedite, Invalid, Rules};
pub use spec::*;
pub use status::UpdatePolicyStatus;

use crate::names;

impl UpdatePolicy {
    /// The spec that the generated policy is to have. A pause that somebody has put in it stays.
    pub fn regenerated(&self, wanted: &UpdatePolicySpec) -> UpdatePolicySpec {
        UpdatePolicySpec { paused: self.spec.paused, ..wanted.clone() }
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
