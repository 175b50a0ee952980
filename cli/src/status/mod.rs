//! The command `status`. The operator's objects go in, and a summary of the fleet and of each policy comes out, once or
//! at every change.

mod operations;
mod order;
mod policy;
mod steering;
mod summary;
mod watch;

pub(crate) use self::{steering::versions_awaiting_approval, summary::run, watch::watch};
