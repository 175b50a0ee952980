//! What becomes of the pods of drained nodes. The cluster's state and some nodes go in. Out come the pods that will wait for
//! room, and those that get no surge; and for a forecast, the state after the drains.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ptr,
};

use models::{policy::Capacity, time::Time};

use crate::{
    availability::{Departure, Room, surge},
    cluster::{ClusterState, Pod},
    plan::PodRef,
    render::describe_no_surge,
    snapshot::{self, NodeView, Snapshot},
};

/// The pods that drains will take down.
#[derive(Clone, Debug, Default)]
pub struct Downtime {
    /// The pods that fit on no other node, and so wait for their own to come back.
    pub without_room: Vec<PodRef>,
    /// The last Ready pods of workloads that `availability.surge` selects but cannot surge, each with why.
    pub not_surged: Vec<(PodRef, String)>,
    /// The pods that are to be surged, but whose replacements fit on no other node. Their nodes are not drained.
    pub surges_without_room: Vec<PodRef>,
}

impl Downtime {
    /// The pods that go down if these nodes are drained together.
    pub fn of_batch(cluster: &ClusterState, nodes: &[&str], now: Time) -> Self {
        let snapshot = snapshot::take(cluster, now);
        let nodes: Vec<_> = nodes.iter().filter_map(|name| snapshot.node(name)).collect();
        let mut downtime = Self::default();
        downtime.add_batch(&snapshot, &mut Room::new(&snapshot), &nodes);
        downtime
    }

    /// The pods that go down if each node that has a policy is drained by itself. An autoscaler is trusted to make room
    /// where the policy provisions it.
    pub fn of_each_node(cluster: &ClusterState, now: Time) -> Self {
        let snapshot = snapshot::take(cluster, now);
        let mut room = Room::new(&snapshot);
        let mut downtime = Self::default();
        for node in snapshot.nodes.iter().filter(|node| node.policy.is_some()) {
            downtime.add_batch(&snapshot, &mut room, &[node]);
        }
        downtime.assume_room_for(&provisioned_nodes(&snapshot));
        downtime
    }

    /// Plays the drains of a batch: notes what goes down, and moves each pod to a node that has room for it. A pod that
    /// finds none comes back with its node, unless that is one of the `provisioned` nodes.
    pub(super) fn play(
        &mut self,
        cluster: &mut ClusterState,
        nodes: &[&str],
        provisioned: &BTreeSet<String>,
        now: Time,
    ) {
        let mut destinations = BTreeMap::<String, Option<String>>::new();
        {
            let snapshot = snapshot::take(cluster, now);
            let nodes: Vec<_> = nodes.iter().filter_map(|name| snapshot.node(name)).collect();
            let mut room = Room::new(&snapshot);
            let departure = self.add_batch(&snapshot, &mut room, &nodes);
            for (moving, destination) in room.destinations(&departure) {
                let own_node = Some(moving.node).filter(|node| !provisioned.contains(*node));
                destinations.insert(moving.pod.path(), destination.or(own_node).map(String::from));
            }
        }
        self.assume_room_for(provisioned);

        for &node in nodes {
            let destination = |pod: &Pod| match destinations.get(&pod.path()) {
                Some(destination) => destination.as_deref(),
                None => pod.group.role.stays().then_some(node),
            };
            cluster.pods.relocate(node, destination);
        }
    }

    fn assume_room_for(&mut self, provisioned: &BTreeSet<String>) {
        self.without_room.retain(|pod| !provisioned.contains(&pod.node));
        self.surges_without_room.retain(|pod| !provisioned.contains(&pod.node));
    }

    fn add_batch<'a>(
        &mut self,
        snapshot: &Snapshot<'a>,
        room: &mut Room<'a>,
        nodes: &[&NodeView<'a>],
    ) -> Departure<'a> {
        let mut departure = Departure::default();
        for node in nodes {
            departure.join(Departure::of(room, node));
            for (pod, why) in surge::not_surged(snapshot, node) {
                self.not_surged.push((PodRef::new(pod, node.name), describe_no_surge(why)));
            }
        }
        let mut surged = Vec::new();
        for node in nodes {
            for pod in node.pods().iter().filter(|pod| surge::would_be_surged(snapshot, node, pod)) {
                surged.push((pod, node));
            }
        }
        let is_surged = |pod: &Pod| surged.iter().any(|(other, _)| ptr::eq(*other, pod));

        // The replacements of a surge start first, and so have the first pick of the room.
        let stuck = room.shortage(&[&departure.only(is_surged)]).map(|shortage| shortage.pods).unwrap_or_default();
        for &(pod, node) in &surged {
            if stuck.iter().any(|moving| ptr::eq(moving.pod, pod)) || room.is_only_node_for(pod, node) {
                self.surges_without_room.push(PodRef::new(pod, node.name));
            }
        }
        let Some(shortage) = room.shortage(&[&departure]) else { return departure };
        let is_named = |pod: &Pod| shortage.pods.iter().any(|moving| ptr::eq(moving.pod, pod));
        let mut evicted: Vec<_> = departure.pods().filter(|moving| !is_surged(moving.pod)).collect();
        let (resource, _) = shortage.resource.unwrap_or_default();
        evicted.sort_by_key(|moving| Reverse((is_named(moving.pod), moving.pod.group.needs.requests.get(resource))));
        evicted.truncate(shortage.pods.len().saturating_sub(stuck.len()));
        self.without_room.extend(evicted.iter().map(|moving| PodRef::new(moving.pod, moving.node)));
        departure
    }
}

/// The names of the nodes whose policy provisions room.
pub(super) fn provisioned_nodes(snapshot: &Snapshot) -> BTreeSet<String> {
    let nodes = snapshot.nodes.iter().filter(|node| node.availability().capacity == Capacity::Provision);
    nodes.map(|node| node.name.to_owned()).collect()
}

/// The namespaces and names of the PodDisruptionBudgets that have pods, all of which would get a replacement first. Such a
/// budget lets its pods go, although it allows no eviction now.
pub fn pdbs_opened_by_surge(cluster: &ClusterState, now: Time) -> BTreeSet<(String, String)> {
    let snapshot = snapshot::take(cluster, now);
    let mut opened = BTreeSet::new();
    for (key, pdb) in cluster.pdbs.iter().filter(|(_, pdb)| pdb.never_allows) {
        let pods = snapshot.nodes.iter().flat_map(|node| node.pods().iter().map(move |pod| (node, pod)));
        let mut covered = pods.filter(|(_, pod)| pdb.scope.covers(&pod.group.namespace, &pod.group.labels)).peekable();
        if covered.peek().is_some() && covered.all(|(node, pod)| surge::opens(&snapshot, node, pod, pdb)) {
            opened.insert(key.clone());
        }
    }
    opened
}
