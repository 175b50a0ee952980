//! A Node.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::{
    drain::DO_NOT_DISRUPT,
    marks::{BadRecord, Mark, Marks},
    names,
    selector::Labels,
    text::one_line,
    time::{self, Time},
    version::{self, Version},
};

use super::MachineName;

/// A Node.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The version that was read.
    pub resource_version: String,
    /// Its UID.
    pub uid: String,
    /// When it joined.
    pub created: Time,
    /// Its labels.
    pub labels: Labels,
    /// Whether it is labelled for updates.
    pub managed: bool,
    /// Since when it has been Ready, if it is.
    pub ready_since: Option<Time>,
    /// Since when it has not been Ready, if it is not and that is known.
    pub not_ready_since: Option<Time>,
    /// The extended resources of which it offers any, such as `nvidia.com/gpu`, with the amounts.
    pub resources: Box<[(String, u64)]>,
    /// The kubelet's boot ID.
    pub boot_id: String,
    /// The version in its `osImage`.
    pub version: Option<Version>,
    /// Our marks and those of others.
    pub marks: Result<Marks, BadRecord>,
    /// The reason for a hold.
    pub hold: Option<String>,
    /// Whether it has a deletion timestamp.
    pub deleting: bool,
    /// Whether somebody else has asked that it not be disrupted.
    pub do_not_disrupt: bool,
    /// Its Cluster API Machine.
    pub machine: Option<MachineName>,
}

impl From<&core::Node> for Node {
    fn from(node: &core::Node) -> Self {
        let annotation = |key| node.annotations().get(key);
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        let changed = ready.and_then(|ready| ready.last_transition_time.as_ref()).map(time::from_kubernetes);
        let instant = |time: &Option<_>| time.as_ref().map(time::from_kubernetes).unwrap_or_default();
        let marks = Marks::of(node);
        Self {
            resource_version: node.resource_version().unwrap_or_default(),
            uid: node.uid().unwrap_or_default(),
            created: instant(&node.metadata.creation_timestamp),
            labels: node.labels().into(),
            managed: names::is_managed(node.labels()),
            ready_since: is_ready.then(|| changed.unwrap_or_default()),
            not_ready_since: changed.filter(|_| !is_ready),
            resources: extended_resources(node),
            boot_id: info.map(|info| info.boot_id.clone()).unwrap_or_default(),
            version: info.and_then(|info| version::of_os_image(&info.os_image)),
            hold: annotation(names::HOLD_ANNOTATION).map(|reason| one_line(reason)),
            deleting: node.metadata.deletion_timestamp.is_some(),
            do_not_disrupt: annotation(DO_NOT_DISRUPT).is_some_and(|value| value == "true")
                && marks.as_ref().is_ok_and(|marks| marks.has_foreign(Mark::DoNotDisrupt)),
            machine: annotation("cluster.x-k8s.io/cluster-namespace")
                .cloned()
                .zip(annotation("cluster.x-k8s.io/machine").cloned()),
            marks,
        }
    }
}

impl Node {
    /// Who is removing the node, if anybody.
    pub(crate) fn remover(&self) -> Option<&'static str> {
        let tainted = |key| self.marks.as_ref().is_ok_and(|marks| marks.has_taint(key));
        if tainted("ToBeDeletedByClusterAutoscaler") {
            Some("cluster-autoscaler is removing it")
        } else if tainted("karpenter.sh/disrupted") || tainted("karpenter.sh/disruption") {
            Some("Karpenter is removing it")
        } else {
            self.deleting.then_some("it is being deleted")
        }
    }

    pub(crate) fn is_karpenters(&self) -> bool {
        ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"].iter().any(|key| self.labels.get(key).is_some())
    }
}

/// An extended resource is one whose name has a domain outside `kubernetes.io`.
fn extended_resources(node: &core::Node) -> Box<[(String, u64)]> {
    let allocatable = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
    let extended = allocatable.filter(|(name, _)| name.contains('/') && !name.contains("kubernetes.io/"));
    let offered = extended.filter_map(|(name, amount)| Some((name.clone(), whole_quantity(&amount.0)?)));
    offered.filter(|(_, amount)| *amount > 0).collect()
}

/// Reads a whole quantity in the forms in which the API server stores one, such as `4`, `1k`, `16Gi` or `12e3`.
pub(crate) fn whole_quantity(text: &str) -> Option<u64> {
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = |suffixes: [&str; 7]| (0..).zip(suffixes).find_map(|(power, own)| (own == suffix).then_some(power));
    let decimal = power(["", "k", "M", "G", "T", "P", "E"]).map(|power| 1000_u64.pow(power));
    let binary = power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024_u64.pow(power));
    let exponent = || 10_u64.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?);
    Some(digits.parse::<u64>().ok()?.saturating_mul(decimal.or(binary).or_else(exponent)?))
}
