//! One new NodeOperation. A node and a spec go in, and the object comes out, or the reason why the node cannot have it.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};
use models::operation::{NodeOperation, NodeOperationSpec, OperationType};
use planner::{ClusterState, advice_to_label, cluster::Operation};
use service::client::{has_code, with_timeout};

pub(super) struct Request {
    pub object: NodeOperation,
    /// The finished operation that has the name, and must go first.
    replaces: Option<Preconditions>,
}

impl Request {
    /// The request of `user` for a node. A reboot gets the node's present boot ID.
    pub fn new(state: &ClusterState, name: &str, spec: &NodeOperationSpec, user: Option<&str>) -> Result<Self> {
        let node = state.nodes.get(name).with_context(|| format!("there is no node {name}"))?;
        ensure!(node.managed, "the operator does not manage {name}. {}", advice_to_label(name));
        let replaces = match state.operations.get(name) {
            None => None,
            Some(Err(fault)) => bail!("{name} has a NodeOperation that cannot be read: {fault}"),
            Some(Ok(stored)) if is_replaceable(stored, &node.boot_id) => Some(Preconditions {
                uid: Some(stored.uid.clone()),
                resource_version: Some(stored.resource_version.clone()),
            }),
            Some(Ok(active)) => bail!("{}", describe_active(name, active)),
        };

        let mut object = NodeOperation::new(name, spec.clone());
        if spec.type_ == OperationType::Reboot {
            ensure!(
                !node.boot_id.is_empty(),
                "the kubelet of {name} reports no boot ID, so a reboot could not be seen"
            );
            object.spec.boot_id = Some(node.boot_id.clone());
            // A finished reboot stays until the next request, so Kubernetes is to delete it with its Node.
            object.metadata.owner_references = Some(vec![OwnerReference {
                api_version: "v1".into(),
                kind: "Node".into(),
                name: name.into(),
                uid: node.uid.clone(),
                ..OwnerReference::default()
            }]);
        }
        if let Some(user) = user {
            let key = object.author_key();
            object.annotations_mut().insert(key, user.into());
        }
        Ok(Self { object, replaces })
    }

    /// Creates the operation. In a dry run Kubernetes checks it, the user's rights included, and stores nothing.
    pub async fn create(&self, operations: &Api<NodeOperation>, dry_run: bool) -> Result<()> {
        let name = self.object.name_any();
        if let Some(unchanged) = &self.replaces {
            let params = DeleteParams { dry_run, ..DeleteParams::default() }.preconditions(unchanged.clone());
            with_timeout(operations.delete(&name, &params)).await.context("its finished request cannot be deleted")?;
        }
        let params = PostParams { dry_run, field_manager: Some("kubectl-brs".into()) };
        match with_timeout(operations.create(&params, &self.object)).await {
            Ok(_) => Ok(()),
            // A dry run has left the finished request in place.
            Err(error) if has_code(&error, 409) && dry_run && self.replaces.is_some() => Ok(()),
            Err(error) if has_code(&error, 409) => {
                bail!("it has another request; `kubectl get nodeoperation {name}` shows it")
            }
            Err(error) if has_code(&error, 404) => {
                bail!("the CRD of NodeOperation is missing; upgrade the chart bottlerocket-shadow")
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn is_replaceable(stored: &Operation, boot_id: &str) -> bool {
    !stored.spec.is_due(boot_id) && stored.status.admission.is_none() && !stored.has_finalizer()
}

fn describe_active(name: &str, active: &Operation) -> String {
    let noun = active.spec.type_.noun();
    let message = active.status.message.as_ref().map(|message| format!(" ({message})")).unwrap_or_default();
    let advice = if active.deleting || active.status.commit.is_some() && active.spec.type_ == OperationType::Reboot {
        "Wait until the node is back in service.".into()
    } else if active.spec.type_ == OperationType::Reboot {
        format!("To call that off, run `kubectl delete nodeoperation {name}`.")
    } else {
        format!("To end that, run `kubectl brs maintenance end {name}`.")
    };
    format!("{} has asked for the {noun} of {name} already{message}. {advice}", active.author)
}
