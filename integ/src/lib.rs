//! The sandbox: a real Kubernetes control plane on loopback, the real programs as the charts describe them, and
//! simulated kubelets and Bottlerocket hosts. An observer checks the promises from outside.
//!
//! This crate is internal, and nothing of it ships. But for the planner's benchmark, it knows the operator only by
//! its JSON.

mod admin;
pub mod bench;
mod cluster;
mod control_plane;
mod facts;
pub mod flood;
pub mod host;
pub mod kind;
mod kubelet;
mod observer;
mod process;
mod sandbox;
mod scenario;
pub mod stories;
mod tools;
mod usage;
mod view;
mod workload;

pub use admin::Admin;
pub use control_plane::ControlPlane;
pub use kubelet::Pace;
pub use observer::Observer;
pub use sandbox::{Process, Sandbox};
pub use scenario::{Scenario, scenario};
pub use tools::{program, released, released_program, repository, tool};
pub use view::View;
pub use workload::Workload;

/// The version that hosts start with.
pub const OLD: &str = "1.20.0";
/// The version that most scenarios publish.
pub const NEW: &str = "1.21.0";
/// The operator's namespace.
pub const NAMESPACE: &str = "brupop-bottlerocket-aws";
/// The label that makes a node managed.
pub const LABEL: &str = "bottlerocket.aws/updater-interface-version";
/// The chart that holds the CRDs.
pub const CRD_CHART: &str = "bottlerocket-shadow";
/// The chart that holds the rest.
pub const OPERATOR_CHART: &str = "bottlerocket-update-operator";
/// The image for which the sandbox's kubelets run the programs of the last release.
pub const RELEASED_IMAGE: &str = "brupop:released";
