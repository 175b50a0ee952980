//! Stage 1: joins the cluster's objects. The [`ClusterState`] goes in, and a [`Snapshot`] with a [`NodeView`] for each
//! node comes out.
//!
//! This is the only stage that decodes how a shadow stores things: its state and flags become a [`Phase`], and its
//! conditions become [`NodeConditions`]. The stage states facts, and decides nothing.
//!
//! [`ClusterState`]: crate::cluster::ClusterState

mod attempt;
mod conditions;
mod download;
mod fleet;
mod linux;
mod node;
mod offers;
mod operation;
mod per_node;
mod pod_problem;
mod policy_index;
mod settled_pods;
mod slot;
#[cfg(test)]
mod tests;
mod work;
mod workloads;

pub(crate) use attempt::{Attempt, Origin, Phase};
pub use conditions::POLICY_LOST;
pub(crate) use conditions::{HeldBack, HeldBackBy, NodeConditions, TriggerState, names as condition_names};
pub(crate) use download::download_failure;
pub(crate) use fleet::{Scope, Selection, Snapshot, Standstill, take, take_some};
pub(crate) use node::{NodeView, Standing, count_nodes};
pub(crate) use per_node::PerNode;
pub(crate) use pod_problem::{PodProblem, last_restart, pod_problem};
pub(crate) use settled_pods::{HealthyPods, NodeFacts, NotablePods, PodReading, SettledPods};
pub(crate) use slot::{Holder, SlotState, slot_state};
pub(crate) use work::Work;
