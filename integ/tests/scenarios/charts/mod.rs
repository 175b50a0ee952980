//! What the charts render from given values. These tests need only `helm`, and no cluster.
//!
//! `helm` runs Helm and `objects` looks into what it rendered. The other modules hold the tests.

mod compatibility;
mod features;
pub mod helm;
mod linux;
mod objects;
mod references;
mod values;
