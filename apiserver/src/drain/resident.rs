//! What a drain knows of one pod, and of a refusal to evict it.

use models::{drain::Role, shadow::BudgetRef, time::Time};

/// A pod that must leave.
#[derive(Clone, Debug)]
pub struct Resident {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// What it is.
    pub role: Role,
    /// Whether others may need it in order to stop.
    pub critical: bool,
    /// Whether its replacement may come straight back.
    pub ignores_cordon: bool,
    /// The budget that covers it.
    pub budget: Option<BudgetRef>,
    /// What that budget allows, if the pod is Ready. Kubernetes may let other pods go whatever it allows.
    pub allowance: Option<Allowance>,
    /// Whether that budget has no Ready pod at all.
    pub none_is_ready: bool,
    /// Why it must not be evicted, worded to follow "it".
    pub forbidden: Option<String>,
    /// If it is stopping: the end of its grace period.
    pub stops_by: Option<Time>,
}

/// How many evictions a budget allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// So many now, and more as replacements become Ready.
    Now(usize),
    /// None, even with every pod Ready. An operator that owns such a budget may move a pod when it sees a try.
    Never,
}

/// Why an eviction was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Who refused it.
    pub by: Refuser,
    /// The API server's words.
    pub message: String,
}

/// Who can refuse an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refuser {
    /// The pod's budget is spent. That passes by itself, unlike most other causes.
    Budget,
    /// The pod's namespace is being deleted, which deletes the pod too.
    TerminatingNamespace,
    /// An admission webhook, RBAC, or the policy.
    Other,
}

impl Resident {
    /// Its namespace and name, as messages show them.
    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The name of what would stand in the way if its eviction were refused: its budget, or else the pod itself.
    /// A budget that has been edited is another obstacle.
    pub(super) fn obstacle(&self) -> String {
        match &self.budget {
            Some(budget) => format!("budget {}/{} (generation {})", budget.namespace, budget.name, budget.generation),
            None => format!("pod {}", self.path()),
        }
    }
}
