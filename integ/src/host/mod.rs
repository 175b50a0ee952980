//! The simulated Bottlerocket host. The host itself comes from the crate `simulation`, and does no I/O; this module
//! gives it a socket and a clock.

pub(crate) mod http;
pub(crate) mod server;

pub use simulation::host::*;
