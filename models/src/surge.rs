//! How a pod is detached from its ReplicaSet, so that the ReplicaSet starts a replacement while the pod still serves. A pod
//! goes in, and its state or the patch for its next step comes out.
//!
//! Detaching takes the label `pod-template-hash` off the pod. The same patch puts the ReplicaSet's name in an annotation.
//! That name ends with the hash, so the pod alone tells how to put it back.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

/// The label by which a Deployment's ReplicaSet tells its pods from those of other revisions.
pub const HASH_LABEL: &str = "pod-template-hash";
/// The annotation of a detached pod. The value is the name of its ReplicaSet.
pub const DETACHED_FROM: &str = "brupop.bottlerocket.aws/detached-from";

/// Where a Deployment's pod stands with its ReplicaSet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attachment {
    /// The pod is as its ReplicaSet made it.
    Attached,
    /// The pod has lost its label.
    Detached,
    /// The pod has its label back, and keeps the annotation until the ReplicaSet has adopted it.
    Reattaching,
}

/// A pod that a Deployment's ReplicaSet made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica<'a> {
    /// The name of the ReplicaSet.
    pub replica_set: &'a str,
    /// The name of the Deployment.
    pub deployment: &'a str,
    /// Whether the pod is detached.
    pub attachment: Attachment,
    hash: &'a str,
}

impl<'a> Replica<'a> {
    /// Returns `None` for a pod of any other kind of workload.
    pub fn of(pod: &'a Pod) -> Option<Self> {
        let label = pod.labels().get(HASH_LABEL);
        let (replica_set, attachment) = match pod.annotations().get(DETACHED_FROM) {
            Some(name) if label.is_some() => (name, Attachment::Reattaching),
            Some(name) => (name, Attachment::Detached),
            None => {
                let mut owners = pod.owner_references().iter();
                let owner = owners.find(|owner| owner.controller == Some(true) && owner.kind == "ReplicaSet")?;
                (&owner.name, Attachment::Attached)
            }
        };
        let (deployment, hash) = replica_set.rsplit_once('-')?;
        let is_consistent = attachment == Attachment::Detached || label.is_some_and(|label| label == hash);
        is_consistent.then_some(Self { replica_set, deployment, attachment, hash })
    }

    /// The `metadata` of the merge patch that detaches the pod.
    pub fn detach(&self) -> Value {
        json!({"labels": {HASH_LABEL: null}, "annotations": {DETACHED_FROM: self.replica_set}})
    }

    /// The `metadata` of the merge patch that gives the pod its label back.
    pub fn reattach(&self) -> Value {
        json!({"labels": {HASH_LABEL: self.hash}})
    }

    /// The `metadata` of the merge patch that removes the last trace from a pod which has been adopted.
    pub fn forget(&self) -> Value {
        json!({"annotations": {DETACHED_FROM: null}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::Role;

    fn pod(metadata: Value) -> Pod {
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    fn owned_by(kind: &str, name: &str) -> Value {
        json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true}])
    }

    #[test]
    fn a_detached_pod_tells_its_deployment_and_how_to_put_it_back() {
        let attached =
            pod(json!({"labels": {HASH_LABEL: "7d9f"}, "ownerReferences": owned_by("ReplicaSet", "my-web-7d9f")}));
        let annotations = Replica::of(&attached).unwrap().detach()["annotations"].clone();
        let detached = pod(json!({"annotations": annotations}));
        let replica = Replica::of(&detached).unwrap();
        assert_eq!((replica.deployment, replica.attachment), ("my-web", Attachment::Detached));
        assert_eq!(replica.reattach()["labels"], json!(attached.labels()));
        assert_eq!(Role::of(&detached, "brupop"), Role::Replica);
    }

    #[test]
    fn a_pod_that_no_deployment_made_is_no_replica() {
        for metadata in [
            json!({"ownerReferences": owned_by("ReplicaSet", "web-7d9f")}),
            json!({"labels": {HASH_LABEL: "other"}, "ownerReferences": owned_by("ReplicaSet", "web-7d9f")}),
            json!({"labels": {HASH_LABEL: "7d9f"}, "ownerReferences": owned_by("StatefulSet", "web-7d9f")}),
            json!({"annotations": {DETACHED_FROM: "junk"}}),
        ] {
            assert_eq!(Replica::of(&pod(metadata.clone())), None, "{metadata}");
        }
    }
}
