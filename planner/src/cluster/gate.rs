//! What the controller polls: gates, and policies in other clusters. Each comes with the time at which it was read.

use models::{
    policy::{AlertmanagerGate, PrometheusGate},
    promotion::RemotePolicy,
    text::fingerprint,
    time::{Span, Time},
};
use serde_json::json;

/// How long a reading counts. The controller reads more often, while a node depends on the reading.
const READING_LIFETIME: Span = Span::seconds(30);

/// A gate that is read from a server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    /// One of `gates.prometheus`.
    Prometheus(PrometheusGate),
    /// One of `gates.alertmanager`.
    Alertmanager(AlertmanagerGate),
}

impl Gate {
    /// The name that the policy gives the gate.
    pub fn name(&self) -> &str {
        match self {
            Self::Prometheus(gate) => &gate.name,
            Self::Alertmanager(gate) => &gate.name,
        }
    }

    /// A fingerprint of the whole gate. Two policies may give different gates the same name.
    pub(crate) fn key(&self) -> String {
        let spec = match self {
            Self::Prometheus(gate) => json!(gate),
            Self::Alertmanager(gate) => json!(gate),
        };
        format!("{:016x}", fingerprint(&[&spec.to_string()]))
    }
}

/// What a server answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading<T> {
    /// When the server was asked.
    pub at: Time,
    /// What was read.
    pub value: T,
}

/// The value says why the gate is closed, if it is.
pub type GateReading = Reading<Option<String>>;
/// The reading of a policy in another cluster.
pub type ClusterReading = Reading<RemotePolicy>;

impl<T> Reading<T> {
    /// The value, unless it is too old to count.
    pub(crate) fn fresh(&self, now: Time) -> Option<&T> {
        (now < self.at + READING_LIFETIME).then_some(&self.value)
    }
}
