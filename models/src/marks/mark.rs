//! The kinds of mark, and where on a Node each is stored. A mark goes in, and its field on the Node comes out.

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{drain::DO_NOT_DISRUPT, names};

/// The key of the taint that is [`Mark::Steering`].
pub(super) const UPDATE_PENDING_TAINT: &str = "brupop.bottlerocket.aws/update-pending";
const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// A cordon, label, annotation or taint that the operator may put on a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// The field `spec.unschedulable`.
    Cordon,
    /// The label that takes the node out of load balancers.
    LoadBalancerExclusion,
    /// The annotation that keeps cluster-autoscaler from removing the node.
    ScaleDownDisabled,
    /// The annotation that keeps Karpenter from removing the node.
    DoNotDisrupt,
    /// The taint `brupop.bottlerocket.aws/update-pending`, on a node that waits for its update. The effect is
    /// `PreferNoSchedule`, so that evicted pods prefer the nodes that are already updated.
    Steering,
}

impl Mark {
    /// The marks that take a node out of service.
    pub const OUT_OF_SERVICE: [Self; 2] = [Self::Cordon, Self::LoadBalancerExclusion];
    /// The marks that keep autoscalers from removing a node.
    pub const PROTECTION: [Self; 2] = [Self::ScaleDownDisabled, Self::DoNotDisrupt];

    /// The field that stores the mark. The taint has none, because it is one item of a list.
    pub(super) fn field(self) -> Option<NodeField> {
        match self {
            Self::Cordon => Some(NodeField::Unschedulable),
            Self::LoadBalancerExclusion => Some(NodeField::Label { key: EXCLUDE_FROM_LOAD_BALANCERS, value: "True" }),
            Self::ScaleDownDisabled => Some(NodeField::Annotation { key: SCALE_DOWN_DISABLED, value: "true" }),
            Self::DoNotDisrupt => Some(NodeField::Annotation { key: DO_NOT_DISRUPT, value: "true" }),
            Self::Steering => None,
        }
    }
}

/// The taint that is [`Mark::Steering`].
pub(super) fn update_pending_taint() -> Taint {
    Taint { key: UPDATE_PENDING_TAINT.into(), effect: "PreferNoSchedule".into(), ..Taint::default() }
}

/// A field of a Node that stores a mark, with the value that the operator gives it.
#[derive(Clone, Copy)]
pub(super) enum NodeField {
    Unschedulable,
    Label { key: &'static str, value: &'static str },
    Annotation { key: &'static str, value: &'static str },
}

impl NodeField {
    /// The value that the operator writes to set the mark.
    pub(super) fn value(self) -> Value {
        match self {
            Self::Unschedulable => json!(true),
            Self::Label { value, .. } | Self::Annotation { value, .. } => json!(value),
        }
    }

    /// Whether `node` has the mark. A label or an annotation counts whatever its value is.
    pub(super) fn is_set(self, node: &Node) -> bool {
        match self {
            Self::Unschedulable => node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
            Self::Label { key, .. } => node.labels().contains_key(key),
            Self::Annotation { key, .. } => node.annotations().contains_key(key),
        }
    }

    /// Whether the `managedFields` of `node` show that somebody besides the operator has written the field.
    pub(super) fn has_other_manager(self, node: &Node) -> bool {
        for entry in node.managed_fields() {
            let is_operator = entry.manager.as_deref() == Some(names::FIELD_MANAGER);
            if !is_operator && entry.fields_v1.as_ref().is_some_and(|fields| self.is_listed_in(&fields.0)) {
                return true;
            }
        }
        false
    }

    /// Sets the field to `value` in a merge patch of a Node.
    pub(super) fn set_in_patch(self, patch: &mut Value, value: Value) {
        let mut field = patch;
        for key in self.path() {
            field = &mut field[key];
        }
        *field = value;
    }

    /// Whether one manager's `fieldsV1` lists the field.
    fn is_listed_in(self, fields_v1: &Value) -> bool {
        let mut parent = fields_v1;
        for key in self.path() {
            let Some(child) = parent.get(format!("f:{key}")) else { return false };
            parent = child;
        }
        true
    }

    fn path(self) -> Vec<&'static str> {
        match self {
            Self::Unschedulable => vec!["spec", "unschedulable"],
            Self::Label { key, .. } => vec!["metadata", "labels", key],
            Self::Annotation { key, .. } => vec!["metadata", "annotations", key],
        }
    }
}
