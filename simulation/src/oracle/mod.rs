//! The oracles: checks that take a history of plain facts about a cluster, and return the promises that it breaks.
//!
//! The oracles use nothing of the operator, not even its types, so that a mistake in the operator cannot hide itself.
//! The whole-fleet simulation and the sandbox's observer both record a [`History`] as things happen, and call
//! [`History::review`] at the end.
//!
//! | Oracle, as printed | File |
//! |---|---|
//! | `limit` | `limit.rs` |
//! | `only when allowed` | `allowed.rs`, `admission.rs` |
//! | `canary` | `canary.rs` |
//! | `reboot canary`, `reboots stop` | `reboots.rs` |
//! | `contained` | `contained.rs` |
//! | `late rollback` | `rollback.rs` |
//! | `good release`, `halt stands` | `halts.rs` |

mod admission;
mod allowed;
mod attempts;
mod canary;
mod contained;
mod halts;
mod history;
mod json;
mod limit;
mod policy;
mod reboots;
mod review;
mod rollback;
mod schedule;
mod timeline;
mod violation;

#[cfg(test)]
mod tests;

pub use history::{AdmittedAttempt, History, Node, OtherCluster, Release, Request, RollbackOf, RollbackRequest};
pub use policy::{Policy, is_pause_in_force};
pub use timeline::Timeline;
pub use violation::Violation;
