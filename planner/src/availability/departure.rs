//! Nodes that are out of service together. The nodes go in, and the pods that have to find another node come out.

use std::{collections::BTreeMap, ptr};

use foldhash::HashSet;
use models::{drain::Role, policy::Capacity, surge::Attachment};

use super::room::{Room, Shape, ShapeId};
use crate::{
    cluster::{Pod, PodHealth},
    snapshot::NodeView,
};

/// Some nodes that leave together, with the pods that have to move.
#[derive(Default)]
pub(crate) struct Departure<'a> {
    /// The names of the nodes.
    pub(super) nodes: HashSet<&'a str>,
    pub(super) pods: BTreeMap<ShapeId, Vec<MovingPod<'a>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct MovingPod<'a> {
    pub pod: &'a Pod,
    /// The name of the node that the pod leaves. It is empty for a replacement that has no node yet.
    pub node: &'a str,
}

impl<'a> Departure<'a> {
    /// One node that has yet to be drained.
    pub fn of(room: &mut Room<'a>, node: &NodeView<'a>) -> Self {
        let mut departure = Self::default();
        departure.add(room, node, |pod| pod.health != PodHealth::Terminating);
        departure
    }

    /// The nodes with a slot that `is_included` picks, among those that have yet to come back.
    ///
    /// A pod that has been evicted counts until it is gone, and so does its replacement until it has a node. For a moment
    /// that counts one pod twice. Otherwise there would be a moment at which its room looked free.
    pub fn under_way(room: &mut Room<'a>, is_included: impl Fn(&NodeView) -> bool) -> Self {
        let snapshot = room.snapshot;
        let mut departure = Self::default();
        let mut replaced = HashSet::<&str>::default();
        let holders = snapshot.cluster.ledger.ledger.slots.keys().filter_map(|name| snapshot.node(name));
        for node in holders {
            if node.is_leaving() && is_included(node) {
                departure.add(room, node, |_| true);
                replaced.extend(node.pods().iter().map(|pod| pod.group.workload.as_str()));
            }
            // The room on a node that has just come back is about to be taken by the replacements that waited for it.
            replaced.extend(
                node.admission().iter().flat_map(|admission| admission.baseline.workloads.keys()).map(String::as_str),
            );
        }
        departure.add_unscheduled(room, |pod| replaced.contains(pod.group.workload.as_str()));
        departure
    }

    /// Has the pods that have no node and that `counts` picks compete for room too, unless they do already.
    pub fn add_unscheduled(&mut self, room: &mut Room<'a>, counts: impl Fn(&Pod) -> bool) {
        let unscheduled = self.pods.values().flatten().filter(|moving| moving.node.is_empty());
        let known: HashSet<*const Pod> = unscheduled.map(|moving| ptr::from_ref(moving.pod)).collect();
        for pod in room.snapshot.pods().unscheduled() {
            let is_waiting = needs_room(pod) && pod.health != PodHealth::Terminating;
            if is_waiting && counts(pod) && !known.contains(&ptr::from_ref(pod)) {
                self.pods.entry(room.shape_id(pod)).or_default().push(MovingPod { pod, node: "" });
            }
        }
    }

    pub fn pods(&self) -> impl Iterator<Item = MovingPod<'a>> {
        self.pods.values().flatten().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.pods.is_empty()
    }

    /// Has the nodes of `other` leave with these.
    pub fn join(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        for (shape, pods) in other.pods {
            self.pods.entry(shape).or_default().extend(pods);
        }
    }

    /// The same nodes, with only the pods that `counts` picks.
    pub fn only(&self, counts: impl Fn(&Pod) -> bool) -> Self {
        let mut pods = self.pods.clone();
        for of_shape in pods.values_mut() {
            of_shape.retain(|moving| counts(moving.pod));
        }
        pods.retain(|_, of_shape| !of_shape.is_empty());
        Self { nodes: self.nodes.clone(), pods }
    }

    /// Each shape of the pods that move, with how many have it.
    pub fn shapes(&self, room: &Room<'a>) -> Vec<(Shape<'a>, usize)> {
        self.pods.iter().map(|(id, pods)| (room.shape(*id).clone(), pods.len())).collect()
    }

    fn add(&mut self, room: &mut Room<'a>, node: &NodeView<'a>, counts: impl Fn(&Pod) -> bool) {
        self.nodes.insert(node.name);
        // An autoscaler can add a node for a pod that no other node could run today.
        let may_get_new_node = node.availability().capacity == Capacity::Provision;
        for pod in node.pods() {
            if !counts(pod) || !needs_room(pod) || node.rules().drain.skips(&pod.group.labels) {
                continue;
            }
            let shape = room.shape_id(pod);
            if !room.is_pinned_to(shape, node) && (may_get_new_node || room.could_run_elsewhere(shape, node)) {
                self.pods.entry(shape).or_default().push(MovingPod { pod, node: node.name });
            }
        }
    }
}

/// Whether evicting the pod is sure to bring a replacement that kube-scheduler must place on another node.
///
/// A Job may not replace its pod. A pod of negative priority only keeps room free. A detached pod has been replaced already.
fn needs_room(pod: &Pod) -> bool {
    let group = &pod.group;
    let needs = &group.needs;
    group.role == Role::Replica
        && group.attachment != Attachment::Detached
        && needs.priority >= 0
        && !needs.ignores_cordon
        && !needs.has_own_scheduler
}
