//! Everything that a plan is made from, in one struct. The controller's watches fill it, and the planner reads it.

use std::collections::{BTreeMap, BTreeSet};

use models::{names, policy::ClusterSpec, shadow::BottlerocketShadowStatus};

use super::{
    ClusterReading, Deployment, FleetSettings, Gate, GateReading, HookRefusal, HookRun, Machines, Node, Operation, Pdb,
    Pods, Policy, Shadow, StoredLedger, Tracked, VersionLists, Volumes, cursor::Cursor,
};

/// The observed state of the cluster.
#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    /// The controller's settings that hold across all policies.
    pub fleet: FleetSettings,
    /// The ledger, as it was last read.
    pub ledger: StoredLedger,
    /// Why the last write to the ledger failed, if it did.
    pub ledger_error: Option<String>,
    /// The UpdatePolicies, by name.
    pub policies: BTreeMap<String, Policy>,
    /// All Nodes, managed or not, by name. Nodes and shadows are boxed, since a `BTreeMap` that is filled in order leaves
    /// half of its places empty.
    pub nodes: Tracked<String, Box<Node>>,
    /// Each shadow, or the reason why it cannot be read, by the shadow's name.
    pub shadows: Tracked<String, Result<Box<Shadow>, String>>,
    /// Each NodeOperation, or the reason why it cannot be read, by the name of its node.
    pub operations: Tracked<String, Result<Operation, String>>,
    /// The lists of versions that [`ClusterState::store_shadow`] lets the shadows share.
    pub version_lists: VersionLists,
    /// The pods that have not finished.
    pub pods: Pods,
    /// The names of the CSI drivers that are registered on a node, by node.
    pub csi_drivers: BTreeMap<String, Vec<String>>,
    /// How many pods each DaemonSet should have, by `namespace/DaemonSet/name`.
    pub daemon_sets: BTreeMap<String, u32>,
    /// The PodDisruptionBudgets, by namespace and name.
    pub pdbs: BTreeMap<(String, String), Pdb>,
    /// The bound PersistentVolumes.
    pub volumes: Volumes,
    /// The Deployments, by [`Deployment::key`]. They are known only while the chart's `surge.enabled` is on.
    pub deployments: BTreeMap<String, Deployment>,
    /// The Jobs of placeholder pods, by name.
    pub placeholders: BTreeMap<String, PlaceholderJob>,
    /// The names of the suspended CronJobs that a policy may use as hooks.
    pub hook_templates: BTreeSet<String>,
    /// The hooks' Jobs, by name.
    pub hooks: BTreeMap<String, HookRun>,
    /// The hooks' Jobs that could not be created, by name.
    pub refused_hooks: BTreeMap<String, HookRefusal>,
    /// The last reading of each gate.
    pub gates: BTreeMap<Gate, GateReading>,
    /// The last reading of each policy in another cluster.
    pub clusters: BTreeMap<ClusterSpec, ClusterReading>,
    /// The Cluster API Machines, if that integration is on.
    pub machines: Option<Machines>,
    /// The IDs of the slots whose Node this process has released or found gone. Only such a slot may be freed.
    pub released_slots: BTreeSet<String>,
    /// The IDs of the slots whose NodeOperation this process has found to be gone.
    pub gone_operations: BTreeSet<String>,
    /// The operator's namespace. Only the commands in advice need it.
    pub namespace: String,
    /// The ID of this installation. A request to decommission counts only if it names this ID.
    pub installation: String,
}

/// The state of a Job of placeholder pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlaceholderJob {
    /// The Job has all its pods, or is about to.
    Whole,
    /// One of its pods has been preempted or evicted, or has failed. The Job replaces none.
    HasLostPod,
}

/// Stores a value, and returns whether it differs from the one that was there.
pub fn put<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: V) -> bool {
    let changed = map.get(&key) != Some(&value);
    map.insert(key, value);
    changed
}

impl ClusterState {
    /// Stores a shadow, and returns whether it differs from the one that was there.
    pub fn store_shadow(&mut self, name: String, mut shadow: Result<Shadow, String>) -> bool {
        if let Ok(shadow) = &mut shadow {
            self.version_lists.share(shadow);
        }
        self.shadows.put(name, shadow.map(Box::new))
    }

