//! The view of the whole fleet. The cluster's state goes in, and every node's view comes out, with indexes over them.

use std::{cell::OnceCell, collections::BTreeMap};

use models::{time::Time, version::Version};

use super::{
    node::{self, NodeView},
    offers::Offers,
    workloads::Workloads,
};
use crate::cluster::ClusterState;

/// The facts that all later stages read.
pub(crate) struct Snapshot<'a> {
    pub cluster: &'a ClusterState,
    pub now: Time,
    /// Every Node, managed or not, in order of name.
    pub nodes: Vec<NodeView<'a>>,
    pub offers: Offers<'a>,
    pub standstill: Option<Standstill<'a>>,
    /// The places in `nodes` of each policy's nodes.
    by_policy: BTreeMap<&'a str, Vec<usize>>,
    /// Counting the workloads visits every pod, so it is done only in a pass that needs them.
    workloads: OnceCell<Workloads<'a>>,
}

/// A fault of the installation that keeps every node from being cordoned.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Standstill<'a> {
    /// The chart's values have this mistake.
    BadValues(&'a str),
    /// The controller of Brupop 1.4 still has a pod.
    OldController,
}

/// Joins each Node with its shadow, policy and pods.
pub(crate) fn take(cluster: &ClusterState, now: Time) -> Snapshot<'_> {
    let nodes = node::all(cluster, now);
    let mut by_policy = BTreeMap::<_, Vec<_>>::new();
    for (index, node) in nodes.iter().enumerate() {
        if let Some(policy) = node.policy {
            by_policy.entry(policy.name.as_str()).or_default().push(index);
        }
    }
    let offers = Offers::of(&nodes);
    Snapshot { cluster, now, nodes, offers, standstill: standstill(cluster), by_policy, workloads: OnceCell::new() }
}

fn standstill(cluster: &ClusterState) -> Option<Standstill<'_>> {
    if let Some(mistake) = &cluster.fleet.mistake {
        return Some(Standstill::BadValues(mistake));
    }
    let has_old_controller = cluster.pods.counts().any(|(group, _)| group.is_old_controller);
    has_old_controller.then_some(Standstill::OldController)
}

impl<'a> Snapshot<'a> {
    pub fn node(&self, name: &str) -> Option<&NodeView<'a>> {
        let index = self.nodes.binary_search_by(|node| node.name.cmp(name)).ok()?;
        Some(&self.nodes[index])
    }

    /// The nodes that a policy governs, in order of name.
    pub fn nodes_in<'s>(&'s self, policy: &str) -> impl ExactSizeIterator<Item = &'s NodeView<'a>> + use<'s, 'a> {
        let indexes = self.by_policy.get(policy).map_or(&[][..], Vec::as_slice);
        indexes.iter().map(|index| &self.nodes[*index])
    }

    pub fn workloads(&self) -> &Workloads<'a> {
        self.workloads.get_or_init(|| Workloads::count(self.cluster))
    }

    /// Whether any node runs `version`.
    pub fn is_running(&self, version: &Version) -> bool {
        self.nodes.iter().any(|node| node.runs(version))
    }

    /// Whether the operator is to stop managing the node. It must then leave no mark, even on an unhealthy node.
    pub fn is_leaving_management(&self, node: &NodeView) -> bool {
        !node.object.managed || self.cluster.is_decommissioning()
    }
}
