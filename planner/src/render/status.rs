//! What a node's status is to say, before it is merged into the stored status of its shadow.

use models::{
    shadow::{Reason, Step},
    version::Version,
};

#[derive(Clone, Debug)]
pub(crate) struct NodeStatus<'a> {
    pub reason: Reason,
    pub message: String,
    pub step: Option<Step>,
    /// The version that the node is to get.
    pub due: Option<&'a Version>,
}

impl NodeStatus<'_> {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), step: None, due: None }
    }

    pub fn updating(step: Step, message: impl Into<String>) -> Self {
        Self { step: Some(step), ..Self::new(Reason::Updating, message) }
    }
}
