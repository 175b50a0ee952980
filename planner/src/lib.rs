//! Every decision of the controller, as one pure function. [`plan`] takes the observed [`ClusterState`] and the time, and
//! returns the writes that are due. This crate is internal; its interface may change in any release.
//!
//! One call of [`plan`] is a *pass* through seven stages. Each stage imports only earlier ones:
//!
//! | Stage | Answers |
//! |---|---|
//! | `snapshot` | Which shadow, policy and pods does each node have, and which phase is its update in? |
//! | `analysis` | Has a release harmed a node or a workload? |
//! | `rollout` | Is a release halted? Has its canary passed? Which nodes roll back? |
//! | `eligibility` | Which update or operation is a node due, and does anything block it? |
//! | `lifecycle` | What is the next step of each node that holds a slot? |
//! | `scheduler` | Which eligible nodes get a slot, which download, and which wait? |
//! | `render` | Which writes carry that out, and what do the statuses say? |
//!
//! `availability` is no stage. It answers the later stages' questions about room for pods, and about surges.
//!
//! [`Impact`] says whether a change needs a pass at all. A [`Planner`] makes the same plans as [`plan`], but leaves out the
//! nodes for which nothing has changed.
//!
//! A plan never relies on one of its own writes having succeeded, and every write is conditional on the version of the
//! object that it was planned from. So any write may be lost, and the controller's caches may be stale in any mix.

mod analysis;
pub mod audit;
mod availability;
pub mod cluster;
mod eligibility;
#[cfg(test)]
mod fixture;
pub mod forecast;
mod impact;
mod incremental;
pub mod lateness;
mod ledger_draft;
mod lifecycle;
mod pipeline;
mod plan;
mod render;
mod rollout;
mod scheduler;
mod snapshot;
mod timed;

pub use analysis::rollback::is_rolled_back;
pub use cluster::ClusterState;
pub use impact::Impact;
pub use incremental::Planner;
pub use pipeline::plan;
pub use plan::{PlaceholderSpec, Plan, PodRef, Silence, SlotsPlan, Write};
pub use render::{
    advice_to_manage, describe_fields_not_applied, describe_pause, describe_stop, halt_cause, without_ledger,
};
pub use snapshot::POLICY_LOST;
