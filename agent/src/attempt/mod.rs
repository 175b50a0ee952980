//! The agent's decisions that are the same for every kind of host: the drain, the commit, the reboot and the reports.
//!
//! [`Orders`] and the host's state go into [`Agent::next`], and one [`Action`] comes out. [`Agent::learn`] takes the
//! action's [`Outcome`]. There is no I/O here, and a [`Driver`](crate::driver::Driver) chooses the host's commands.
//!
//! Decisions rest on what the host shows at the moment. What must outlive a crash is in the shadow's status or on the
//! Node.

mod action;
mod agent;
mod orders;
mod rate;
mod reporter;
mod round;
mod state;

pub use action::{Action, Outcome};
pub use agent::Agent;
pub use orders::{OperationOrders, Orders, Timing};

#[cfg(test)]
mod tests;
