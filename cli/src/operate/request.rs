//! One new NodeOperation. A node and a spec go in, and the object comes out, or the reason why the node cannot have it.

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use models::{
    linux::{DUE_FOR_ANNOTATION, DUE_IN_BOOT_ANNOTATION},
    operation::{NodeOperation, NodeOperationSpec, OperationType},
};
use planner::{ClusterState, advice_to_manage, cluster::Operation};
use serde_json::json;
use service::client::{has_code, with_timeout};

const FIELD_MANAGER: &str = "kubectl-brs";

pub(super) struct Request {
    pub object: NodeOperation,
    replaces: Option<Replaced>,
}

/// The operation that has the node's name.
enum Replaced {
    /// A finished request, which must go first.
    Finished(Preconditions),
    /// An automatic request that still waits, at this resource version. It is edited, since the controller would make
    /// another as soon as it was deleted.
    Automatic(String),
}

impl Request {
    /// The request of `user` for a node. A reboot gets the node's present boot ID.
    pub fn new(state: &ClusterState, name: &str, spec: &NodeOperationSpec, user: Option<&str>) -> Result<Self> {
        let node = state.nodes.get(name).with_context(|| format!("there is no node {name}"))?;
        ensure!(node.managed, "the operator does not manage {name}. {}", advice_to_manage(name, node, &state.fleet));
        let replaces = match state.operations.get(name) {
            None => None,
            Some(Err(fault)) => bail!("{name} has a NodeOperation that cannot be read: {fault}"),
            Some(Ok(stored)) if is_replaceable(stored, &node.boot_id) => Some(Replaced::Finished(Preconditions {
                uid: Some(stored.uid.clone()),
                resource_version: Some(stored.resource_version.clone()),
            })),
            Some(Ok(stored)) if stored.is_automatic && !stored.deleting && !stored.has_finalizer() => {
                Some(Replaced::Automatic(stored.resource_version.clone()))
            }
            Some(Ok(active)) => bail!("{}", describe_active(name, active)),
        };

        let mut object = NodeOperation::new(name, spec.clone());
        if spec.type_ == OperationType::Reboot {
            ensure!(
                !node.boot_id.is_empty(),
                "the kubelet of {name} reports no boot ID, so a reboot could not be seen"
            );
            object.spec.boot_id = Some(node.boot_id.clone());
            object.set_owner(&node.uid);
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
        if let Some(Replaced::Automatic(version)) = &self.replaces {
            return self.overwrite(operations, version, dry_run).await;
        }
        if let Some(Replaced::Finished(unchanged)) = &self.replaces {
            let params = DeleteParams { dry_run, ..DeleteParams::default() }.preconditions(unchanged.clone());
            with_timeout(operations.delete(&name, &params)).await.context("its finished request cannot be deleted")?;
        }
        let params = PostParams { dry_run, field_manager: Some(FIELD_MANAGER.into()) };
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

    async fn overwrite(&self, operations: &Api<NodeOperation>, version: &str, dry_run: bool) -> Result<()> {
        let NodeOperation { metadata, spec, .. } = &self.object;
        let mut patch = json!({
            "metadata": {
                "resourceVersion": version,
                "annotations": self.object.annotations(),
                "ownerReferences": metadata.owner_references,
            },
            "spec": spec,
        });
        patch["metadata"]["annotations"][DUE_IN_BOOT_ANNOTATION] = json!(null);
        patch["metadata"]["annotations"][DUE_FOR_ANNOTATION] = json!(null);
        patch["spec"]["bootID"] = json!(spec.boot_id);
        let params = PatchParams { dry_run, field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        match with_timeout(operations.patch(&self.object.name_any(), &params, &Patch::Merge(patch))).await {
            Ok(_) => Ok(()),
            Err(error) if has_code(&error, 409) || has_code(&error, 404) => {
                bail!("its automatic request has just changed; run this again")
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
        format!("To call that off, run {}.", active.command_to_cancel_reboot(name))
    } else {
        format!("To end that, run `kubectl brs maintenance end {name}`.")
    };
    format!("{} has asked for the {noun} of {name} already{message}. {advice}", active.author)
}
