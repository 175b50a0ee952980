//! The names of the objects, labels and annotations that the operator's programs share.
//!
//! The functions take a name, and return one that Kubernetes accepts or say why it would not.

use std::collections::BTreeMap;

use crate::text::{BadValue, fingerprint};

/// The API group of the custom resources.
pub const GROUP: &str = "brupop.bottlerocket.aws";
/// The field manager of every write, which tells the operator's marks on a Node from those of others.
pub const FIELD_MANAGER: &str = "brupop";

/// A node is managed while it has this label with the value [`INTERFACE_VERSION`].
pub const INTERFACE_LABEL: &str = "bottlerocket.aws/updater-interface-version";
/// The value of [`INTERFACE_LABEL`] on a managed node.
pub const INTERFACE_VERSION: &str = "2.0.0";
/// The label that says which of the operator's programs a pod runs.
pub const COMPONENT_LABEL: &str = "brupop.bottlerocket.aws/component";
/// The value of [`COMPONENT_LABEL`] on placeholder pods and their Jobs, and the name of their PriorityClass after `brupop-`.
pub const PLACEHOLDER: &str = "placeholder";
/// The label that keeps the agent on a node while there may be something to revert on its host.
pub const KEEP_AGENT_LABEL: &str = "brupop.bottlerocket.aws/keep-agent";
/// The label of the `default` policy that the controller generates, as opposed to one that a user made.
pub const GENERATED_LABEL: &str = "brupop.bottlerocket.aws/generated";

/// The Node annotation that records the claim and the operator's marks.
pub const MARKS_ANNOTATION: &str = "brupop.bottlerocket.aws/marks";
/// The annotation that keeps a Node from being updated. The value is a [`Pause`](crate::pause::Pause).
pub const HOLD_ANNOTATION: &str = "brupop.bottlerocket.aws/hold";
/// The annotation that pauses a policy, or all policies if it is on the ledger. The value is a
/// [`Pause`](crate::pause::Pause).
pub const PAUSE_ANNOTATION: &str = "brupop.bottlerocket.aws/paused";
/// The annotation that gives a policy an `expedite` section, as JSON, without a change to its spec.
pub const EXPEDITE_ANNOTATION: &str = "brupop.bottlerocket.aws/expedite";
/// With a version after it, the annotation of a policy that approves that version. The value is the time of the approval,
/// or `true`.
pub const APPROVAL_PREFIX: &str = "approved.brupop.bottlerocket.aws/";
/// The annotation on the ledger that asks to lift a halt. The value is the halted version. The controller removes the
/// annotation once it has lifted the halt.
///
/// On a shadow, the annotation ends the back-off after one attempt. The value is that attempt's ID. On a policy, it lets
/// stopped reboots go on. The value is the [`RebootStop::id`](crate::ledger_extensions::RebootStop::id).
pub const RETRY_ANNOTATION: &str = "brupop.bottlerocket.aws/retry";
/// The annotation on the ledger that asks to roll nodes back. The value is the JSON of
/// [`RollbackRequests`](crate::rollback::RollbackRequests). The controller removes the annotation once it has recorded
/// them.
pub const ROLLBACK_ANNOTATION: &str = "brupop.bottlerocket.aws/rollback";
/// The annotation on the ledger that asks to decommission the operator. The value is the UID of [`CONTROLLER_ACCOUNT`],
/// so that the request does not apply to a later installation.
pub const DECOMMISSION_ANNOTATION: &str = "brupop.bottlerocket.aws/decommission";

/// The policy that the controller generates from the chart's values.
pub const DEFAULT_POLICY: &str = "default";
/// What comes before the name of a node in that of its shadow.
pub const SHADOW_PREFIX: &str = "brs-";
/// The ConfigMap that holds the ledger.
pub const LEDGER: &str = "brupop-ledger";
/// The ConfigMap that holds the CA certificates by which agents trust the apiserver, under [`TRUST_KEY`].
pub const TRUST: &str = "brupop-trust";
/// The key of the CA certificates in the ConfigMap [`TRUST`].
pub const TRUST_KEY: &str = "ca.crt";
/// The apiserver's Service, and the audience of the agents' tokens.
pub const APISERVER: &str = "brupop-apiserver";
/// The controller's ServiceAccount.
pub const CONTROLLER_ACCOUNT: &str = "brupop-controller-service-account";
/// The agents' ServiceAccount.
pub const AGENT_ACCOUNT: &str = "brupop-agent-service-account";

/// The longest name that Kubernetes allows a custom resource.
const MAX_NAME_BYTES: usize = 253;

/// Whether the operator manages a Node with these labels.
pub fn is_managed(labels: &BTreeMap<String, String>) -> bool {
    labels.get(INTERFACE_LABEL).is_some_and(|value| value == INTERFACE_VERSION)
}

/// The name of a node's shadow.
pub fn shadow_name(node: &str) -> String {
    let name = [SHADOW_PREFIX, node].concat();
    // The planner asks this for every node in every pass, so a name that fits is not copied again.
    if name.len() <= MAX_NAME_BYTES { name } else { shorten(&name, MAX_NAME_BYTES) }
}

/// Makes a name fit in `limit` bytes. Names that differ only in the part that is cut stay different.
pub fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    let hash = format!("{:016x}", fingerprint(&[name]));
    let room_for_prefix = limit.saturating_sub(hash.len() + 1);
    let prefix = &name[..name.floor_char_boundary(room_for_prefix)];
    // The prefix must not end with a dot, because Kubernetes allows only a letter or a digit after one.
    format!("{}-{hash}", prefix.trim_end_matches('.'))
}

/// Validates the name of a Kubernetes object. Names end up in the paths of requests, so no other text may pass.
pub fn check(name: &str) -> Result<String, BadValue> {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = |c: char| is_alphanumeric(c) || c == '-' || c == '.';
    if name.starts_with(is_alphanumeric) && name.chars().all(is_allowed) {
        Ok(name.to_owned())
    } else {
        Err(BadValue::new(name, "is not the name of a Kubernetes object", "my-name"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shadow_is_named_after_its_node() {
        assert_eq!(shadow_name("ip-10-0-0-1.ec2.internal"), "brs-ip-10-0-0-1.ec2.internal");
        assert_eq!(shadow_name(&"n".repeat(249)).len(), 253);
    }

    #[test]
    fn long_names_stay_valid_and_distinct() {
        let stem = format!("{}.{}", "a".repeat(231), "b".repeat(20));
        let first = shadow_name(&format!("{stem}1"));
        let second = shadow_name(&format!("{stem}2"));
        assert_ne!(first, second);
        assert!(first.len() <= 253, "{first}");
        assert!(!first.contains(".-"), "{first}");
    }
}
