//! The agent behind a request. `auth.rs` makes a [`Caller`] from the request's headers, and the routes act for it.

use crate::Error;

/// An agent whose token has been checked, and the node that it may act on.
#[derive(Clone)]
pub(crate) struct Caller {
    pub node_name: String,
    /// Not every token vouches for the Node's UID, so it is checked against each Node or shadow that a request touches.
    pub node_uid: String,
}

impl Caller {
    /// The error for an agent that names a node on which it does not run.
    pub fn wrong_node_error(&self) -> Error {
        let Self { node_name, node_uid } = self;
        Error::Forbidden(format!("the token's pod does not run on node {node_name:?} with UID {node_uid:?}"))
    }
}
