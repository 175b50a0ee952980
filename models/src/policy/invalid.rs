//! The error of a policy's validation. A field's path and its bad value go in, and a message for the user comes out.

use crate::text::BadValue;

/// A mistake in a policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field}: {bad}")]
pub struct Invalid {
    /// The path of the field below `spec`, such as `schedule.windows[0].start`.
    pub field: String,
    /// What is wrong with the field's value.
    pub bad: BadValue,
}
