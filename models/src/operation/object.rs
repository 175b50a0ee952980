//! What a NodeOperation says as a whole. Its spec and its status go in, and its request, its orders or its author come out.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::{
    operation_type::OperationType,
    spec::{NodeOperation, NodeOperationSpec},
    status::{NodeOperationStatus, SeenRequest},
};
use crate::{
    attribution,
    linux::{DUE_FOR_ANNOTATION, DUE_IN_BOOT_ANNOTATION},
    shadow::BottlerocketShadowSpec,
    time::Time,
};

impl SeenRequest {
    /// The request of a spec, first seen at `since`.
    pub fn new(spec: &NodeOperationSpec, since: Time, earlier_attempts: u32) -> Self {
        Self { type_: spec.type_, boot_id: spec.boot_id.clone(), since, earlier_attempts }
    }
}

impl NodeOperationStatus {
    /// When the controller first saw the request of `spec`, unless this status is about another.
    pub fn seen_since(&self, spec: &NodeOperationSpec) -> Option<Time> {
        let seen = self.request.as_ref()?;
        (seen.type_ == spec.type_ && seen.boot_id == spec.boot_id).then_some(seen.since)
    }
}

impl NodeOperation {
    /// The controller's request for the reboot that a Linux node is due. `installed` is the fingerprint of its packages.
    pub fn for_due_reboot(node: &str, node_uid: &str, boot_id: &str, installed: &str) -> Self {
        let mut operation = Self::new(node, NodeOperationSpec::reboot(boot_id));
        operation.annotations_mut().insert(DUE_IN_BOOT_ANNOTATION.into(), boot_id.into());
        operation.annotations_mut().insert(DUE_FOR_ANNOTATION.into(), installed.into());
        operation.set_owner(node_uid);
        operation
    }

    /// Has Kubernetes delete the operation with its Node. A finished reboot otherwise stays until the next request.
    pub fn set_owner(&mut self, node_uid: &str) {
        self.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: self.name_any(),
            uid: node_uid.into(),
            ..OwnerReference::default()
        }]);
    }

    /// Whether this is the controller's request for a due reboot, and nobody has turned it into another.
    pub fn is_automatic(&self) -> bool {
        let due_in_boot = self.annotations().get(DUE_IN_BOOT_ANNOTATION);
        self.spec.type_ == OperationType::Reboot && due_in_boot.is_some() && due_in_boot == self.spec.boot_id.as_ref()
    }

    /// The admission of the Node with this UID, in the form of a shadow's spec. In that form the agent and the drain follow
    /// it as they follow an update's. There is none once the admission has ended.
    pub fn orders(&self, node_uid: &str) -> Option<BottlerocketShadowSpec> {
        let status = self.status.as_ref()?;
        let admission = status.admission_of(node_uid).filter(|admission| !admission.ended)?;
        Some(BottlerocketShadowSpec {
            state: status.state(),
            admission: Some(admission.clone().into()),
            ..BottlerocketShadowSpec::default()
        })
    }

    /// Whether the request that the status is about still stands, and has work to do on a node with this boot ID.
    pub fn is_wanted(&self, boot_id: &str) -> bool {
        let is_unchanged = self.status.as_ref().is_some_and(|status| status.seen_since(&self.spec).is_some());
        is_unchanged && self.metadata.deletion_timestamp.is_none() && self.spec.is_due(boot_id)
    }

    /// Whether the agent of the Node with this UID and boot ID has yet to answer.
    pub fn awaits_answer(&self, node_uid: &str, boot_id: &str) -> bool {
        let Some(status) = &self.status else { return false };
        // The admission of an earlier Node must be gone first, or the answer would hand it to this one.
        self.is_wanted(boot_id) && status.admission.is_none() && !status.is_answered_by(node_uid)
    }

    /// The key of the annotation that names who made the request. An edit that makes another request changes the key.
    pub fn author_key(&self) -> String {
        attribution::key(&self.name_any(), self.spec.type_.noun(), self.spec.boot_id.as_deref().unwrap_or_default())
    }

    /// Who made the request: a user, [`attribution::OPERATOR`] or [`attribution::UNKNOWN`].
    pub fn author(&self) -> String {
        if self.is_automatic() {
            return attribution::OPERATOR.into();
        }
        attribution::name_or_unknown(self.annotations().get(&self.author_key()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::operation::{NodeOperationSpec, OperationPhase};

    fn reboot(metadata: Value, boot_id: &str) -> NodeOperation {
        let request = json!({"type": "Reboot", "bootID": "1", "since": "2026-06-01T12:00:00Z"});
        let status = json!({"request": request, "phase": "Hibernating"});
        let spec = json!({"type": "Reboot", "bootID": boot_id});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn a_request_is_wanted_until_it_is_deleted_or_changed_or_its_boot_has_ended() {
        assert!(reboot(json!({}), "1").is_wanted("1"));
        assert!(!reboot(json!({}), "1").is_wanted("2"));
        assert!(!reboot(json!({}), "2").is_wanted("2"));
        assert!(!reboot(json!({"deletionTimestamp": "2026-06-01T12:00:00Z"}), "1").is_wanted("1"));
    }

    #[test]
    fn a_name_does_not_pass_to_another_request() {
        let mut operation = NodeOperation::new("a", NodeOperationSpec::reboot("1"));
        let key = operation.author_key();
        operation.annotations_mut().insert(key, "alice".into());
        assert_eq!(operation.author(), "alice");
        operation.spec.boot_id = Some("2".into());
        assert_eq!(operation.author(), attribution::UNKNOWN);
    }

    #[test]
    fn the_phase_of_a_later_release_is_read_and_written_as_it_is() {
        let phase = reboot(json!({}), "1").status.unwrap().phase;
        assert_eq!(phase, Some(OperationPhase::Unknown("Hibernating".into())));
        assert_eq!(json!(phase), "Hibernating");
    }
}
