//! The agent runs on each node, and updates the host as the node's shadow orders.
//!
//! The Node, the shadow and the host's state go in. Commands to the host and requests to the apiserver come out.
//!
//! - [`attempt`] decides what is the same for every kind of host: the drain, the reboot and the reports.
//! - [`driver`] decides how one kind of host downloads, activates and reverts an update.
//! - [`host`] is the API of a Bottlerocket host.
//! - The private modules do the I/O, in a loop that `runner` holds.
//!
//! This crate is internal; its Rust interface may change in any release.

mod apiserver;
pub mod attempt;
pub mod driver;
pub mod host;
mod probes;
mod runner;
mod settings;
mod view;
mod watches;

pub use settings::Settings;

/// Runs the agent until it is asked to stop.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    tokio::select! {
        failed = runner::run(settings) => failed,
        // Every step is safe to repeat, so there is nothing to finish first.
        stopped = service::terminated() => stopped,
    }
}
