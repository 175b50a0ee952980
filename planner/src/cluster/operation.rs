//! A NodeOperation goes in, and comes out without the metadata that no decision needs.

use kube::ResourceExt;
use models::{
    operation::{AttemptId, FINALIZER, NodeOperation, NodeOperationSpec, NodeOperationStatus},
    text::one_line,
    time::Time,
};

/// A NodeOperation.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// The version of the object that was read.
    pub resource_version: String,
    /// The operation's UID.
    pub uid: String,
    /// The generation of the operation's spec.
    pub generation: i64,
    /// Whether the operation has been deleted, and a finalizer holds it.
    pub deleting: bool,
    /// All the finalizers, since a patch replaces the whole list.
    pub finalizers: Vec<String>,
    /// Who made the request.
    pub author: String,
    /// The request. Its reason is reduced to one line.
    pub spec: NodeOperationSpec,
    /// How far the request has come. An operation with no status has an empty one here.
    pub status: NodeOperationStatus,
}

impl From<NodeOperation> for Operation {
    fn from(mut operation: NodeOperation) -> Self {
        let reason = operation.spec.reason.as_deref().map(one_line);
        operation.spec.reason = reason.filter(|reason| !reason.is_empty());
        Self {
            resource_version: operation.resource_version().unwrap_or_default(),
            uid: operation.uid().unwrap_or_default(),
            generation: operation.metadata.generation.unwrap_or_default(),
            deleting: operation.metadata.deletion_timestamp.is_some(),
            author: operation.author(),
            finalizers: operation.metadata.finalizers.unwrap_or_default(),
            spec: operation.spec,
            status: operation.status.unwrap_or_default(),
        }
    }
}

impl Operation {
    /// When the controller first saw the present request, if it has stored that.
    pub fn requested_at(&self) -> Option<Time> {
        self.status.seen_since(&self.spec)
    }

    /// Whether the controller has found the present request to have nothing left to do.
    pub fn is_finished(&self) -> bool {
        self.requested_at().is_some() && self.status.finished_at.is_some()
    }

    /// Whether the operation has the operator's finalizer.
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// The operation's finalizers, with or without the operator's.
    pub fn finalizers_with_ours(&self, is_wanted: bool) -> Vec<String> {
        let mut finalizers = self.finalizers.clone();
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        if is_wanted {
            finalizers.push(FINALIZER.into());
        }
        finalizers
    }

    /// Whether the slot or the attempt with this ID is one of this operation's.
    pub fn owns(&self, attempt: &str) -> bool {
        AttemptId::parse(attempt).is_some_and(|id| id.belongs_to(&self.uid))
    }

    /// The ID for the operation's next attempt. Each admission raises the count, so no two attempts share an ID.
    pub(crate) fn next_attempt(&self) -> String {
        AttemptId::new(self.spec.type_, &self.uid, self.status.attempts.saturating_add(1)).to_string()
    }
}
