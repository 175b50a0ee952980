//! The pods of the whole cluster. Watch events go in, and lists by node and running totals come out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::drain;

use super::{
    cursor::Cursor,
    pod::{Pod, identity},
    pod_counts::PodCounts,
    pod_detail::PodHealth,
    pod_group::{PodGroup, node_of},
    tracked::ChangeLog,
};

/// The node name under which pods are kept until they are scheduled.
const NO_NODE: &str = "";

/// The pods that have not finished.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    /// Each group, with how many pods it has.
    groups: HashMap<Arc<PodGroup>, u32>,
    counts: PodCounts,
    /// Each node's pods, in order of identity and then of name. Counts alone would not do: a watch does not say what a
    /// pod was before a change, and drains are planned by which pods each node has.
    by_node: BTreeMap<String, Vec<Pod>>,
    /// The keys of `by_node` that have a pod which is not Ready.
    with_unready: BTreeSet<String>,
    /// The nodes whose pods have changed.
    pub(super) log: ChangeLog,
}

impl Pods {
    /// Stores a pod that is new or has changed, and returns whether that could change a plan.
    ///
    /// Pods are told apart by name, since a watch deletes one pod before it adds the next of that name.
    pub fn apply(&mut self, object: &core::Pod, operator_namespace: &str) -> bool {
        if drain::is_finished(object) {
            return self.remove(object);
        }
        let group = self.shared(PodGroup::of(object, operator_namespace));
        let mut pod = Pod::new(object, group);
        let node = node_of(object);
        let earlier = self.take(node, object);
        if let Some(earlier) = &earlier {
            pod.carry_over(earlier);
        } else {
            // The pod may have been scheduled since it was last seen.
            self.remove_from(NO_NODE, object);
        }
        let changed = earlier.as_ref() != Some(&pod);

        *self.groups.entry(pod.group.clone()).or_default() += 1;
        self.counts.add(&pod);

        let pods = self.by_node.entry(node.into()).or_default();
        let (Ok(index) | Err(index)) = position(pods, object);
        pods.reserve_exact(1);
        pods.insert(index, pod);
        if changed {
            self.note_change(node);
        }
        changed
    }

    /// Forgets a pod, and returns whether it was known.
    pub fn remove(&mut self, object: &core::Pod) -> bool {
        self.remove_from(node_of(object), object) || self.remove_from(NO_NODE, object)
    }

    /// For a forecast: starts each Ready pod of a node afresh on the node that `destination` names, and forgets the others.
    pub(crate) fn relocate<'n>(&mut self, node: &str, destination: impl Fn(&Pod) -> Option<&'n str>) {
        for pod in self.by_node.remove(node).unwrap_or_default() {
            match destination(&pod) {
                Some(destination) if pod.health == PodHealth::Ready => {
                    let pods = self.by_node.entry(destination.into()).or_default();
                    pods.insert(pods.partition_point(|other| other.identity < pod.identity), pod.restarted());
                    self.note_change(destination);
                }
                _ => self.subtract(&pod),
            }
        }
        self.note_change(node);
    }

    /// For a forecast: forgets the pod with this `namespace/name`.
    pub(crate) fn forget(&mut self, node: &str, path: &str) {
        let Some(pods) = self.by_node.get_mut(node) else { return };
        if let Some(index) = pods.iter().position(|pod| pod.path() == path) {
            let pod = pods.remove(index);
            self.subtract(&pod);
            self.note_change(node);
        }
    }

    /// Whether some pod carries the mark of a surge.
    pub fn has_detached_pod(&self) -> bool {
        self.counts.has_detached_pod()
    }

    /// The pods that have no node yet.
    pub(crate) fn unscheduled(&self) -> &[Pod] {
        self.on(NO_NODE)
    }

    pub(crate) fn on(&self, node: &str) -> &[Pod] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn not_ready(&self) -> impl Iterator<Item = &Pod> {
        self.with_unready.iter().flat_map(|node| self.on(node)).filter(|pod| pod.health != PodHealth::Ready)
    }

    /// The names of the nodes that have a pod which `is_wanted` picks.
    pub(crate) fn nodes_with(&self, is_wanted: impl Fn(&Pod) -> bool) -> impl Iterator<Item = &str> {
        self.by_node.iter().filter(move |(_, pods)| pods.iter().any(&is_wanted)).map(|(node, _)| node.as_str())
    }

    pub(crate) fn by_node(&self) -> Cursor<'_, Vec<Pod>> {
        Cursor::new(&self.by_node)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Pod> {
        self.by_node.values().flatten()
    }

    /// Every group that has a pod.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &PodGroup> {
        self.groups.keys().map(|group| &**group)
    }

    pub(crate) fn counts(&self) -> &PodCounts {
        &self.counts
    }

    /// The copy of `group` that other pods already use, if there is one.
    fn shared(&self, group: PodGroup) -> Arc<PodGroup> {
        match self.groups.get_key_value(&group) {
            Some((shared, _)) => shared.clone(),
            None => Arc::new(group),
        }
    }

    fn remove_from(&mut self, node: &str, object: &core::Pod) -> bool {
        let was_known = self.take(node, object).is_some();
        if was_known {
            self.note_change(node);
        }
        was_known
    }

    fn note_change(&mut self, node: &str) {
        self.log.note(node);
        if self.on(node).iter().all(|pod| pod.health == PodHealth::Ready) {
            self.with_unready.remove(node);
        } else if !self.with_unready.contains(node) {
            self.with_unready.insert(node.into());
        }
    }

    fn take(&mut self, node: &str, object: &core::Pod) -> Option<Pod> {
        let pods = self.by_node.get_mut(node)?;
        let index = position(pods, object).ok()?;
        let pod = pods.remove(index);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
        self.subtract(&pod);
        Some(pod)
    }

    fn subtract(&mut self, pod: &Pod) {
        self.counts.subtract(pod);
        let Some(count) = self.groups.get_mut(&pod.group) else { return };
        *count -= 1;
        if *count == 0 {
            self.groups.remove(&pod.group);
        }
    }
}

/// Where a pod is in its node's list, or else where it belongs.
fn position(pods: &[Pod], object: &core::Pod) -> Result<usize, usize> {
    let identity = identity(object);
    let path = || format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any());
    pods.binary_search_by(|known| known.identity.cmp(&identity).then_with(|| known.path().cmp(&path())))
}
