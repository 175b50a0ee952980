//! The apiserver: it authenticates agents, cordons and drains for them, and serves the webhooks. HTTPS requests go in,
//! and writes to Nodes, shadows and pods come out. All that a drain depends on is in the cluster, so any replica can
//! carry on what another began.
//!
//! `server.rs` starts the server, `routes/` lists what it serves, and [`drain`] explains the drain.
//!
//! This crate is internal; its Rust interface may change in any release.

mod auth;
mod caller;
mod connections;
pub mod drain;
mod error;
mod fair_share;
mod https;
mod node_client;
mod routes;
mod server;
mod settings;
mod tls;

pub use error::Error;
pub use node_client::AgentNode;
pub use server::run;
pub use settings::Settings;
