//! What PodDisruptionBudgets (PDBs) will say to a node's drain. A node goes in, and the PDB that it would wait for comes
//! out. So nodes are drained together only if their pods can be evicted together.

use std::{hash::BuildHasher, ptr, sync::Arc};

use foldhash::{HashMap, HashMapExt, HashSet, quality::FixedState};
use models::{
    drain::Role,
    shadow::{Cause, Failure},
};

use crate::{
    availability::surge,
    cluster::{Pdb, PdbKey, Pod, PodGroup, PodHealth},
    snapshot::{NodeView, Snapshot},
};

/// Why one of a node's pods cannot be evicted now.
#[derive(Clone, Copy)]
pub(crate) enum DrainObstacle<'a> {
    /// Kubernetes refuses to evict a pod that two PDBs cover.
    TwoPdbs { pod: &'a Pod, first: &'a str, second: &'a str },
    /// The pod's PDB allows no disruption.
    SpentPdb { pod: &'a Pod, name: &'a str, pdb: &'a Pdb },
    /// The last drain failed on something that only trying shows, such as an admission webhook or a pod that never stops.
    LastDrain(&'a Failure),
}

#[derive(Clone, Copy)]
struct NamedPdb<'a> {
    /// The PDB's namespace and name.
    path: &'a (String, String),
    pdb: &'a Pdb,
}

type PdbsByKey<'a> = HashMap<PdbKey, Vec<NamedPdb<'a>>>;

/// The groups whose pods are under two PDBs or under a spent one, by address. Each has a hash of all that the scheduler reads
/// of those PDBs.
#[derive(Clone, Default)]
pub(crate) struct BlockedGroups(HashMap<usize, u64>);

impl BlockedGroups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, pod: &Pod) -> bool {
        self.0.contains_key(&Arc::as_ptr(&pod.group).addr())
    }

    /// The groups that are blocked in only one of the two, or are blocked in different ways.
    pub fn difference(&self, other: &Self) -> Self {
        let both = self.0.iter().chain(&other.0);
        Self(
            both.filter(|(group, _)| self.0.get(group) != other.0.get(group))
                .map(|(group, hash)| (*group, *hash))
                .collect(),
        )
    }
}

/// Finds the PDBs of pods, and counts the evictions that the nodes with a slot will ask of each.
pub(crate) struct PdbIndex<'a> {
    snapshot: &'a Snapshot<'a>,
    by_key: PdbsByKey<'a>,
    /// The groups whose pods may be under two PDBs, or under a spent one. Replicas share one group, so its address
    /// identifies it.
    may_block: HashMap<*const PodGroup, &'a PodGroup>,
    /// The answers of [`PdbIndex::covering`], by group.
    covering: HashMap<*const PodGroup, Vec<NamedPdb<'a>>>,
    /// The evictions that the nodes with a slot will ask for, by the address of the PDB.
    reserved: HashMap<*const Pdb, u32>,
    /// The addresses of the PDBs over workloads that the nodes with a slot have evicted, once that has been asked.
    drained: Option<HashSet<*const Pdb>>,
}

impl<'a> NamedPdb<'a> {
    fn name(self) -> &'a str {
        &self.path.1
    }
}

