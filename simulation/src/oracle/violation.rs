//! What every oracle returns when a promise is broken.

use std::fmt;

use super::timeline::Time;

/// A broken promise. Violations sort by time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    /// When the promise was broken.
    pub at: Time,
    /// The name of the oracle that found the violation.
    pub oracle: &'static str,
    /// What happened.
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.oracle, self.message)
    }
}
