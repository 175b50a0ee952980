//! The requests of a surge, for the controller and for the plugin's cleanup. A pod's name goes in, and the pod is detached
//! from its ReplicaSet, or put back. Each step reads the pod afresh, and is safe to repeat.

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, Preconditions},
};
use models::{
    drain,
    surge::{Attachment, Replica},
};
use serde_json::{Value, json};

use crate::client::{self, with_timeout};

/// Detaches a pod, unless it has gone or is detached already. Returns the pod if it was changed.
pub async fn detach(client: &Client, namespace: &str, name: &str) -> kube::Result<Option<Pod>> {
    let pods = Api::namespaced(client.clone(), namespace);
    let Some(pod) = running_pod(&pods, name).await? else { return Ok(None) };
    match Replica::of(&pod) {
        Some(replica) if replica.attachment == Attachment::Attached => patch(&pods, &pod, replica.detach()).await,
        _ => Ok(None),
    }
}

/// Takes the next step in putting a detached pod back. Returns the pod if it was patched.
///
/// The ReplicaSet adopts a pod that has its label back, and deletes whichever pod is then one too many. If the ReplicaSet
/// is gone, nothing would ever remove the pod, so it is evicted. The annotation goes last, so that a crash loses nothing.
pub async fn reattach(client: &Client, namespace: &str, name: &str) -> kube::Result<Option<Pod>> {
    let pods = Api::namespaced(client.clone(), namespace);
    let Some(pod) = running_pod(&pods, name).await? else { return Ok(None) };
    let Some(replica) = Replica::of(&pod).filter(|replica| replica.attachment != Attachment::Attached) else {
        return Ok(None);
    };
    if replica.attachment == Attachment::Reattaching && drain::controller(&pod).is_some() {
        return patch(&pods, &pod, replica.forget()).await;
    }

    let replica_set =
        client::get(&Api::<ReplicaSet>::namespaced(client.clone(), namespace), replica.replica_set).await?;
    if replica_set.is_none_or(|replica_set| replica_set.metadata.deletion_timestamp.is_some()) {
        let same_pod = DeleteParams::default().preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        with_timeout(pods.evict(name, &EvictParams { delete_options: Some(same_pod), ..EvictParams::default() }))
            .await?;
        return Ok(None);
    }
    if replica.attachment == Attachment::Detached { patch(&pods, &pod, replica.reattach()).await } else { Ok(None) }
}

async fn running_pod(pods: &Api<Pod>, name: &str) -> kube::Result<Option<Pod>> {
    let pod = client::get(pods, name).await?;
    Ok(pod.filter(|pod| pod.metadata.deletion_timestamp.is_none()))
}

async fn patch(pods: &Api<Pod>, pod: &Pod, mut metadata: Value) -> kube::Result<Option<Pod>> {
    metadata["resourceVersion"] = json!(pod.resource_version());
    client::merge(pods, &pod.name_any(), &json!({"metadata": metadata})).await.map(Some)
}
