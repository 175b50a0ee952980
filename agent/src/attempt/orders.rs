//! The inputs of the agent's decisions, apart from the host: what its shadow and its Node say, and its settings.

use models::{
    shadow::{Admission, BottlerocketShadowSpec, Commit, State},
    time::Span,
};

/// What the agent sees of its shadow and its Node.
///
/// No spec means no order, which reverts an update. So a caller that cannot read the shadow must wait instead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Orders {
    /// The shadow's spec, if there is a shadow.
    pub spec: Option<BottlerocketShadowSpec>,
    /// The commit in the shadow's status.
    pub commit: Option<Commit>,
    /// The Node's boot ID.
    pub boot_id: String,
    /// The ID of the attempt whose cordon somebody has removed.
    pub uncordoned: Option<String>,
}

impl Orders {
    pub(super) fn admission(&self) -> Option<&Admission> {
        self.spec.as_ref()?.admission.as_deref()
    }

    /// The spec, unless the controller has marked its admission as ended.
    pub(super) fn active_spec(&self) -> Option<&BottlerocketShadowSpec> {
        if self.admission().is_some_and(|admission| admission.ended) {
            return None;
        }
        self.spec.as_ref()
    }

    pub(super) fn asks_for(&self, state: State) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.state == state)
    }

    /// Whether the controller has cancelled or failed the attempt.
    pub(super) fn is_aborted(&self) -> bool {
        self.asks_for(State::ErrorReset) || self.admission().is_some_and(|admission| admission.failure.is_some())
    }
}

/// The settings that decisions depend on.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The time from one check for updates to the next.
    pub check_interval: Span,
    /// How long a host may take to go down before it is asked to reboot again.
    pub reboot_retry: Span,
}
