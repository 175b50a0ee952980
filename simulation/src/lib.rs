//! What the tests run the operator against, with no I/O: a simulated Bottlerocket [`host`], the [`oracle`]s that check
//! the history of a run, and the simulation of a whole [`fleet`]. This crate is internal, and nothing of it ships.

pub mod fleet;
pub mod host;
pub mod oracle;
