//! The room on the cluster's nodes. A pod goes in, and the nodes that could take its replacement come out.
//!
//! This checks what kube-scheduler's filters check first: requests, the count of pods, taints, node affinity, host ports and
//! the nodes that a volume can reach. It leaves out pod affinity, topology spread and the like, so it may find room where
//! the scheduler finds none, but never the reverse.
//!
//! Everything is worked out on demand and kept for the pass, so a cluster with room to spare costs little.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, btree_map},
    sync::Arc,
};

use foldhash::HashMap;

use crate::{
    cluster::{
        HostPort, Node, NodeSelector, Pod, PodGroup, PodHealth, Toleration,
        resources::{PODS, Requests, STANDARD, Standard},
    },
    snapshot::{NodeView, Snapshot},
};

/// What a pod needs of a node. The scheduler cannot tell apart two pods of the same shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape<'a> {
    pub requests: &'a Requests,
    pub priority: i32,
    pub host_ports: &'a [HostPort],
    pub placement: Placement<'a>,
}

/// What rules nodes out, whatever runs on them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placement<'a> {
    pub tolerations: &'a [Toleration],
    pub selectors: Vec<&'a NodeSelector>,
}

/// The place of a shape in its [`Room`].
pub(super) type ShapeId = usize;

/// A node that has room for this many pods of some shape.
#[derive(Clone, Copy)]
pub(super) struct Host {
    /// The node's place among all nodes, in order of name.
    pub node: usize,
    pub copies: u64,
}

/// The search for the hosts of one shape. It goes on from where it stopped whenever more hosts are wanted.
struct Search<'a> {
    shape: Shape<'a>,
    /// The place of the shape's placement in [`Room::allowed`].
    allowed: usize,
    visited: usize,
    hosts: Vec<Host>,
    /// How many of the visited nodes run out of each resource first.
    scarce: HashMap<&'a str, usize>,
    /// Up to two of the allowed nodes that are large enough for the shape when they are empty, once they have been needed.
    large_enough: Option<Vec<&'a str>>,
}

/// The search for the nodes that one placement allows. Many shapes share it.
#[derive(Default)]
struct Allowed {
    visited: usize,
    nodes: Vec<usize>,
}

pub(crate) struct Room<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    /// The nodes that some search has reached, in order of name. The snapshot's views would not do, since settled nodes
    /// have none.
    nodes: Vec<(&'a str, &'a Node)>,
    further_nodes: btree_map::Iter<'a, String, Box<Node>>,
    searches: Vec<Search<'a>>,
    by_shape: HashMap<Shape<'a>, ShapeId>,
    /// Replicas share one group, so its address identifies it.
    by_group: HashMap<*const PodGroup, ShapeId>,
    allowed: Vec<Allowed>,
    by_placement: HashMap<Placement<'a>, usize>,
    /// What is free on a node, by its place and by the priority of the pod that asks.
    free: HashMap<(usize, i32), Standard>,
    /// The extended resources that some node offers.
    offered: OnceCell<BTreeSet<&'a str>>,
}