impl<'a> PdbIndex<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let mut by_key = PdbsByKey::with_capacity(snapshot.pdbs().len());
        for (path, pdb) in snapshot.pdbs() {
            by_key.entry(pdb.key).or_default().push(NamedPdb { path, pdb });
        }
        let mut may_block = HashMap::new();
        for group in snapshot.pods().groups() {
            if may_be_blocked(&by_key, group) {
                may_block.insert(ptr::from_ref(group), group);
            }
        }
        Self { snapshot, by_key, may_block, covering: HashMap::new(), reserved: HashMap::new(), drained: None }
    }

    /// Why one of the node's pods cannot be evicted now, if that is known.
    pub fn obstacle(&mut self, node: &NodeView<'a>) -> Option<DrainObstacle<'a>> {
        let pods = if self.may_block.is_empty() { &[] } else { node.pods() };
        for pod in pods {
            if !self.may_block.contains_key(&Arc::as_ptr(&pod.group)) || pod.is_pending || !must_be_evicted(pod, node) {
                continue;
            }
            let snapshot = self.snapshot;
            match *self.covering(&pod.group) {
                [first, second, ..] => {
                    return Some(DrainObstacle::TwoPdbs { pod, first: first.name(), second: second.name() });
                }
                [only] if refuses(only.pdb, pod) && !surge::opens(snapshot, node, pod, only.pdb) => {
                    return Some(DrainObstacle::SpentPdb { pod, name: only.name(), pdb: only.pdb });
                }
                _ => {}
            }
        }
        // A failure that names a PDB is left out, because the PDB's present state has just been checked.
        let failure = node.last_failure().filter(|failure| failure.budget.is_none())?;
        let was_refused = matches!(failure.cause, Cause::Deferred | Cause::Blocked | Cause::DrainTimedOut);
        was_refused.then_some(DrainObstacle::LastDrain(failure))
    }

    /// Whether an obstacle is a PDB that the nodes with a slot have used up. That passes by itself.
    pub fn is_spent_by_drains(&mut self, obstacle: DrainObstacle) -> bool {
        matches!(obstacle, DrainObstacle::SpentPdb { pdb, .. } if self.is_drained(pdb))
    }

    pub(super) fn blocked_groups(&mut self) -> BlockedGroups {
        let hasher = FixedState::default();
        let mut blocked = BlockedGroups::default();
        for (address, group) in self.may_block.clone() {
            let hash = match *self.covering(group) {
                [first, second, ..] => hasher.hash_one((first.name(), second.name())),
                [only @ NamedPdb { pdb, .. }] if pdb.allowed == 0 => {
                    hasher.hash_one((only.name(), pdb.lets_unready_go, pdb.none_is_ready, self.is_drained(pdb)))
                }
                _ => continue,
            };
            blocked.0.insert(address.addr(), hash);
        }
        blocked
    }

    fn is_drained(&mut self, pdb: &Pdb) -> bool {
        let drained = self.drained.get_or_insert_with(|| drained_pdbs(&self.by_key, self.snapshot));
        !pdb.never_allows && drained.contains(&ptr::from_ref(pdb))
    }

    /// The PDB that this node would have to wait for, because the nodes with a slot need what it allows.
    pub(super) fn contended(&mut self, node: &NodeView) -> Option<&'a str> {
        let evictions = self.evictions(node);
        let is_short = |named: &&NamedPdb| {
            let needed = evictions.iter().filter(|other| ptr::eq(other.pdb, named.pdb)).count() as u32;
            let reserved = self.reserved.get(&ptr::from_ref(named.pdb));
            reserved.is_some_and(|reserved| reserved + needed > named.pdb.allowed)
        };
        let first = evictions.iter().filter(is_short).min_by_key(|named| named.path)?;
        Some(first.name())
    }

    /// Counts the node's evictions as asked for.
    pub(super) fn reserve(&mut self, node: &NodeView) {
        for named in self.evictions(node) {
            *self.reserved.entry(ptr::from_ref(named.pdb)).or_default() += 1;
        }
    }

    /// The PDB of each Ready pod that the node's drain evicts.
    fn evictions(&mut self, node: &NodeView) -> Vec<NamedPdb<'a>> {
        let mut evictions = Vec::new();
        for pod in node.pods().iter().filter(|pod| pod.health == PodHealth::Ready && must_be_evicted(pod, node)) {
            evictions.extend_from_slice(self.covering(&pod.group));
        }
        evictions
    }

    /// The PDBs that cover the group's pods, in order of name.
    fn covering(&mut self, group: &PodGroup) -> &[NamedPdb<'a>] {
        self.covering.entry(ptr::from_ref(group)).or_insert_with(|| {
            let possible = with_same_key(&self.by_key, group);
            let mut found: Vec<_> =
                possible.filter(|named| named.pdb.scope.covers(&group.namespace, &group.labels)).collect();
            found.sort_by_key(|named| named.path);
            found
        })
    }
}

/// The PDBs over the workloads that had a pod on some node with a slot when its drain began.
fn drained_pdbs(by_key: &PdbsByKey, snapshot: &Snapshot) -> HashSet<*const Pdb> {
    let holders = snapshot.cluster.ledger.ledger.slots.keys().filter_map(|name| snapshot.node(name));
    // A node that is in maintenance, or whose attempt has failed, may keep its slot for long, and drains no more.
    let admissions = holders.filter(|node| !node.is_in_maintenance()).filter_map(NodeView::admission);
    let admissions = admissions.filter(|admission| admission.failure.is_none());
    let evicted: HashSet<&String> = admissions.flat_map(|admission| admission.baseline.workloads.keys()).collect();
    let mut pdbs = HashSet::default();
    for group in snapshot.pods().groups().filter(|group| evicted.contains(&group.workload)) {
        let covering =
            with_same_key(by_key, group).filter(|named| named.pdb.scope.covers(&group.namespace, &group.labels));
        pdbs.extend(covering.map(|named| ptr::from_ref(named.pdb)));
    }
    pdbs
}

/// Whether a group's pods may be under two PDBs, or under a spent one. This rules most out without running a selector.
fn may_be_blocked(by_key: &PdbsByKey, group: &PodGroup) -> bool {
    let mut possible = with_same_key(by_key, group);
    let is_first_spent = possible.next().is_some_and(|named| named.pdb.allowed == 0);
    is_first_spent || possible.next().is_some()
}

/// The PDBs that cover a group, and perhaps some that do not.
fn with_same_key<'a>(by_key: &PdbsByKey<'a>, group: &PodGroup) -> impl Iterator<Item = NamedPdb<'a>> {
    group.pdb_keys.iter().filter_map(|key| by_key.get(key)).flatten().copied()
}

fn refuses(pdb: &Pdb, pod: &Pod) -> bool {
    pdb.allowed == 0 && (pod.health == PodHealth::Ready || !pdb.lets_unready_go)
}

/// Whether the drain cannot end without evicting the pod. The operator's own pods stay rather than wait for a PDB.
fn must_be_evicted(pod: &Pod, node: &NodeView) -> bool {
    let role = pod.group.role;
    let may_stay = role.stays() || role == Role::Operator;
    !may_stay && pod.health != PodHealth::Terminating && !node.rules().drain.skips(&pod.group.labels)
}
