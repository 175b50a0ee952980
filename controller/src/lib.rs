//! The controller. Its loop, in `control_loop`, has four steps:
//!
//! 1. **Watch.** `watches` keeps the `cache` current, with help from `gates`, `hooks` and `machines`.
//! 2. **Plan.** The crate `planner` turns the cached cluster into writes. Only the holder of the `lease` plans.
//! 3. **Write.** The `writer` sends those writes, each conditional on the version that was planned from.
//! 4. **Report.** `events` publishes what each write means to people, and `metrics` counts the nodes.
//!
//! `runner` starts all of these from the `settings`. This crate is internal; its Rust interface may change in any
//! release.

mod audit;
mod cache;
mod clusters;
mod control_loop;
mod default_policy;
mod events;
mod gates;
mod hooks;
mod lease;
mod machines;
mod metrics;
mod metrics_page;
mod monitoring;
mod pacer;
mod placeholders;
mod poller;
mod pre_delete;
mod prerequisites;
mod runner;
mod settings;
mod silences;
mod steady_errors;
mod watches;
mod writer;

pub use runner::run;
pub use settings::Settings;
