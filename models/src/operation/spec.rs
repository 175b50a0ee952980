//! A NodeOperation's spec. A user writes what is to be done with a node, and the controller reads that.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{operation_type::OperationType, status::NodeOperationStatus};

/// What is to be done with the node that has this object's name.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "brupop.bottlerocket.aws",
    version = "v1",
    kind = "NodeOperation",
    status = "NodeOperationStatus",
    derive = "PartialEq",
    doc = "A request to reboot a node, or to keep it out of service. It has the name of its node.",
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.type"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#,
    printcolumn = r#"{"name":"Requested For","type":"string","jsonPath":".spec.reason","priority":1}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type != 'Reboot' || has(self.bootID)",
    "message": "a Reboot needs bootID, which is the Node's present status.nodeInfo.bootID",
}]))]
#[non_exhaustive]
pub struct NodeOperationSpec {
    /// The kind of work.
    #[serde(rename = "type")]
    pub type_: OperationType,
    /// Why the work is needed, for people to read.
    #[schemars(length(max = 200))]
    pub reason: Option<String>,
    /// The boot that a reboot is to end: the Node's `status.nodeInfo.bootID`. A node with any other boot ID is not
    /// rebooted, so the request can be applied again and again.
    #[serde(rename = "bootID")]
    #[schemars(length(min = 1, max = 128))]
    pub boot_id: Option<String>,
    /// Whether a reboot skips the windows and gates of the node's policy. Maintenance always does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub now: bool,
    /// Whether maintenance, or a reboot with `now`, may begin during a freeze.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cross_freezes: bool,
}

impl NodeOperationSpec {
    /// A request to end the boot with this ID, in the window of the node's policy.
    pub fn reboot(boot_id: &str) -> Self {
        Self { type_: OperationType::Reboot, boot_id: Some(boot_id.into()), ..Self::maintenance() }
    }

    /// A request for maintenance.
    pub fn maintenance() -> Self {
        Self { type_: OperationType::Maintenance, reason: None, boot_id: None, now: false, cross_freezes: false }
    }

    /// Whether the request has anything to do on a node with this boot ID. A Node that reports none may still be in the
    /// boot that the request names.
    pub fn is_due(&self, boot_id: &str) -> bool {
        match self.type_ {
            OperationType::Reboot => boot_id.is_empty() || self.boot_id.as_deref() == Some(boot_id),
            OperationType::Maintenance => true,
        }
    }
}
