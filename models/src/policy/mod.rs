//! The UpdatePolicy, which says which version a set of nodes gets, when, and in what order.
//!
//! An [`UpdatePolicySpec`] goes in, as a user wrote it and with any text in its fields. [`UpdatePolicySpec::rules`]
//! validates it. What comes out is [`Rules`], with every default filled in, or the first [`Invalid`] field.

mod availability;
mod bounds;
mod extensions;
mod invalid;
mod limit;
mod object;
mod precedence;
mod rules;
mod spec;
mod status;
mod validate;

pub use availability::{AvailabilityRules, AvailabilitySpec, Capacity};
pub use extensions::{
    AlertmanagerGate, Approval, ClusterSpec, GatesExtensions, HooksExtensions, PolicyExtensions, RolloutExtensions,
    SilenceSpec, VersionExtensions,
};
pub use invalid::Invalid;
pub use limit::{IntOrString, Limit};
pub use precedence::Precedence;
pub use rules::{Expedite, ExtensionRules, Rules};
pub use spec::*;
pub use status::UpdatePolicyStatus;
