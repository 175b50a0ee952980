//! The API of a Bottlerocket host: the types of its answers, and a client for its Unix socket.

mod api;
mod client;

pub use api::{Host, Os, Status, UpdateCommand};
pub(crate) use client::HostClient;

pub use crate::driver::HostError;
