//! Undoes surges and placeholders. The snapshot goes in, and a write comes out for each detached pod and each placeholder
//! Job that no attempt needs.
//!
//! This looks only at what is stored, and not at how an attempt ended. So it covers every path, a crash included.

use models::{shadow::Admission, surge::Attachment, time::Span};

use crate::{
    availability::surge,
    cluster::{Pod, PodHealth},
    lifecycle::job_prefix,
    plan::{PodRef, Write},
    snapshot::{NodeView, Snapshot},
    timed::{Timed, Timers},
};

/// A drain learns of its cancellation between two rounds. If a pod were put back before then, its ReplicaSet could delete
/// the replacement just as the drain evicts the pod.
const LAST_ROUND: Span = Span::seconds(3);

pub(super) fn writes(snapshot: &Snapshot) -> Timed<Vec<Write>> {
    let mut timers = Timers::new(snapshot.now);
    let mut writes = Vec::new();
    if !snapshot.cluster.placeholders.is_empty() {
        let admissions =
            snapshot.nodes.iter().filter(|node| !needs_room_freed(snapshot, node)).filter_map(admission_before_commit);
        let needed: Vec<String> = admissions.map(|admission| job_prefix(&admission.order.attempt)).collect();
        for job in snapshot.cluster.placeholders.keys() {
            if !needed.iter().any(|prefix| job.starts_with(prefix)) {
                writes.push(Write::DeletePlaceholders(job.clone()));
            }
        }
    }

    // Without the right to patch pods, every try would only be refused.
    if snapshot.cluster.fleet.surge_enabled && snapshot.cluster.pods.has_detached_pod() {
        for node in &snapshot.nodes {
            for pod in detached_pods(node) {
                let is_unwanted = pod.group.attachment == Attachment::Reattaching || surge::is_obsolete(snapshot, pod);
                if is_unwanted || is_surge_over(snapshot, node, &mut timers) {
                    writes.push(Write::ReattachPod(PodRef::new(pod, node.name)));
                }
            }
        }
    }
    timers.attach(writes)
}

/// The node's pods that still carry the mark of a surge.
pub(super) fn detached_pods<'a>(node: &NodeView<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
    node.pods()
        .iter()
        .filter(|pod| pod.group.attachment != Attachment::Attached && pod.health != PodHealth::Terminating)
}

/// Whether a pod of the node has a replacement that waits for room, and cannot preempt its placeholder.
fn needs_room_freed(snapshot: &Snapshot, node: &NodeView) -> bool {
    let Some(admission) = node.admission() else { return false };
    let is_replacement = |pod: &Pod| {
        let workload = &pod.group.workload;
        admission.baseline.workloads.contains_key(workload)
            || detached_pods(node).any(|detached| detached.group.workload == *workload)
    };
    snapshot.pods().unscheduled().iter().any(|pod| pod.group.needs.never_preempts && is_replacement(pod))
}

fn admission_before_commit<'a>(node: &NodeView<'a>) -> Option<&'a Admission> {
    let admission = node.admission().filter(|admission| !admission.ended && admission.failure.is_none())?;
    node.commit().is_none().then_some(admission)
}

fn is_surge_over(snapshot: &Snapshot, node: &NodeView, timers: &mut Timers) -> bool {
    if node.admission().is_some_and(|admission| !node.is_recorded(&admission.order)) {
        return false;
    }
    let Some(drained) = node.last_attempt().filter(|attempt| attempt.durations.drain.is_some()) else { return true };
    timers.wake_at(drained.ended + LAST_ROUND);
    drained.ended + LAST_ROUND <= snapshot.now
}
