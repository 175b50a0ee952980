//! What ends a wait. A node and what holds it back go in, and sentences for `kubectl brs why` come out.
//!
//! Advice has a command in backticks, ready to paste. Where no command can end the wait, as for a Node that is not Ready,
//! the command shows the cause. Only advice to wait, or to do nothing, has none.

mod blockers;
mod commands;
mod pods;

use models::{names, time::Time, version::Version};

use crate::{cluster::ClusterState, ledger_draft::LedgerDraft, snapshot::NodeView};

/// What the advice for one node is made from.
pub(crate) struct Adviser<'a> {
    pub cluster: &'a ClusterState,
    pub draft: &'a LedgerDraft,
    pub node: &'a NodeView<'a>,
    /// The version that the node is to get, if that is known.
    pub due: Option<&'a Version>,
    pub now: Time,
}

/// The advice for a node that is not labelled for updates.
pub fn advice_to_label(node: &str) -> String {
    format!("Run `kubectl label node {node} {}={}`.", names::INTERFACE_LABEL, names::INTERFACE_VERSION)
}
