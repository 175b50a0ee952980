//! The controller's settings that the planner needs. They come from the chart's values.

use models::{policy::Limit, schedule::Freeze, time::Span};

/// The settings that hold across all policies.
#[derive(Clone, Debug, PartialEq)]
pub struct FleetSettings {
    /// How many nodes of the whole fleet may be out of service.
    pub max_unavailable: Limit,
    /// Whether the whole fleet is paused.
    pub paused: bool,
    /// Whether the operator is to be decommissioned.
    pub decommission: bool,
    /// The periods in which no update starts.
    pub freezes: Vec<Freeze>,
    /// The base of the back-off. A node that has failed n times waits 2^n times this long.
    pub retry_backoff: Span,
    /// How long a drained node stays protected from autoscalers after its update.
    pub autoscaler_grace: Span,
    /// How long a node that has lost a user's policy waits before the generated `default` applies. `None` is for ever.
    pub adopt_after: Option<Span>,
    /// Whether the controller may create Jobs, which hooks and placeholder pods need.
    pub hooks_enabled: bool,
    /// Whether the controller may patch pods, which a surge needs.
    pub surge_enabled: bool,
    /// Whether the nodes that are labelled as Linux nodes are managed.
    pub linux_enabled: bool,
    /// A mistake in the controller's settings. No update starts while there is one.
    pub mistake: Option<String>,
}

impl Default for FleetSettings {
    fn default() -> Self {
        Self {
            max_unavailable: Limit::Unlimited,
            paused: false,
            decommission: false,
            freezes: Vec::new(),
            retry_backoff: Span::minutes(1),
            autoscaler_grace: Span::minutes(2),
            adopt_after: Some(Span::minutes(24 * 60)),
            hooks_enabled: true,
            surge_enabled: false,
            linux_enabled: false,
            mistake: None,
        }
    }
}
