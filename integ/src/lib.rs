//! The sandbox: a real Kubernetes control plane on loopback, the real programs as the charts describe them, and
//! simulated kubelets and Bottlerocket hosts. An observer checks the operator's promises from outside.
//!
//! A test starts with [`scenario()`], and then drives the [`Sandbox`] that it is given. The scenario fails if the test
//! does, or if the [`Observer`] sees a promise broken.
//!
//! This crate is internal, and nothing of it ships. It knows the operator only by its JSON, except where it measures the
//! planner itself.

mod admin;
pub mod bench;
mod cluster;
mod constants;
mod control_plane;
pub mod flood;
pub mod host;
pub mod kind;
mod kubelet;
pub mod objects;
mod observer;
mod pace;
mod process;
mod sandbox;
mod scenario;
pub mod stories;
mod tools;
mod usage;
mod view;
mod watches;
mod workload;

pub use admin::Admin;
pub use constants::{CRD_CHART, MANAGED_LABEL, NAMESPACE, NEW, OLD, OPERATOR_CHART, RELEASED_IMAGE, REMEDIATION_LABEL};
pub use control_plane::ControlPlane;
pub use observer::Observer;
pub use pace::Pace;
pub use sandbox::{Process, Sandbox};
pub use scenario::{Scenario, scenario, scenario_beside};
pub use tools::{checkout_root, program, released, released_program, tool};
pub use view::View;
pub use workload::Workload;
