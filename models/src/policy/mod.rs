//! The UpdatePolicy: which version, when, and in what order.
//!
//! [`UpdatePolicySpec`] is what people write, and takes any text. [`Rules`] is what it means, once checked.

mod limit;
mod rules;
mod spec;
mod status;

pub use limit::Limit;
pub use rules::{Expedite, Invalid, Rules};
pub use spec::*;
pub use status::UpdatePolicyStatus;

use crate::names;

impl UpdatePolicy {
    /// Whether this is the `default` that the controller keeps, and not a policy that a user made.
    pub fn is_generated(&self) -> bool {
        let labelled = self.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(names::GENERATED_LABEL));
        labelled && self.metadata.name.as_deref() == Some(names::DEFAULT_POLICY)
    }
}
