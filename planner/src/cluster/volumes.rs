//! The cluster's bound PersistentVolumes. Each goes in, and where the pods of its claim may run comes out.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::{placement::NodeSelector, pod_group::PodGroup};

/// The bound PersistentVolumes. Each is found by the `namespace/name` of its claim.
#[derive(Clone, Debug, Default)]
pub struct Volumes {
    by_claim: BTreeMap<String, Volume>,
    /// Thousands of volumes are in the same few zones, so each selector is stored once.
    selectors: HashSet<Arc<NodeSelector>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Volume {
    name: String,
    /// The nodes that can reach the volume, unless all can.
    pub nodes: Option<Arc<NodeSelector>>,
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
            return self.by_claim.get(&key).is_some_and(|volume| volume.name == name)
                && self.by_claim.remove(&key).is_some();
        }
        // A volume that can also be mounted in some other way may have a claim that asks for that way.
        let modes = spec.access_modes.as_deref().unwrap_or_default();
        let is_shareable = modes.iter().any(|mode| mode == "ReadWriteMany") || modes == ["ReadOnlyMany"];
        let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let nodes = required.map(|required| self.shared(NodeSelector::from(required)));
        let volume = Volume { name, nodes, is_shareable };
        self.by_claim.insert(key, volume.clone()) != Some(volume)
    }

    /// Forgets the PersistentVolumes for whose name `keep` is false.
    pub fn retain(&mut self, keep: impl Fn(&String) -> bool) {
        self.by_claim.retain(|_, volume| keep(&volume.name));
        self.selectors.retain(|selector| Arc::strong_count(selector) > 1);
    }

    fn shared(&mut self, selector: NodeSelector) -> Arc<NodeSelector> {
        let shared = self.selectors.get(&selector).cloned().unwrap_or_else(|| Arc::new(selector));
        self.selectors.insert(shared.clone());
        shared
    }

    pub(crate) fn of_claim(&self, namespace: &str, pvc: &str) -> Option<&Volume> {
        self.by_claim.get(&claim_key(namespace, pvc))
    }

    /// Every selector that a node must match to run a pod of `group`: the pod's own, and those of its volumes.
    pub(crate) fn selectors_for<'a>(&'a self, group: &'a PodGroup) -> Vec<&'a NodeSelector> {
        let volumes = group.needs.pvcs.iter().filter_map(|pvc| self.of_claim(&group.namespace, pvc));
        group.needs.selectors.iter().chain(volumes.filter_map(|volume| volume.nodes.as_deref())).collect()
    }
}

fn claim_key(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
