//! The controller: it watches the cluster, asks the planner what to do, and does it.
//!
//! This crate is internal; its Rust interface may change in any release.

mod cache;
mod default_policy;
mod gates;
mod hooks;
mod lease;
mod machines;
mod metrics;
mod news;
mod pre_delete;
mod runner;
mod settings;
mod writer;

pub use runner::run;
pub use settings::Settings;