    /// Stores a Node, and returns whether it differs from the one that was there.
    pub fn store_node(&mut self, name: String, node: Node) -> bool {
        // Most changes to a Node are the kubelet's heartbeats. The version is copied first, so that a new version alone
        // does not count as a change.
        if let Some(cached) = self.nodes.map.get_mut(&name) {
            cached.resource_version.clone_from(&node.resource_version);
        }
        self.nodes.put(name, Box::new(node))
    }

    /// The nodes whose Node, shadow, operation or pods have changed since the last call, or whose Machine has begun to go.
    /// Returns `None` if any node may have changed, as after a new list of pods.
    pub(crate) fn take_changed_nodes(&mut self) -> Option<BTreeSet<String>> {
        let shadows = self.shadows.log.take();
        let by_node = [
            self.nodes.log.take(),
            self.operations.log.take(),
            self.pods.log.take(),
            self.take_nodes_of_lost_machines(),
        ];
        let mut nodes: BTreeSet<String> =
            shadows?.iter().filter_map(|name| name.strip_prefix(names::SHADOW_PREFIX)).map(String::from).collect();
        for changed in by_node {
            nodes.append(&mut changed?);
        }
        Some(nodes)
    }

    fn take_nodes_of_lost_machines(&mut self) -> Option<BTreeSet<String>> {
        let Some(machines) = &mut self.machines else { return Some(BTreeSet::new()) };
        let mut lost = machines.known.log.take()?;
        lost.retain(|name| !machines.is_in_service(name));
        if lost.is_empty() {
            return Some(BTreeSet::new());
        }
        let nodes = self.nodes.iter().filter(|(_, node)| node.machine.as_ref().is_some_and(|name| lost.contains(name)));
        Some(nodes.map(|(name, _)| name.clone()).collect())
    }

    /// Every Node in order of name, with its shadow if that can be read.
    pub fn nodes_with_shadows(&self) -> impl Iterator<Item = (&String, &Node, Option<&Shadow>)> {
        let mut shadows = Cursor::new(&self.shadows);
        self.nodes.iter().map(move |(name, node)| {
            // The next shadow is nearly always the node's, and then its name need not be built.
            let next = shadows.next_if(|shadow_name| shadow_name.strip_prefix(names::SHADOW_PREFIX) == Some(name));
            let stored = next.or_else(|| shadows.get(&names::shadow_name(name)));
            (name, &**node, stored.and_then(|shadow| shadow.as_deref().ok()))
        })
    }

    /// The shadow of a node, if it has one that can be read.
    pub fn shadow(&self, node: &str) -> Option<&Shadow> {
        self.shadows.get(&names::shadow_name(node))?.as_deref().ok()
    }

    /// The status of a node's shadow.
    pub fn status(&self, node: &str) -> Option<&BottlerocketShadowStatus> {
        self.shadow(node)?.status.as_ref()
    }

    /// The operation of a node, if it has one that can be read.
    pub fn operation(&self, node: &str) -> Option<&Operation> {
        self.operations.get(node)?.as_ref().ok()
    }

    /// Every operation that can be read, with the name of its node.
    pub fn readable_operations(&self) -> impl Iterator<Item = (&String, &Operation)> {
        self.operations.iter().filter_map(|(name, operation)| Some((name, operation.as_ref().ok()?)))
    }

    /// Forgets what this process has found out about slots that the ledger has dropped.
    pub fn forget_freed_slots(&mut self) {
        let slots = &self.ledger.ledger.slots;
        let is_held = |id: &String| slots.values().any(|slot| slot.id == *id);
        self.released_slots.retain(is_held);
        self.gone_operations.retain(is_held);
    }

    /// The status of every shadow that has one.
    pub fn statuses(&self) -> impl Iterator<Item = &BottlerocketShadowStatus> {
        self.shadows.values().flatten().filter_map(|shadow| shadow.status.as_ref())
    }

    /// Whether the chart, the pre-delete hook or the plugin has asked to decommission the operator.
    pub fn is_decommissioning(&self) -> bool {
        self.fleet.decommission || self.ledger.decommission.as_ref() == Some(&self.installation)
    }
}
