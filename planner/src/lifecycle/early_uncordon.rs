//! Breaks the circular wait between a rebooted node and the pods that it evicted. An attempt goes in, and the time comes
//! out from which its node must take pods although it is not healthy.
//!
//! A node's own pods or hooks may need an evicted workload, such as DNS. If that workload has nowhere else to go, each
//! would wait for the other.

use models::{
    marks::Mark,
    time::{Span, Time},
};

use super::{inputs::Inputs, transition::Effects};
use crate::snapshot::{Attempt, NodeView, Work};

/// A node gets this long to become healthy behind its cordon, even if evicted pods are waiting for it.
const SHORTEST_CORDON: Span = Span::seconds(30);

/// Lifts the node's cordon once pods need it.
pub(super) fn uncordon_if_due(inputs: &Inputs, attempt: &Attempt, effects: &mut Effects) {
    let Some(due_at) = due_at(inputs, attempt) else { return };
    if inputs.now < due_at {
        effects.timers.wake_at(due_at);
        return;
    }
    let mut marks = attempt.marks.clone();
    marks.remove(Mark::Cordon);
    effects.set_marks(attempt, marks);
}

/// From when the node must take pods, if there are pods with nowhere else to go.
pub(super) fn due_at(inputs: &Inputs, attempt: &Attempt) -> Option<Time> {
    let node = attempt.node;
    // After a reboot, the new boot ID shows that the host is up.
    let may_be_off = attempt.work() == Work::Maintenance && attempt.awaits_word_from_host();
    if !node.object.is_ready() || may_be_off {
        return None;
    }
    let workloads = inputs.snapshot.workloads();
    let long_wait = node.health_timeout().half();
    let short_wait = SHORTEST_CORDON.min(long_wait.half());
    let mut waits = Vec::new();

    for (name, &ready_before) in &attempt.admission.baseline.workloads {
        let workload = workloads.get(name);
        if workload.has_unschedulable && workload.ready < ready_before.max(1) && !workload.is_operator {
            // A workload that still has a Ready pod probably serves, so the node gets longer.
            waits.push(if workload.ready == 0 { short_wait } else { long_wait });
        }
    }
    let needs_some_node = !node.after_reboot_hooks().is_empty() || workloads.has_unschedulable;
    if needs_some_node && !inputs.snapshot.nodes.iter().any(|other| other.name != node.name && takes_pods(other)) {
        waits.push(short_wait);
    }
    Some(attempt.rebooted_at() + waits.into_iter().min()?)
}

/// Whether pods can count on a node. One that has yet to return from its own drain may be uncordoned only for a while.
fn takes_pods(node: &NodeView) -> bool {
    let Some(marks) = node.marks() else { return false };
    let has_begun_drain =
        node.admission().is_some_and(|admission| !admission.ended && admission.draining_since.is_some());
    let is_yet_to_return = has_begun_drain && marks.record.returned_at.is_none();
    node.object.is_ready() && !marks.has(Mark::Cordon) && !is_yet_to_return
}
