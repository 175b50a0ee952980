//! The label that keeps medik8s from fencing a node which is down on purpose. A Node goes in, and who has set the label
//! comes out.
//!
//! The released [`Mark`](super::Mark) cannot gain a variant, so an annotation of its own records that the label is the
//! operator's.

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use super::mark::NodeField;

const LABEL: NodeField = NodeField::Label { key: "remediation.medik8s.io/exclude-from-remediation", value: "true" };
const RECORD: NodeField =
    NodeField::Annotation { key: "brupop.bottlerocket.aws/excluded-from-remediation", value: "true" };

/// The label and its record on one Node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct RemediationExclusion {
    has_label: bool,
    has_record: bool,
    /// Whether another field manager has written the label, before the operator did or since.
    is_foreign: bool,
}

impl RemediationExclusion {
    pub fn of(node: &Node) -> Self {
        let has_label = LABEL.is_set(node);
        Self { has_label, has_record: RECORD.is_set(node), is_foreign: has_label && LABEL.has_other_manager(node) }
    }

    pub fn is_recorded(self) -> bool {
        self.has_record
    }

    /// A label that is there already keeps its owner.
    pub fn add(&mut self) {
        if !self.has_label {
            self.has_label = true;
            self.has_record = true;
        }
    }

    pub fn remove(&mut self) {
        if self.has_record && !self.is_foreign {
            self.has_label = false;
        }
        self.has_record = false;
    }

    /// Adds to a merge patch of the Node what turns this into `next`.
    pub fn add_to_patch(self, next: Self, patch: &mut Value) {
        for (field, was_set, is_set) in
            [(LABEL, self.has_label, next.has_label), (RECORD, self.has_record, next.has_record)]
        {
            if was_set != is_set {
                field.set_in_patch(patch, if is_set { field.value() } else { Value::Null });
            }
        }
    }
}
