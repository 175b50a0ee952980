//! What ends a wait. A node and what holds it back go in, and sentences for `kubectl brs why` come out.
//!
//! Advice has a command in backticks, ready to paste. Where no command can end the wait, as for a Node that is not Ready,
//! the command shows the cause. Only advice to wait, or to do nothing, has none.

mod blockers;
mod commands;
mod pods;

use models::{
    linux::{DRIVER, DRIVER_LABEL},
    names,
    time::Time,
    version::Version,
};

use crate::{
    cluster::{ClusterState, FleetSettings, Node},
    ledger_draft::LedgerDraft,
    snapshot::NodeView,
};

/// What the advice for one node is made from.
pub(crate) struct Adviser<'a> {
    pub cluster: &'a ClusterState,
    pub draft: &'a LedgerDraft,
    pub node: &'a NodeView<'a>,
    /// The version that the node is to get, if that is known.
    pub due: Option<&'a Version>,
    pub now: Time,
}

/// The advice for a node that the operator does not manage.
pub fn advice_to_manage(name: &str, node: &Node, fleet: &FleetSettings) -> String {
    if node.is_linux && !fleet.linux_enabled {
        return "Set the chart's linux.enabled to true, and upgrade the chart.".into();
    }
    if fleet.linux_enabled && node.version.is_none() {
        return format!("Run `kubectl label node {name} {DRIVER_LABEL}={DRIVER}`.");
    }
    format!("Run `kubectl label node {name} {}={}`.", names::INTERFACE_LABEL, names::INTERFACE_VERSION)
}
