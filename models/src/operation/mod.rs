//! The NodeOperation, by which a person or a controller asks for a node's reboot or maintenance.
//!
//! `spec` is the request. `status` says how far it has come, and holds the admission and the commit that an update keeps in
//! its shadow. So deleting the request and committing to it are writes to one object, and only one of them wins.
//!
//! The doc comments of these types and their fields are what `kubectl explain` shows, so run `make generate` after an
//! edit.

mod attempt_id;
mod object;
mod operation_type;
mod spec;
mod status;

pub use attempt_id::AttemptId;
pub use operation_type::OperationType;
pub use spec::{NodeOperation, NodeOperationSpec};
pub use status::{NodeOperationStatus, OperationPhase, SeenRequest};

/// The finalizer that keeps a deleted operation until its node is back in service.
pub const FINALIZER: &str = "brupop.bottlerocket.aws/return-to-service";

/// The condition that is true once a node in maintenance is empty, or once a reboot is done.
pub const READY: &str = "Ready";
