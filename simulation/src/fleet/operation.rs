//! The life of a NodeOperation in the model of the API server. Requests, deletions and edits go in, and the stored object
//! changes, with a change for the watches.

use kube::ResourceExt;
use models::{
    operation::{NodeOperation, NodeOperationSpec, OperationType},
    time,
};

use super::{cluster::Cluster, machine::Machine};

/// The user who asks for every operation.
pub(super) const REQUESTER: &str = "dana";

impl Cluster {
    /// Creates a request as the plugin does: it replaces a finished one, overwrites an automatic one that waits, and is refused
    /// while another is active. Returns its UID.
    pub fn request_operation(&mut self, node: usize, spec: NodeOperationSpec) -> Option<String> {
        let machine = &self.nodes[node];
        let mut operation = NodeOperation::new(&machine.name, spec);
        let key = operation.author_key();
        operation.annotations_mut().insert(key, REQUESTER.into());
        match &machine.operation {
            Some(stored) if !stored.finalizers().is_empty() => return None,
            Some(stored) if stored.spec.is_due(machine.boot_id()) && stored.is_automatic() => {
                self.edit_operation(node, |stored| {
                    stored.spec = operation.spec;
                    stored.metadata.annotations = operation.metadata.annotations;
                    stored.metadata.generation = stored.metadata.generation.map(|generation| generation + 1);
                });
            }
            Some(stored) if stored.spec.is_due(machine.boot_id()) => return None,
            _ => self.create_operation(node, operation),
        }
        self.nodes[node].operation.as_ref()?.uid()
    }

    pub fn create_operation(&mut self, node: usize, mut operation: NodeOperation) {
        operation.metadata.uid = Some(format!("{:0>8}", self.next_resource_version()));
        operation.metadata.generation = Some(1);
        self.nodes[node].operation = Some(operation);
        // An empty edit gives the operation a resource version, and makes the watches deliver it.
        self.edit_operation(node, |_| ());
    }

    /// Deletes a node's operation. With `force` its finalizer is removed too.
    pub fn delete_operation(&mut self, node: usize, force: bool) {
        let now = time::to_kubernetes(self.now);
        self.nodes[node].checks.has_lost_an_operation |= force;
        self.edit_operation(node, |operation| {
            operation.metadata.deletion_timestamp.get_or_insert(now);
            if force {
                operation.finalizers_mut().clear();
            }
        });
    }

    /// Edits a node's operation, if it has one. One that is being deleted goes with its last finalizer.
    pub fn edit_operation(&mut self, node: usize, edit: impl FnOnce(&mut NodeOperation)) {
        let resource_version = self.next_resource_version();
        let stored = &mut self.nodes[node].operation;
        let Some(operation) = stored else { return };
        edit(operation);
        operation.metadata.resource_version = Some(resource_version);
        if operation.metadata.deletion_timestamp.is_some() && operation.finalizers().is_empty() {
            *stored = None;
        }
        self.changes.operations.insert(node);
        self.needs_recording = true;
    }

    /// Stores an agent's answer as the apiserver would.
    pub fn answer_operation(&mut self, node: usize, uid: &str) {
        let machine = &self.nodes[node];
        let node_uid = machine.name.clone();
        let awaits_answer = machine.operation.as_ref().is_some_and(|operation| {
            operation.uid().as_deref() == Some(uid) && operation.awaits_answer(&node_uid, machine.boot_id())
        });
        if awaits_answer {
            self.edit_operation(node, |operation| operation.status.get_or_insert_default().node_uid = Some(node_uid));
        }
    }
}

impl Machine {
    /// The node's request, unless it is deleted, or names a boot that the host has left.
    pub fn standing_request(&self) -> Option<&NodeOperationSpec> {
        let operation = self.operation.as_ref().filter(|operation| operation.metadata.deletion_timestamp.is_none())?;
        let is_maintenance = operation.spec.type_ == OperationType::Maintenance;
        (is_maintenance || operation.spec.boot_id == Some(self.host.boots.to_string())).then_some(&operation.spec)
    }

    /// The kind of work that the node is admitted for, unless it is an update.
    pub fn admitted_operation(&self) -> Option<OperationType> {
        OperationType::of_attempt(&self.admission()?.id)
    }

    /// Whether the node has been drained for a request for maintenance that still stands.
    pub fn is_in_maintenance(&self) -> bool {
        let is_going_well = self.admission().is_some_and(|admission| admission.failure.is_none());
        let is_requested = self.standing_request().is_some_and(|spec| spec.type_ == OperationType::Maintenance);
        is_going_well
            && is_requested
            && self.admitted_operation() == Some(OperationType::Maintenance)
            && self.committed_at().is_some()
    }
}
