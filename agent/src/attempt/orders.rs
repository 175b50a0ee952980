//! The inputs of the agent's decisions, apart from the host: what its shadow, its Node and its NodeOperation say, and its settings.

use std::borrow::Cow;

use kube::ResourceExt;
use models::{
    operation::NodeOperation,
    shadow::{Admission, BottlerocketShadowSpec, Commit, State},
    time::Span,
};

/// What the agent sees of its shadow, its Node and its NodeOperation.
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
    /// What the node's NodeOperation says.
    pub operation: OperationOrders,
}

/// What the agent sees of its NodeOperation. The default stands for none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OperationOrders {
    /// The operation's admission, in the form of a shadow's spec.
    pub spec: Option<BottlerocketShadowSpec>,
    /// The commit in the operation's status.
    pub commit: Option<Commit>,
    /// The operation's UID, if it waits for the agent's answer.
    pub unanswered: Option<String>,
}

impl OperationOrders {
    /// The orders of an operation for the Node with this UID and boot ID.
    pub fn of(operation: &NodeOperation, node_uid: &str, boot_id: &str) -> Self {
        Self {
            spec: operation.orders(node_uid),
            commit: operation.status.as_ref().and_then(|status| status.commit.clone()),
            unanswered: operation.uid().filter(|_| operation.awaits_answer(node_uid, boot_id)),
        }
    }
}

impl Orders {
    /// The orders to follow. The admission of an operation takes the place of an idle shadow's spec.
    pub(super) fn in_force(&self) -> Cow<'_, Self> {
        let Some(shadow) = self.spec.as_ref().filter(|spec| spec.admission.is_none()) else {
            return Cow::Borrowed(self);
        };
        let Some(operation) = &self.operation.spec else { return Cow::Borrowed(self) };
        let spec = BottlerocketShadowSpec { look_past_waves: shadow.look_past_waves, ..operation.clone() };
        Cow::Owned(Self { spec: Some(spec), commit: self.operation.commit.clone(), ..self.clone() })
    }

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
