//! The agent: it runs on each node, and drives the host's update API as the node's shadow asks.
//!
//! [`machine`] decides, and the rest does the I/O. This crate is internal; its Rust interface may change in any release.

mod apiserver;
pub mod host;
pub mod machine;
mod runner;
mod settings;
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
