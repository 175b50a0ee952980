//! What a check of `doctor` returns: a problem, its fix and the objects that have it.

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use crate::display::{object_reference, some_names};

/// The fix for a missing part of the installation.
pub(super) const REINSTALL: &str = "Install or upgrade the chart bottlerocket-update-operator.";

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

    /// One finding for all the nodes that share a problem. Its text names a few, and its JSON all.
    pub fn for_nodes(nodes: &[String], problem: &str, fix: &str) -> Self {
        Self {
            problem: format!("{problem}: {}", some_names(nodes)),
            fix: fix.to_owned(),
            objects: nodes.iter().map(|node| object_reference::<Node>(node)).collect(),
        }
    }
}
