//! The agent runs on each node. It updates a Bottlerocket host as the node's shadow orders, and reboots any host as the node's
//! NodeOperation orders.
//!
//! The Node, the shadow and the host's state go in. Commands to the host and requests to the apiserver come out.
//!
//! - [`attempt`] decides what is the same for every kind of host: the drain, the reboot and the reports.
//! - [`driver`] decides what depends on the kind of host. Each driver is built into a program of its own.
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

use anyhow::Context;
pub use settings::{BottlerocketSettings, LinuxSettings};

use self::driver::{
    bottlerocket::BottlerocketIo,
    linux::{HostRoot, LinuxIo},
};

/// Runs the agent of a Bottlerocket host until it is asked to stop.
pub async fn run_on_bottlerocket(settings: BottlerocketSettings) -> anyhow::Result<()> {
    settings.warn_of_misplaced_setting();
    let host = BottlerocketIo::new(&settings.host_socket).context("cannot set up the client for the host")?;
    runner::run(settings.agent, settings.update_check_interval, host).await
}

/// Runs the agent of a Linux host until it is asked to stop.
pub async fn run_on_linux(settings: LinuxSettings) -> anyhow::Result<()> {
    let host = LinuxIo { check: settings.check(), root: HostRoot(settings.host_root) };
    runner::run(settings.agent, settings.check_interval, host).await
}
