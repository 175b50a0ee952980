//! The rules of a drain, which the controller and the apiserver must apply alike.
//!
//! Pods, PodDisruptionBudgets (PDBs) and a policy's [`DrainRules`] go in. What comes out is whether a pod is evicted,
//! stays on the node or blocks the drain.

mod pdb;
mod pod;
mod rules;

pub use pdb::{guards_only_unready_pods, lets_unready_go, refused_by_budget};
pub use pod::{DO_NOT_DISRUPT, Role, controller, ignores_cordon, is_critical, is_finished, is_ready, protected_until};
pub use rules::{DrainRules, Protection};

/// How the types of the conditions begin that a shadow gets when a drain has evicted every other pod and is still blocked.
/// Each stands for one thing that blocked the drain, so that the next attempt does not evict the other pods again.
pub const DRAINED_IN_VAIN_PREFIX: &str = "DrainedInVain-";
