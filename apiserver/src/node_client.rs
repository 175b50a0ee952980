//! A client for one agent's Node, shadow and operation. A [`Caller`] goes in, and its objects come out. Reads are live, and writes
//! are conditional on the version that was read.

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use models::{
    linux,
    marks::Marks,
    names,
    operation::{NodeOperation, NodeOperationStatus},
    shadow::{self, BottlerocketShadow, BottlerocketShadowStatus},
};
use service::client;

use crate::{Error, caller::Caller};

/// How often a conditional write is tried. The kubelet and the controller write to the same objects, but not all the
/// time.
const MAX_WRITE_TRIES: usize = 8;

/// The parts of an agent's Node that a request needs.
pub struct AgentNode {
    /// The Node's name.
    pub name: String,
    /// The Node's UID.
    pub uid: String,
    /// The resource version that was read.
    pub resource_version: String,
    /// The boot ID that the kubelet reports.
    pub boot_id: String,
    /// The marks on the Node.
    pub marks: Marks,
    /// Whether the Node is a Linux node.
    pub is_linux: bool,
}

impl AgentNode {
    fn from_node(node: Node) -> Result<Self, Error> {
        let marks = Marks::of(&node).map_err(|bad_record| Error::Refused(bad_record.to_string()))?;
        let name = node.name_any();
        let uid = node.uid().unwrap_or_default();
        let resource_version = node.resource_version().unwrap_or_default();
        let is_linux = linux::is_linux_node(node.labels());
        let node_info = node.status.and_then(|status| status.node_info);
        let boot_id = node_info.map(|info| info.boot_id).unwrap_or_default();
        Ok(Self { name, uid, resource_version, boot_id, marks, is_linux })
    }
}

/// Reads and writes the Node and the shadow of one caller.
pub(crate) struct NodeClient {
    pub client: Client,
    /// The operator's namespace, which holds the shadows.
    pub namespace: String,
    pub caller: Caller,
}

impl NodeClient {
    pub fn new(client: Client, namespace: &str, caller: Caller) -> Self {
        Self { client, namespace: namespace.into(), caller }
    }

    fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    pub fn shadows(&self) -> Api<BottlerocketShadow> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn shadow_name(&self) -> String {
        names::shadow_name(&self.caller.node_name)
    }

    /// Reads the caller's Node. Another Node of the same name is refused.
    pub async fn node(&self) -> Result<AgentNode, Error> {
        let node = client::get(&self.nodes(), &self.caller.node_name).await?;
        match node {
            Some(node) if node.uid().as_ref() == Some(&self.caller.node_uid) => AgentNode::from_node(node),
            _ => Err(self.caller.wrong_node_error()),
        }
    }

    /// Reads the caller's shadow. The shadow of another Node of the same name is refused.
    pub async fn shadow(&self) -> Result<BottlerocketShadow, Error> {
        let stored = client::get_checked(&self.shadows(), &self.shadow_name()).await?;
        let Some(stored) = stored else { return Err(Error::NotFound("the node has no shadow")) };
        let shadow =
            stored.whole().map_err(|fault| Error::Refused(format!("the node's shadow cannot be read: {fault}")))?;
        if shadow::owner(&shadow.metadata).is_some_and(|owner| owner.uid != self.caller.node_uid) {
            return Err(Error::Forbidden("the shadow is that of another node of this name".into()));
        }
        Ok(shadow)
    }

    /// Reads the operation with the name of the caller's node, if there is one.
    pub async fn operation(&self) -> Result<Option<NodeOperation>, Error> {
        let operations = Api::<NodeOperation>::all(self.client.clone());
        let Some(stored) = client::get_checked(&operations, &self.caller.node_name).await? else { return Ok(None) };
        stored
            .whole()
            .map(Some)
            .map_err(|fault| Error::Refused(format!("the node's NodeOperation cannot be read: {fault}")))
    }

    /// Writes `status` if the operation is still at the version of `operation`.
    pub async fn write_operation_status(
        &self,
        operation: &NodeOperation,
        status: &NodeOperationStatus,
    ) -> Result<(), Error> {
        let operations = Api::<NodeOperation>::all(self.client.clone());
        let version = operation.resource_version().unwrap_or_default();
        client::update(&operations, &operation.name_any(), &version, "status", operation.status.as_ref(), status)
            .await?;
        Ok(())
    }

    /// Writes `marks` if the Node is still at the version of `node`, and returns the Node as it is afterwards.
    pub async fn write_marks(&self, node: &AgentNode, marks: &Marks) -> Result<AgentNode, Error> {
        let patch = node.marks.patch(marks, &node.resource_version);
        let patched = client::merge(&self.nodes(), &node.name, &patch).await?;
        AgentNode::from_node(patched)
    }

    /// Writes `status` if the shadow is still at the version of `shadow`.
    pub async fn write_status(
        &self,
        shadow: &BottlerocketShadow,
        status: &BottlerocketShadowStatus,
    ) -> Result<(), Error> {
        let name = shadow.name_any();
        let version = shadow.resource_version().unwrap_or_default();
        let stored = client::update(&self.shadows(), &name, &version, "status", shadow.status.as_ref(), status).await?;
        // Kubernetes drops the fields that a CRD does not know, and calls that a success.
        let report_was_dropped = status.agent.is_some() && stored.status.is_none_or(|stored| stored.agent.is_none());
        if report_was_dropped {
            return Err(Error::Refused("the CRD is still Brupop's; upgrade the chart bottlerocket-shadow".into()));
        }
        Ok(())
    }
}

/// Repeats a read and a conditional write while other writers come between the two, up to [`MAX_WRITE_TRIES`] times.
pub(crate) async fn retry_on_conflict<T>(read_and_write: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..MAX_WRITE_TRIES {
        match read_and_write().await {
            Err(error) if error.is_write_conflict() => {}
            result => return result,
        }
    }
    read_and_write().await
}
