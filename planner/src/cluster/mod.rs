//! The planner's input. Kubernetes objects go in, and come out reduced to the fields that a decision needs.
//!
//! The controller keeps one [`ClusterState`] up to date from its watches. The plugin builds one from lists.

mod cursor;
mod deployment;
mod gate;
mod hook;
mod ledger;
mod machines;
mod needs;
mod node;
mod operation;
mod pdb;
mod placement;
mod pod;
mod pod_counts;
mod pod_detail;
mod pod_group;
mod pods;
mod policy;
pub(crate) mod resources;
mod settings;
mod shadow;
mod state;
#[cfg(test)]
mod tests;
mod tracked;
mod volumes;

pub use deployment::Deployment;
pub use gate::{ClusterReading, Gate, GateReading, Reading};
pub use hook::{HookRefusal, HookRun};
pub use ledger::StoredLedger;
pub use machines::{Machine, MachineName, Machines};
pub(crate) use needs::HostPort;
pub use node::Node;
pub(crate) use node::Remover;
pub use operation::Operation;
pub use pdb::Pdb;
pub(crate) use pdb::PdbKey;
pub(crate) use placement::{NodeSelector, Toleration};
pub(crate) use pod::Pod;
pub(crate) use pod_counts::PodCounts;
pub(crate) use pod_detail::{CRASH_LOOP_GAP, PodHealth};
pub(crate) use pod_group::{PodGroup, STATIC_POD, node_of, workload_of_controller};
pub use pods::Pods;
pub use policy::Policy;
pub use settings::FleetSettings;
pub use shadow::{Shadow, VersionLists};
pub use state::{ClusterState, PlaceholderJob, put};
pub use tracked::Tracked;
pub use volumes::Volumes;
