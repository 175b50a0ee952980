//! Which object a write is for: a planned write goes in, and the object's kind, name and cached version come out.

use models::names;
use planner::{ClusterState, Write};

/// The object of a write. A new version is a new target, so a write that is planned from it does not wait for the
/// retry of an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub kind: &'static str,
    pub name: String,
    /// The version that the write is conditional on, or an empty text if there is none.
    pub resource_version: String,
}

impl Target {
    pub fn of(cluster: &ClusterState, write: &Write) -> Self {
        match write {
            Write::Ledger(..) => Self::new("ConfigMap", names::LEDGER, Some(&cluster.ledger.resource_version)),
            Write::CreateShadow(node) | Write::DeleteShadow(node) | Write::Spec(node, _) | Write::Status(node, _) => {
                let name = names::shadow_name(node);
                let shadow = cluster.shadows.get(&name).and_then(|shadow| shadow.as_ref().ok());
                Self::new("BottlerocketShadow", &name, shadow.map(|shadow| &shadow.resource_version))
            }
            Write::Marks(name, _) | Write::ReleaseNode { node: name, .. } | Write::ConfirmGone { node: name, .. } => {
                let node = cluster.nodes.get(name);
                Self::new("Node", name, node.map(|node| &node.resource_version))
            }
            // The conditions are a target of their own, so that a failure to write them delays no mark.
            Write::NodeConditions(name, _) => {
                Self::new("Node's status", name, cluster.nodes.get(name).map(|node| &node.resource_version))
            }
            Write::RequestReboot { node: name, .. }
            | Write::DeleteOperation(name)
            | Write::OperationStatus(name, _)
            | Write::OperationFinalizer(name, _)
            | Write::ConfirmOperationGone { node: name, .. } => {
                Self::new("NodeOperation", name, cluster.operation(name).map(|operation| &operation.resource_version))
            }
            Write::PolicyStatus(name, _) => {
                let policy = cluster.policies.get(name);
                Self::new("UpdatePolicy", name, policy.map(|policy| &policy.resource_version))
            }
            Write::StartHook { job, .. } => Self::new("Job", job, None),
            // Creating and deleting are two targets, so that a Job which is made afresh waits for no retry.
            Write::CreatePlaceholders(spec) => Self::new("Job", &spec.job, None),
            Write::DeletePlaceholders(job) => Self::new("Job to delete", job, None),
            Write::DetachPod(pod) | Write::ReattachPod(pod) => Self::new("Pod", &pod.path(), None),
            Write::SkipRemediation((_namespace, name), _) => Self::new("Machine", name, None),
        }
    }

    fn new(kind: &'static str, name: &str, resource_version: Option<&String>) -> Self {
        Self { kind, name: name.to_owned(), resource_version: resource_version.cloned().unwrap_or_default() }
    }
}
