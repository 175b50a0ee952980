//! The view of the whole fleet. The cluster's state goes in, and every node's view comes out, with indexes over them.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    sync::LazyLock,
};

use foldhash::HashMap;
use models::{time::Time, version::Version};

use super::{
    SettledPods,
    node::{self, NodeView, Standing},
    offers::Offers,
    workloads::Workloads,
};
use crate::cluster::{ClusterState, Deployment, Pdb, Pod, PodHealth, Pods, Volumes};

/// The facts that all later stages read.
pub(crate) struct Snapshot<'a> {
    /// The cluster's pods, PDBs, Deployments and volumes must be read through the snapshot's methods, which note that the
    /// plan depends on them.
    pub cluster: &'a ClusterState,
    pub now: Time,
    pub scope: Scope,
    /// The Nodes, managed or not, in order of name.
    ///
    /// Of settled nodes that are alike, there is only a representative. So count with `count_nodes`, and in a search read
    /// only what `incremental::class` compares. For anything else there is [`Snapshot::all_nodes`].
    pub nodes: Vec<NodeView<'a>>,
    pub offers: Offers<'a>,
    pub standstill: Option<Standstill<'a>>,
    /// The places in `nodes` of each policy's nodes.
    by_policy: BTreeMap<&'a str, Vec<usize>>,
    /// Every Node, if `nodes` lacks some and they have been needed.
    all_nodes: OnceCell<Vec<NodeView<'a>>>,
    settled_pods: &'a SettledPods,
    /// Whether this pass has looked at the cluster's workloads, other than through a node.
    has_read_workloads: Cell<bool>,
    /// Counting the workloads visits every pod that is not Ready, so it is done only in a pass that needs them.
    workloads: OnceCell<Workloads<'a>>,
    /// For each Deployment, its Ready pods, each with the place of its node in `all_nodes`. Only a pass with a surge needs them.
    ready_replicas: OnceCell<HashMap<&'a str, Vec<(usize, &'a Pod)>>>,
    /// For each placeholder Job, the places of its pods' nodes. Only a pass that provisions room needs them.
    placeholders: OnceCell<HashMap<&'a str, Vec<usize>>>,
}

/// Which of the snapshot's nodes a pass makes decisions for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Fleet,
    /// Only the nodes that hold a slot.
    Slots,
}

/// The nodes of a snapshot that leaves out settled ones.
pub(crate) struct Selection<'a> {
    pub nodes: BTreeMap<&'a str, Standing>,
    /// The pods of all settled nodes, also of the representatives.
    pub settled_pods: &'a SettledPods,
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
    static NONE: LazyLock<SettledPods> = LazyLock::new(SettledPods::default);
    with_nodes(cluster, now, node::all(cluster, now), &NONE)
}

/// Does the same for some of the nodes.
pub(crate) fn take_some<'a>(cluster: &'a ClusterState, now: Time, selection: &Selection<'a>) -> Snapshot<'a> {
    let names = selection.nodes.iter().map(|(name, standing)| (*name, *standing));
    with_nodes(cluster, now, node::some(cluster, now, names), selection.settled_pods)
}

fn with_nodes<'a>(
    cluster: &'a ClusterState,
    now: Time,
    nodes: Vec<NodeView<'a>>,
    settled_pods: &'a SettledPods,
) -> Snapshot<'a> {
    let mut by_policy = BTreeMap::<_, Vec<_>>::new();
    for (index, node) in nodes.iter().enumerate() {
        if let Some(policy) = node.policy {
            by_policy.entry(policy.name.as_str()).or_default().push(index);
        }
    }
    let offers = Offers::of(&nodes);
    Snapshot {
        cluster,
        now,
        scope: Scope::Fleet,
        nodes,
        offers,
        standstill: standstill(cluster),
        by_policy,
        all_nodes: OnceCell::new(),
        settled_pods,
        has_read_workloads: Cell::new(false),
        workloads: OnceCell::new(),
        ready_replicas: OnceCell::new(),
        placeholders: OnceCell::new(),
    }
}

fn find<'n, 'a>(nodes: &'n [NodeView<'a>], name: &str) -> Option<&'n NodeView<'a>> {
    let index = nodes.binary_search_by(|node| node.name.cmp(name)).ok()?;
    Some(&nodes[index])
}

fn standstill(cluster: &ClusterState) -> Option<Standstill<'_>> {
    if let Some(mistake) = &cluster.fleet.mistake {
        return Some(Standstill::BadValues(mistake));
    }
    cluster.pods.counts().has_old_controller().then_some(Standstill::OldController)
}

