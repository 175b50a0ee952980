//! The versions and names that the sandbox, the kind suite and the tests share.

/// The version that hosts start with.
pub const OLD: &str = "1.20.0";
/// The version that most scenarios publish.
pub const NEW: &str = "1.21.0";
/// The operator's namespace.
pub const NAMESPACE: &str = "brupop-bottlerocket-aws";
/// The label that makes a node managed.
pub const MANAGED_LABEL: &str = "bottlerocket.aws/updater-interface-version";
/// The chart that holds the CRDs.
pub const CRD_CHART: &str = "bottlerocket-shadow";
/// The chart that holds everything but the CRDs.
pub const OPERATOR_CHART: &str = "bottlerocket-update-operator";
/// The image for which the sandbox's kubelets run the programs of the last release.
pub const RELEASED_IMAGE: &str = "brupop:released";

/// The name of the ConfigMap that holds the ledger.
pub(crate) const LEDGER: &str = "brupop-ledger";
/// The prefix of the operator's own labels, annotations and taints.
pub(crate) const KEY_PREFIX: &str = "brupop.bottlerocket.aws/";
/// The label that takes a node out of its load balancers.
pub(crate) const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The label that keeps medik8s from fencing a node.
pub const REMEDIATION_LABEL: &str = "remediation.medik8s.io/exclude-from-remediation";
