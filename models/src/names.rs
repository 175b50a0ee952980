//! Well-known names of objects, labels and annotations.

use std::collections::BTreeMap;

use crate::text::{BadValue, fingerprint};

/// The API group of both custom resources.
pub const GROUP: &str = "brupop.bottlerocket.aws";
/// The field manager of every write, by which our marks on a Node are told from those of others.
pub const FIELD_MANAGER: &str = "brupop";

/// A node is managed while it has this label with the value [`INTERFACE_VERSION`].
pub const INTERFACE_LABEL: &str = "bottlerocket.aws/updater-interface-version";
/// See [`INTERFACE_LABEL`].
pub const INTERFACE_VERSION: &str = "2.0.0";
/// The label that tells the operator's pods apart.
pub const COMPONENT_LABEL: &str = "brupop.bottlerocket.aws/component";
/// The label that keeps the agent on a node while there may be something to undo on its host.
pub const KEEP_AGENT_LABEL: &str = "brupop.bottlerocket.aws/keep-agent";
/// The label of the `default` policy while it is the controller's, and not a user's.
pub const GENERATED_LABEL: &str = "brupop.bottlerocket.aws/generated";

/// The Node annotation that records our marks.
pub const MARKS_ANNOTATION: &str = "brupop.bottlerocket.aws/marks";
/// On a Node: do not update it. The value is the reason, and may be empty.
pub const HOLD_ANNOTATION: &str = "brupop.bottlerocket.aws/hold";
/// On a policy, or on the ledger for all policies: pause. The value is the reason, and may be empty.
pub const PAUSE_ANNOTATION: &str = "brupop.bottlerocket.aws/paused";
/// On a policy: an `expedite` section as JSON, which takes the place of the one in the spec.
pub const EXPEDITE_ANNOTATION: &str = "brupop.bottlerocket.aws/expedite";
/// On the ledger: lift the halt of the version that is the value. The controller removes it when done.
pub const RETRY_ANNOTATION: &str = "brupop.bottlerocket.aws/retry";
/// On the ledger: stand down. The value is the UID of [`CONTROLLER_ACCOUNT`], so it lapses with the installation.
pub const DECOMMISSION_ANNOTATION: &str = "brupop.bottlerocket.aws/decommission";

/// The policy that mirrors the chart's settings.
pub const DEFAULT_POLICY: &str = "default";
/// The ConfigMap that holds the ledger.
pub const LEDGER: &str = "brupop-ledger";
/// The ConfigMap that holds the authorities of the apiserver's certificate, under [`TRUST_KEY`].
pub const TRUST: &str = "brupop-trust";
/// See [`TRUST`].
pub const TRUST_KEY: &str = "ca.crt";
/// The apiserver's Service, and the audience of the agents' tokens.
pub const APISERVER: &str = "brupop-apiserver";
/// The controller's ServiceAccount.
pub const CONTROLLER_ACCOUNT: &str = "brupop-controller-service-account";
/// The agents' ServiceAccount.
pub const AGENT_ACCOUNT: &str = "brupop-agent-service-account";

/// Whether a Node with these labels is to be updated.
pub fn is_managed(labels: &BTreeMap<String, String>) -> bool {
    labels.get(INTERFACE_LABEL).is_some_and(|value| value == INTERFACE_VERSION)
}

/// The name of a node's shadow.
pub fn shadow_name(node: &str) -> String {
    shorten(&["brs-", node].concat(), 253)
}

/// Makes a name fit in `limit` bytes. Names that differ only in the part that is cut stay different.
pub fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    let hash = format!("{:016x}", fingerprint(&[name]));
    let kept = &name[..name.floor_char_boundary(limit.saturating_sub(hash.len() + 1))];
    // A dot must be followed by a letter or a digit.
    format!("{}-{hash}", kept.trim_end_matches('.'))
}

/// Checks the name of a Kubernetes object. Names end up in the paths of requests, so nothing else may pass.
pub fn check(name: &str) -> Result<String, BadValue> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '-' || c == '.') {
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
        let (one, two) = (shadow_name(&format!("{stem}1")), shadow_name(&format!("{stem}2")));
        assert_ne!(one, two);
        assert!(one.len() <= 253 && !one.contains(".-"), "{one}");
    }
}
