//! What a check of `doctor` returns: a problem, its fix and the objects that have it.

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use crate::display::object_reference;

/// The fix for a missing part of the installation.
pub(super) const REINSTALL: &str = "Install or upgrade the chart bottlerocket-update-operator.";
/// How many nodes the text of a finding names. Its JSON lists all of them.
const NODES_NAMED: usize = 3;

pub(super) struct Finding {
    pub problem: String,
    pub fix: String,
    /// References to the objects that have the problem, for the JSON output.
    pub objects: Vec<Value>,
}

impl Finding {
    pub fn new(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { problem: problem.into(), fix: fix.into(), objects: Vec::new() }
    }

    /// One finding for all the nodes that share a problem.
    pub fn for_nodes(nodes: &[String], problem: &str, fix: &str) -> Self {
        let named = &nodes[..nodes.len().min(NODES_NAMED)];
        let unnamed = nodes.len() - named.len();
        let more = if unnamed > 0 { format!(" and {unnamed} more") } else { String::new() };
        Self {
            problem: format!("{problem}: {}{more}", named.join(", ")),
            fix: fix.to_owned(),
            objects: nodes.iter().map(|node| object_reference::<Node>(node)).collect(),
        }
    }
}
