//! The cluster's bound PersistentVolumes. Each goes in, and where the pods of its claim may run comes out.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::{placement::NodeSelector, pod_group::PodGroup};

/// The bound PersistentVolumes, by the `namespace/name` of their claims.
#[derive(Clone, Debug, Default)]
pub struct Volumes(BTreeMap<String, Volume>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Volume {
    name: String,
    /// The nodes that can reach the volume, unless all can.
    pub nodes: Option<NodeSelector>,
    /// Whether several nodes can mount the volume at once.
    pub is_shareable: bool,
}

impl Volumes {
    /// Stores a PersistentVolume that is new or has changed, and returns whether that could change a plan.
    pub fn apply(&mut self, object: &PersistentVolume) -> bool {
        let Some(spec) = &object.spec else { return false };
        let Some(claim) = &spec.claim_ref else { return false };
        let key = claim_key(claim.namespace.as_deref().unwrap_or_default(), claim.name.as_deref().unwrap_or_default());
        let name = object.name_any();

        // A released volume goes on naming its claim, although another volume may serve a claim of that name by now.
        let is_bound = object.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
        if !is_bound {
            return self.0.get(&key).is_some_and(|volume| volume.name == name) && self.0.remove(&key).is_some();
        }
        // A volume that can also be mounted in some other way may have a claim that asks for that way.
        let modes = spec.access_modes.as_deref().unwrap_or_default();
        let is_shareable = modes.iter().any(|mode| mode == "ReadWriteMany") || modes == ["ReadOnlyMany"];
        let volume = Volume {
            name,
            nodes: spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref()).map(NodeSelector::from),
            is_shareable,
        };
        self.0.insert(key, volume.clone()) != Some(volume)
    }

    /// Forgets the PersistentVolumes for whose name `keep` is false.
    pub fn retain(&mut self, keep: impl Fn(&String) -> bool) {
        self.0.retain(|_, volume| keep(&volume.name));
    }

    pub(crate) fn of_claim(&self, namespace: &str, pvc: &str) -> Option<&Volume> {
        self.0.get(&claim_key(namespace, pvc))
    }

    /// Every selector that a node must match to run a pod of `group`: the pod's own, and those of its volumes.
    pub(crate) fn selectors_for<'a>(&'a self, group: &'a PodGroup) -> Vec<&'a NodeSelector> {
        let volumes = group.needs.pvcs.iter().filter_map(|pvc| self.of_claim(&group.namespace, pvc));
        group.needs.selectors.iter().chain(volumes.filter_map(|volume| volume.nodes.as_ref())).collect()
    }
}

fn claim_key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
