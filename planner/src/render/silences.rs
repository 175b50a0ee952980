//! The silences of the nodes that are out of service. The slots go in, and each silence that is wanted now comes out.

use super::Decisions;
use crate::{plan::Silence, snapshot::NodeView};

pub(super) fn wanted(decisions: &Decisions) -> Vec<Silence> {
    let mut silences = Vec::new();
    for node in decisions.transitions.keys().filter_map(|name| decisions.snapshot.node(name)) {
        if let Some(policy) = node.policy
            && is_out_as_planned(node)
        {
            for spec in &policy.extensions.silences {
                silences.push(Silence { node: node.name.into(), spec: spec.clone() });
            }
        }
    }
    silences
}

/// A node that has failed is not silenced, since somebody must hear of it. Nor is one that soaks: its alerts are what the
/// soak is for.
fn is_out_as_planned(node: &NodeView) -> bool {
    let Some(admission) = node.admission() else { return false };
    let has_returned = node.marks().is_some_and(|marks| marks.record.returned_at.is_some());
    admission.draining_since.is_some() && admission.failure.is_none() && !admission.ended && !has_returned
}
