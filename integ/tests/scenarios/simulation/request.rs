//! The requests that are under way. The controllers and the agents make them, and `delivery.rs` carries them out.

use agent::{attempt::Action, driver::bottlerocket::Command};
use planner::Write;

use super::drain::Drain;

/// One call of a node's agent to the apiserver.
#[derive(Clone, Copy)]
pub struct Call {
    pub node: usize,
    pub id: u32,
}

pub enum Request {
    /// A controller's write, which is conditional on the resource version `version`.
    Controller { controller: usize, version: String, write: Write },
    /// An agent's call that has yet to reach the apiserver.
    Agent(Call, Action<Command>),
    /// The next request of a drain that the apiserver is running for an agent's call.
    Draining(Call, Drain),
}

impl Request {
    /// Whether this is a write that can take a node out of service: to the ledger, a cordon or a commit.
    pub fn takes_node_out_of_service(&self) -> bool {
        match self {
            Self::Controller { write, .. } => matches!(write, Write::Ledger(..)),
            Self::Agent(..) => false,
            Self::Draining(_, drain) => drain.is_about_to_write(),
        }
    }
}
