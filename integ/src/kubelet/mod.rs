//! Simulated kubelets. The pods that are bound to a node go in, and the status of each pod and Node comes out.
//!
//! The operator's pods run as real processes. Every other pod is only simulated.
//!
//! [`machine`] and [`container`] hold state, and know nothing of the cluster. The other modules act on that state.

mod behavior;
pub(crate) mod container;
pub(crate) mod dispatch;
pub(crate) mod launch;
pub(crate) mod machine;
pub(crate) mod node;
mod pod;
pub(crate) mod services;
mod status;
