//! The controller's copy of the cluster. Watch events and the answers to the controller's own writes go in, and the
//! planner's `ClusterState` comes out. Nothing here does I/O.

mod cached;
mod kinds;
mod pods;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use cached::{Cached, changes};
pub(crate) use pods::{PODS, pod_changes};
pub(crate) use state::{Cache, Change, LedgerFault, no_change, urgent_change};
