//! The simulated Bottlerocket host, with a server that gives it a socket and a clock.

pub(crate) mod http;
pub(crate) mod server;

pub use simulation::host::*;
