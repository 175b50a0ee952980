//! A caller's Node and shadow: read live, and written on condition that they have not changed.

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use models::{
    marks::Marks,
    names,
    shadow::{self, BottlerocketShadow, BottlerocketShadowStatus},
};
use service::client;

use crate::{
    auth::{Caller, Reviews},
    drain::Turns,
    error::Error,
};

/// The kubelet and the controller write to the same objects, but not all the time.
const RACES: usize = 8;

pub(crate) struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub reviews: Reviews,
    pub turns: Turns,
}

/// A Node, as far as a request needs it.
pub struct OwnNode {
    /// Its name.
    pub name: String,
    /// The version that was read.
    pub resource_version: String,
    /// The kubelet's boot ID.
    pub boot_id: String,
    /// Its marks.
    pub marks: Marks,
}

impl Cluster {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into(), reviews: Reviews::default(), turns: Turns::default() }
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    pub fn shadows(&self) -> Api<BottlerocketShadow> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn node(&self, caller: &Caller) -> Result<OwnNode, Error> {
        let node = client::get(&self.nodes(), &caller.node).await?;
        OwnNode::read(
            node.filter(|node| node.uid().as_ref() == Some(&caller.node_uid)).ok_or_else(|| caller.not_its_node())?,
        )
    }

    pub async fn shadow(&self, caller: &Caller) -> Result<BottlerocketShadow, Error> {
        let shadow = client::get_checked(&self.shadows(), &names::shadow_name(&caller.node)).await?;
        let shadow = shadow.ok_or(Error::NotFound("the node has no shadow"))?.whole();
        let shadow = shadow.map_err(|fault| Error::Refused(format!("the node's shadow cannot be read: {fault}")))?;
        match shadow::owner(&shadow.metadata) {
            Some(owner) if owner.uid != caller.node_uid => {
                Err(Error::Forbidden("the shadow is that of another node of this name".into()))
            }
            _ => Ok(shadow),
        }
    }

    pub async fn write_marks(&self, node: &OwnNode, marks: &Marks) -> Result<OwnNode, Error> {
        OwnNode::read(client::merge(&self.nodes(), &node.name, &node.marks.patch(marks, &node.resource_version)).await?)
    }

    pub async fn write_status(
        &self,
        shadow: &BottlerocketShadow,
        status: &BottlerocketShadowStatus,
    ) -> Result<(), Error> {
        let version = shadow.resource_version().unwrap_or_default();
        let stored =
            client::update(&self.shadows(), &shadow.name_any(), &version, "status", shadow.status.as_ref(), status)
                .await?;
        // Kubernetes drops the fields that a CRD does not know, and calls that a success.
        match status.agent.is_some() && stored.status.is_none_or(|stored| stored.agent.is_none()) {
            true => Err(Error::Refused("the CRD is still Brupop's; upgrade the chart bottlerocket-shadow".into())),
            false => Ok(()),
        }
    }
}

impl OwnNode {
    fn read(node: Node) -> Result<Self, Error> {
        Ok(Self {
            marks: Marks::of(&node).map_err(|bad| Error::Refused(bad.to_string()))?,
            name: node.name_any(),
            resource_version: node.resource_version().unwrap_or_default(),
            boot_id: node.status.and_then(|status| status.node_info).map(|info| info.boot_id).unwrap_or_default(),
        })
    }
}

/// Repeats a read and a conditional write for as long as other writers come between the two.
pub(crate) async fn retry_on_conflict<T>(read_and_write: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..RACES {
        match read_and_write().await {
            Err(error) if error.is_lost_race() => {}
            result => return result,
        }
    }
    read_and_write().await
}
