//! The rules of a drain, which the controller and the apiserver must apply alike.
//!
//! Pods, PodDisruptionBudgets (PDBs) and a policy's [`DrainRules`] go in. What comes out is whether a pod is evicted,
//! stays on the node or blocks the drain.

mod pdb;
mod pod;
mod rules;

pub use pdb::{guards_only_unready_pods, lets_unready_go, refused_by_budget};
pub use pod::{DO_NOT_DISRUPT, Role, controller, ignores_cordon, is_critical, is_finished, is_ready, protected_until};
pub use rules::DrainRules;

/// The type of the condition that a shadow gets when a drain has evicted every other pod and is still blocked. The
/// condition's message lists what blocked the drain, so that the next attempt does not evict the other pods again.
pub const MOVED_IN_VAIN: &str = "DrainedInVain";
