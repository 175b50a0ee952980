//! What the controller has last read from a Prometheus gate.

use models::time::Time;

/// One reading of a Prometheus gate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateReading {
    /// When the gate was read.
    pub at: Time,
    /// Why the gate is closed, if it is.
    pub closed: Option<String>,
}
