//! What the cache holds. [`Change`]s go in, and the control loop reads the result.

use std::collections::BTreeSet;

use models::policy::{UpdatePolicy, UpdatePolicySpec};
use planner::{ClusterState, Impact};

/// Changes the cache, and returns what that means for the last plan.
///
/// The control loop owns the cache, so other tasks send it their changes as closures.
pub(crate) type Change = Box<dyn FnOnce(&mut Cache) -> Impact>;

pub(crate) fn no_change() -> Change {
    Box::new(|_| Impact::None)
}

/// A change that any node may be waiting for. `change` returns whether it has changed anything.
pub(crate) fn urgent_change(change: impl FnOnce(&mut Cache) -> bool + 'static) -> Change {
    Box::new(|cache| Impact::Urgent.if_changed(change(cache)))
}

pub(crate) struct Cache {
    pub cluster: ClusterState,
    /// Why there is no ledger to plan with, if there is none.
    pub ledger_fault: Option<LedgerFault>,
    pub default_policy: DefaultPolicy,
    /// Whether the last plan depends on any workload.
    pub plan_reads_workloads: bool,
    /// The watches that have not finished their first list.
    unsynced: BTreeSet<&'static str>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum LedgerFault {
    Missing,
    Unreadable(String),
}

/// The policy named `default`.
pub(crate) struct DefaultPolicy {
    /// The policy as the API server has it, if it exists.
    pub stored: Option<UpdatePolicy>,
    /// Whether the stored spec has fields that `stored` has no place for. The settings never call for those.
    pub has_other_fields: bool,
    /// The spec that the settings call for, or `None` if they turn the default policy off.
    pub wanted: Option<UpdatePolicySpec>,
}

impl Cache {
    pub fn new(cluster: ClusterState, wanted_default_policy: Option<UpdatePolicySpec>) -> Self {
        Self {
            cluster,
            ledger_fault: Some(LedgerFault::Missing),
            default_policy: DefaultPolicy { stored: None, has_other_fields: false, wanted: wanted_default_policy },
            plan_reads_workloads: false,
            unsynced: BTreeSet::new(),
        }
    }

    /// Whether every watch that a plan needs has finished its first list.
    pub fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    /// Keeps the cache unsynced until [`Cache::mark_synced`] is called with the same name.
    pub fn require_sync(&mut self, watch: &'static str) {
        self.unsynced.insert(watch);
    }

    pub fn mark_synced(&mut self, watch: &'static str) {
        self.unsynced.remove(watch);
    }
}
