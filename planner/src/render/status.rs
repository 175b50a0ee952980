//! What a node's status is to say, before it is merged into the stored status of its shadow.

use models::{
    shadow::{Reason, Step},
    version::Version,
};

use crate::snapshot::NodeView;

#[derive(Clone, Debug)]
pub(crate) struct NodeStatus<'a> {
    pub reason: Reason,
    pub message: String,
    pub step: Option<Step>,
    /// The version that the node is to get.
    pub due: Option<&'a Version>,
}

impl NodeStatus<'_> {
    /// Whether no update is due. A node that is out for an operation has another reason, and may be up to date all the same.
    pub fn is_up_to_date(&self, node: &NodeView) -> bool {
        let is_due_nothing = self.due.is_none() && node.due_reboot().is_none();
        self.reason == Reason::UpToDate || (node.has_operation_slot() && is_due_nothing)
    }

    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), step: None, due: None }
    }

    pub fn updating(step: Step, message: impl Into<String>) -> Self {
        Self { step: Some(step), ..Self::new(Reason::Updating, message) }
    }
}
