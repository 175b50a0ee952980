//! A NodeOperation goes in, and comes out without the metadata that no decision needs.

use kube::ResourceExt;
use models::{
    linux::{DUE_FOR_ANNOTATION, DUE_IN_BOOT_ANNOTATION},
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
    /// Whether the controller has made the request, because the node is due a reboot.
    pub is_automatic: bool,
    /// The fingerprint of the packages that such a request was made for.
    pub due_for: Option<String>,
    /// Whether somebody has overwritten such a request with their own, as a GitOps tool does if it has one of this name.
    pub is_overwritten: bool,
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
            is_automatic: operation.is_automatic(),
            due_for: operation.annotations().get(DUE_FOR_ANNOTATION).cloned(),
            is_overwritten: !operation.is_automatic() && operation.annotations().contains_key(DUE_IN_BOOT_ANNOTATION),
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

    /// The command that calls a reboot off, in backticks. The controller would make an automatic request again if it were deleted.
    pub fn command_to_cancel_reboot(&self, node: &str) -> String {
        if self.is_automatic {
            format!("`kubectl brs hold {node}`")
        } else {
            format!("`kubectl delete nodeoperation {node}`")
        }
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