impl<'a> Room<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        Self {
            snapshot,
            nodes: Vec::new(),
            further_nodes: snapshot.cluster.nodes.iter(),
            searches: Vec::new(),
            by_shape: HashMap::default(),
            by_group: HashMap::default(),
            allowed: Vec::new(),
            by_placement: HashMap::default(),
            free: HashMap::default(),
            offered: OnceCell::new(),
        }
    }

    pub(super) fn shape_id(&mut self, pod: &'a Pod) -> ShapeId {
        *self.by_group.entry(Arc::as_ptr(&pod.group)).or_insert_with(|| {
            let needs = &pod.group.needs;
            let selectors = self.snapshot.volumes().selectors_for(&pod.group);
            let shape = Shape {
                requests: &needs.requests,
                priority: needs.priority,
                host_ports: &needs.host_ports,
                placement: Placement { tolerations: &needs.tolerations, selectors },
            };
            *self.by_shape.entry(shape.clone()).or_insert_with(|| {
                let allowed = *self.by_placement.entry(shape.placement.clone()).or_insert_with(|| {
                    self.allowed.push(Allowed::default());
                    self.allowed.len() - 1
                });
                let scarce = HashMap::default();
                self.searches.push(Search {
                    shape,
                    allowed,
                    visited: 0,
                    hosts: Vec::new(),
                    scarce,
                    large_enough: None,
                });
                self.searches.len() - 1
            })
        })
    }

    pub(super) fn shape(&self, id: ShapeId) -> &Shape<'a> {
        &self.searches[id].shape
    }

    /// Whether a pod of this shape names `node`, so that no autoscaler could add another place for it.
    pub(super) fn is_pinned_to(&self, id: ShapeId, node: &NodeView) -> bool {
        self.shape(id).placement.selectors.iter().any(|selector| selector.is_pinned_to(node.name, &node.object.labels))
    }

    /// Whether some other node could run a pod of this shape, if that node were empty and in service.
    pub(super) fn could_run_elsewhere(&mut self, id: ShapeId, node: &NodeView) -> bool {
        if self.searches[id].large_enough.is_none() {
            let requests = self.shape(id).requests;
            let mut large_enough = Vec::new();
            let mut position = 0;
            while large_enough.len() < 2
                && let Some(other) = self.allowed_node(id, position)
            {
                position += 1;
                let (name, object) = self.nodes[other];
                if requests.iter().all(|(resource, amount)| amount <= self.allocatable(object, resource)) {
                    large_enough.push(name);
                }
            }
            self.searches[id].large_enough = Some(large_enough);
        }
        self.searches[id].large_enough.iter().flatten().any(|other| *other != node.name)
    }

    /// Whether no other node of today's cluster could run this pod, even if that node were empty.
    pub fn is_only_node_for(&mut self, pod: &'a Pod, node: &NodeView) -> bool {
        let shape = self.shape_id(pod);
        !self.could_run_elsewhere(shape, node)
    }

    /// The host at `position` among those that have room for a shape, in order of name. `None` if there are no more.
    pub(super) fn host(&mut self, id: ShapeId, position: usize) -> Option<Host> {
        while self.searches[id].hosts.len() <= position {
            let node = self.allowed_node(id, self.searches[id].visited)?;
            self.searches[id].visited += 1;
            if self.takes_pods(node) {
                self.visit(id, node);
            }
        }
        Some(self.searches[id].hosts[position])
    }

    /// The name of the node at this place.
    pub(super) fn name(&self, node: usize) -> &'a str {
        self.nodes[node].0
    }

    /// The resource that most of the nodes which were searched for a shape run out of first.
    pub(super) fn scarcest(&self, id: ShapeId) -> Option<&'a str> {
        let (resource, _) = self.searches[id].scarce.iter().max_by_key(|(resource, nodes)| (**nodes, **resource))?;
        Some(resource)
    }

    /// How much of a resource a pod of this priority can get on a node. It can preempt the pods of a lower priority.
    pub(super) fn free(&mut self, node: usize, resource: &str, priority: i32) -> u64 {
        let (name, object) = self.nodes[node];
        let occupants = || occupants(self.snapshot, name, priority);
        let Some(position) = STANDARD.iter().position(|standard| *standard == resource) else {
            let requested = occupants().map(|pod| pod.group.needs.requests.get(resource));
            return requested.fold(self.allocatable(object, resource), u64::saturating_sub);
        };
        let free = self.free.entry((node, priority)).or_insert_with(|| {
            let mut free = object.standard_resources;
            for pod in occupants() {
                for (left, requested) in free.iter_mut().zip(pod.group.needs.requests.standard) {
                    *left = left.saturating_sub(requested);
                }
            }
            free
        });
        free[position]
    }

    fn visit(&mut self, id: ShapeId, node: usize) {
        let Shape { requests, priority, host_ports, .. } = *self.shape(id);
        let mut copies = u64::MAX;
        let mut scarcest = PODS;
        for (resource, amount) in requests.iter() {
            let fitting = self.free(node, resource, priority) / amount;
            if fitting < copies {
                copies = fitting;
                scarcest = resource;
            }
        }
        if !host_ports.is_empty() && copies > 0 {
            let mut bound =
                occupants(self.snapshot, self.name(node), priority).flat_map(|pod| &pod.group.needs.host_ports);
            copies = u64::from(!bound.any(|port| host_ports.contains(port)));
        } else {
            *self.searches[id].scarce.entry(scarcest).or_default() += 1;
        }
        if copies > 0 {
            self.searches[id].hosts.push(Host { node, copies });
        }
    }

    /// The node at `position` among those that a shape's placement allows. `None` if there are no more.
    fn allowed_node(&mut self, id: ShapeId, position: usize) -> Option<usize> {
        let search = &self.searches[id];
        let allowed = &mut self.allowed[search.allowed];
        while allowed.nodes.len() <= position {
            if allowed.visited == self.nodes.len() {
                let (name, object) = self.further_nodes.next()?;
                self.nodes.push((name, object));
            }
            let (name, object) = self.nodes[allowed.visited];
            if search.shape.placement.allows(name, object) {
                allowed.nodes.push(allowed.visited);
            }
            allowed.visited += 1;
        }
        Some(allowed.nodes[position])
    }

    /// Whether a node takes pods, or will once its update is over. The caller leaves out the nodes that it takes to be away.
    fn takes_pods(&self, node: usize) -> bool {
        let (name, object) = self.nodes[node];
        let is_in_service = object.is_ready() && !object.is_cordoned();
        let has_slot = || self.snapshot.cluster.ledger.ledger.slots.contains_key(name);
        (is_in_service || has_slot()) && !object.is_cordoned_by_another()
    }

    fn allocatable(&self, node: &Node, resource: &str) -> u64 {
        if let Some(position) = STANDARD.iter().position(|standard| *standard == resource) {
            return node.standard_resources[position];
        }
        let offered = self.offered.get_or_init(|| {
            let resources = self.snapshot.cluster.nodes.values().flat_map(|node| &node.resources);
            resources.map(|(name, _)| name.as_str()).collect()
        });
        // A resource that no node lists is counted by something else, such as an extender of the scheduler.
        if offered.contains(resource) { node.allocatable(resource) } else { u64::MAX }
    }
}

impl Placement<'_> {
    fn allows(&self, name: &str, node: &Node) -> bool {
        let is_tolerated = |taint| self.tolerations.iter().any(|toleration| toleration.tolerates(taint));
        node.taints.iter().all(is_tolerated)
            && self.selectors.iter().all(|selector| selector.matches(name, &node.labels))
    }
}

/// The pods of a node whose room a pod of this priority can neither take nor wait a moment for.
fn occupants<'a>(snapshot: &Snapshot<'a>, node: &str, priority: i32) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let pods = snapshot.pods().on(node).iter();
    pods.filter(move |pod| pod.health != PodHealth::Terminating && pod.group.needs.priority >= priority)
}
