//! The pods of the cluster, counted by owner as they stream past.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::drain;

use super::{
    Cursor,
    pod::{Pod, PodGroup, PodHealth, identity, node_of},
};

/// The pods that have not finished.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    counts: HashMap<Arc<PodGroup>, PodCount>,
    /// What has been counted, and where. A watch does not say what a pod was before a change, and a drain is planned
    /// by whose pods a node has. Each list is in order of identity, and then of name. Pods that have no node yet
    /// are under the empty name.
    by_node: BTreeMap<String, Vec<Pod>>,
}

/// How many pods share a template.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodCount {
    pub all: u32,
    pub ready: u32,
}

impl Pods {
    /// Takes in a pod that is new or has changed, and returns whether that could change a plan.
    ///
    /// Pods are told apart by name, since a watch ends one before it begins the next of that name.
    pub fn apply(&mut self, pod: &core::Pod, operator_namespace: &str) -> bool {
        if drain::is_finished(pod) {
            return self.remove(pod);
        }
        let template = PodGroup::new(pod, operator_namespace);
        let shared = self.counts.get_key_value(&template).map_or_else(|| template.into(), |(shared, _)| shared.clone());
        let (node, mut new) = (node_of(pod), Pod::new(pod, shared));
        let old = self.take(node, pod);
        match &old {
            Some(old) => new.follow(old),
            None => drop(self.take("", pod)),
        }
        let changed = old.as_ref() != Some(&new);

        let count = self.counts.entry(new.group.clone()).or_default();
        count.all += 1;
        count.ready += u32::from(new.health == PodHealth::Ready);
        let pods = self.by_node.entry(node.into()).or_default();
        let (Ok(index) | Err(index)) = place(pods, pod);
        pods.reserve_exact(1);
        pods.insert(index, new);
        changed
    }

    /// Forgets a pod, and returns whether it was known.
    pub fn remove(&mut self, pod: &core::Pod) -> bool {
        self.take(node_of(pod), pod).or_else(|| self.take("", pod)).is_some()
    }

    pub(crate) fn empty(&mut self, node: &str) {
        self.by_node.remove(node).into_iter().flatten().for_each(|pod| self.discount(&pod));
    }

    pub(crate) fn by_node(&self) -> Cursor<'_, Vec<Pod>> {
        Cursor::new(&self.by_node)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Pod> {
        self.by_node.values().flatten()
    }

    /// Every template that has a pod.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (&PodGroup, PodCount)> {
        self.counts.iter().map(|(template, count)| (&**template, *count))
    }

    fn take(&mut self, node: &str, pod: &core::Pod) -> Option<Pod> {
        let pods = self.by_node.get_mut(node)?;
        let taken = pods.remove(place(pods, pod).ok()?);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
        self.discount(&taken);
        Some(taken)
    }

    fn discount(&mut self, pod: &Pod) {
        let Some(count) = self.counts.get_mut(&pod.group) else { return };
        count.all -= 1;
        count.ready -= u32::from(pod.health == PodHealth::Ready);
        if count.all == 0 {
            self.counts.remove(&pod.group);
        }
    }
}

/// Where `pod` is among `pods`, or else where it belongs.
fn place(pods: &[Pod], pod: &core::Pod) -> Result<usize, usize> {
    let (identity, path) = (identity(pod), || format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()));
    pods.binary_search_by(|known| known.identity.cmp(&identity).then_with(|| known.path().cmp(&path())))
}
