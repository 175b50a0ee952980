//! What a drain knows of one pod, and of a refusal to evict it. `node_pods.rs` builds the pods, and `decide/` reads
//! them.

use models::{drain::Role, shadow::BudgetRef, time::Time};

/// The position of a pod in `DrainState::pods`. It is valid for one round, since each round lists the pods again.
pub type PodIndex = usize;

/// A pod that must leave the node.
#[derive(Clone, Debug)]
pub struct PodToEvict {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
    /// What kind of workload the pod belongs to.
    pub role: Role,
    /// Whether the pod is system-critical, so that other pods may need it in order to stop.
    pub critical: bool,
    /// Whether the pod's replacement may come straight back to the cordoned node.
    pub ignores_cordon: bool,
    /// The PodDisruptionBudget (PDB) that covers the pod.
    pub pdb: Option<BudgetRef>,
    /// What the PDB allows, if the pod is Ready. Kubernetes may evict a pod that is not Ready whatever the PDB allows.
    pub pdb_allowance: Option<PdbAllowance>,
    /// Whether the PDB has no Ready pod at all.
    pub pdb_has_no_ready_pod: bool,
    /// Why the drain must not even try to evict the pod, worded to follow "it".
    pub forbidden: Option<String>,
    /// The end of the pod's grace period, if the pod is stopping.
    pub stops_by: Option<Time>,
}

impl PodToEvict {
    /// The pod's namespace and name, as messages show them.
    pub(super) fn namespaced_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The refusal that the drain gives itself, with no request, if the pod must not be evicted.
    pub(super) fn forbidden_refusal(&self) -> Option<Refusal> {
        let reason = self.forbidden.as_ref()?;
        Some(Refusal { by: RefusedBy::Other, message: format!("it {reason}") })
    }

    /// The name of what would stand in the way if the eviction were refused: the pod's PDB, or else the pod itself.
    /// The name includes the PDB's generation, so that an edited PDB counts as another obstacle.
    pub(super) fn obstacle(&self) -> String {
        match &self.pdb {
            Some(pdb) => format!("PodDisruptionBudget {}/{} (generation {})", pdb.namespace, pdb.name, pdb.generation),
            None => format!("pod {}", self.namespaced_name()),
        }
    }
}

/// How many evictions a PodDisruptionBudget allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PdbAllowance {
    /// The PDB allows this many evictions at present, and more as replacements become Ready.
    Now(usize),
    /// The PDB allows none, even with every pod Ready. An operator that owns such a PDB may move a pod itself when
    /// it sees an eviction being tried.
    Never,
}

/// Why an eviction was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// What refused the eviction.
    pub by: RefusedBy,
    /// The message of kube-apiserver.
    pub message: String,
}

/// What can refuse an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusedBy {
    /// The pod's PodDisruptionBudget allows no disruption. That passes by itself, unlike most other causes.
    Pdb,
    /// The pod's namespace is being deleted, which deletes the pod too.
    TerminatingNamespace,
    /// An admission webhook, RBAC, or the UpdatePolicy.
    Other,
}