impl<'a> Snapshot<'a> {
    /// The node of this name. One that has an operation, or that the ledger names, is never left out as settled.
    pub fn node(&self, name: &str) -> Option<&NodeView<'a>> {
        find(&self.nodes, name)
    }

    /// The node of this name, even if it is settled.
    pub fn any_node(&self, name: &str) -> Option<&NodeView<'a>> {
        self.node(name).or_else(|| find(self.all_nodes(), name))
    }

    /// Every Node, the settled ones too. That costs time for each. Never index a `PerNode` with these views, since that
    /// would read the entry of another node.
    pub fn all_nodes(&self) -> &[NodeView<'a>] {
        let cluster = self.cluster_for_workloads();
        if self.nodes.len() == cluster.nodes.len() {
            return &self.nodes;
        }
        self.all_nodes.get_or_init(|| node::all(cluster, self.now))
    }

    /// Those of [`Snapshot::nodes`] that a policy governs.
    pub fn nodes_in<'s>(&'s self, policy: &str) -> impl Iterator<Item = &'s NodeView<'a>> + use<'s, 'a> {
        let indexes = self.by_policy.get(policy).map_or(&[][..], Vec::as_slice);
        indexes.iter().map(|index| &self.nodes[*index])
    }

    /// Those of a policy's nodes that count toward a release, which Linux nodes never do.
    pub fn bottlerocket_nodes_in<'s>(&'s self, policy: &str) -> impl Iterator<Item = &'s NodeView<'a>> + use<'s, 'a> {
        self.nodes_in(policy).filter(|node| !node.object.is_linux)
    }

    /// Whether this pass makes decisions for the node.
    pub fn is_in_scope(&self, node: &NodeView) -> bool {
        self.scope == Scope::Fleet || node.has_slot()
    }

    /// The nodes that this pass makes decisions for, in order of name.
    pub fn nodes_in_scope(&self) -> impl Iterator<Item = &NodeView<'a>> {
        self.nodes.iter().filter(|node| self.is_in_scope(node))
    }

    pub fn workloads(&self) -> &Workloads<'a> {
        self.workloads.get_or_init(|| Workloads::of(self.cluster_for_workloads()))
    }

    pub fn pods(&self) -> &'a Pods {
        &self.cluster_for_workloads().pods
    }

    pub fn settled_pods(&self) -> &'a SettledPods {
        self.has_read_workloads.set(true);
        self.settled_pods
    }

    pub fn pdbs(&self) -> &'a BTreeMap<(String, String), Pdb> {
        &self.cluster_for_workloads().pdbs
    }

    pub fn deployments(&self) -> &'a BTreeMap<String, Deployment> {
        &self.cluster_for_workloads().deployments
    }

    pub fn volumes(&self) -> &'a Volumes {
        &self.cluster_for_workloads().volumes
    }

    /// Whether any decision so far has depended on a pod, a PDB, a Deployment, a DaemonSet or a volume.
    pub fn has_read_workloads(&self) -> bool {
        self.has_read_workloads.get() || self.nodes.iter().any(|node| node.has_read_pods.get())
    }

    fn cluster_for_workloads(&self) -> &'a ClusterState {
        self.has_read_workloads.set(true);
        self.cluster
    }

    /// The Ready pods of the Deployment with this key, each with its node. Detached pods are among them.
    pub fn ready_replicas(&self, deployment: &str) -> impl Iterator<Item = (&NodeView<'a>, &'a Pod)> {
        let by_deployment = self.ready_replicas.get_or_init(|| {
            let mut by_deployment = HashMap::<_, Vec<_>>::default();
            for node in self.all_nodes() {
                for pod in node.pods().iter().filter(|pod| pod.health == PodHealth::Ready) {
                    if let Some(deployment) = pod.group.deployment.as_deref() {
                        by_deployment.entry(deployment).or_default().push((node.index, pod));
                    }
                }
            }
            by_deployment
        });
        by_deployment.get(deployment).into_iter().flatten().map(|&(index, pod)| (&self.all_nodes()[index], pod))
    }

    /// The node of each pod of a placeholder Job that has one, and is not terminating.
    pub fn nodes_of_placeholders(&self, job: &str) -> impl Iterator<Item = &NodeView<'a>> {
        let by_job = self.placeholders.get_or_init(|| {
            let mut by_job = HashMap::<_, Vec<_>>::default();
            for node in self.all_nodes() {
                for pod in node
                    .pods()
                    .iter()
                    .filter(|pod| pod.group.belongs_to_operator && pod.health != PodHealth::Terminating)
                {
                    if let Some((_, job)) = pod.group.workload.split_once("/Job/") {
                        by_job.entry(job).or_default().push(node.index);
                    }
                }
            }
            by_job
        });
        by_job.get(job).into_iter().flatten().map(|&index| &self.all_nodes()[index])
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
