//! The last steps before a drain, which carry out `spec.availability`. An attempt goes in, and what it waits for comes out:
//! first room for its pods, and then a Ready replacement for each Deployment that it would leave with none.
//!
//! Placeholders and replacements must not land on the node itself, so the controller cordons it ahead of the drain. This
//! file undoes nothing: `render/leftovers.rs` removes whatever belongs to no attempt that is under way.

use models::{
    marks::Mark,
    policy::Capacity,
    shadow::{Cause, Failure},
    surge::Attachment,
    time::Span,
};

use super::{
    inputs::Inputs,
    placeholders,
    transition::{Activity, Effects},
};
use crate::{
    availability::{Departure, surge},
    cluster::Pod,
    snapshot::{Attempt, NodeView, Origin},
};

/// kube-scheduler tries an unschedulable pod again within ten seconds of a change that may let it fit.
const SCHEDULER_RETRY: Span = Span::seconds(15);

/// Returns what the drain still waits for, or `None` once it may begin. `longest_drain` bounds the life of placeholders.
pub(super) fn prepare<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    longest_drain: Span,
    effects: &mut Effects<'a>,
) -> Result<Option<Activity<'a>>, Failure> {
    // A node that is repaired has been drained before, and one that was taken over may be in the middle of its drain.
    if attempt.origin() != Origin::Scheduled {
        return Ok(None);
    }
    let marks = attempt.marks;
    if marks.record.marks.contains(&Mark::Cordon) && !marks.has(Mark::Cordon) {
        return Err(Failure::new(Cause::Interrupted, "somebody uncordoned the node before its drain"));
    }

    let timeout = attempt.node.availability().timeout;
    let wait = await_room(inputs, attempt, timeout + longest_drain, effects);
    let Some(wait) = wait.or_else(|| await_replacements(inputs, attempt, effects)) else { return Ok(None) };
    let deadline = *effects.extension.awaits_pods_since.get_or_insert(inputs.now) + timeout;
    if deadline <= inputs.now {
        return Err(Failure::new(Cause::Blocked, timeout_message(&wait, timeout)));
    }
    effects.timers.wake_at(deadline);
    Ok(Some(wait))
}

/// Fails a cordoned attempt that an inconclusive analysis has held up past its time for room and replacements.
pub(super) fn check_deadline(inputs: &Inputs, attempt: &Attempt, effects: &mut Effects) -> Result<(), Failure> {
    let Some(since) = effects.extension.awaits_pods_since.filter(|_| attempt.origin() == Origin::Scheduled) else {
        return Ok(());
    };
    let timeout = attempt.node.availability().timeout;
    if since + timeout <= inputs.now {
        return Err(Failure::new(
            Cause::Blocked,
            format!("its drain could not begin within {timeout} (availability.timeout)"),
        ));
    }
    effects.timers.wake_at(since + timeout);
    Ok(())
}

/// Stops a drain that is about to evict the last Ready pod of a Deployment, because the other one has gone meanwhile.
pub(super) fn check_replacements<'a>(inputs: &Inputs<'a>, attempt: &Attempt<'a>) -> Result<(), Failure> {
    if attempt.origin() != Origin::Scheduled {
        return Ok(());
    }
    match surge::last_ready_pods(inputs.snapshot, attempt.node, |other, _| other.is_in_service()).first() {
        Some(pod) => {
            let message =
                format!("pod {} has become the last Ready pod of its Deployment during the drain", pod.path());
            Err(Failure::new(Cause::Interrupted, message))
        }
        None => Ok(()),
    }
}

fn await_room<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    expires_after: Span,
    effects: &mut Effects<'a>,
) -> Option<Activity<'a>> {
    let node = attempt.node;
    // Once a pod is detached, replacements are taking the room that was made.
    if node.pods().iter().any(is_detached) {
        return None;
    }
    let room = &mut inputs.room.borrow_mut();
    match node.availability().capacity {
        // The scheduler has checked this, but the image and the hooks may have taken long.
        Capacity::Require => {
            let has_begun =
                |other: &NodeView| other.name != node.name && (other.is_cordoned() || !other.is_in_service());
            let own = Departure::of(room, node);
            let mut others = Departure::under_way(room, has_begun);
            // A node that has just come back looks empty, until kube-scheduler has placed the pods that waited for it.
            let last_return =
                inputs.snapshot.all_nodes().iter().filter_map(NodeView::last_attempt).map(|past| past.ended).max();
            if let Some(retried_at) = last_return.map(|at| at + SCHEDULER_RETRY).filter(|at| inputs.now < *at) {
                others.add_unscheduled(room, |_| true);
                effects.timers.wake_at(retried_at);
            }
            let shortage = room.shortage(&[&own]).or_else(|| room.shortage_together(&own, &others));
            shortage.map(Activity::AwaitingRoom)
        }
        Capacity::Provision => {
            let wanted = placeholders::wanted(room, attempt, expires_after);
            if wanted.is_empty() {
                return None;
            }
            if !ensure_cordon(attempt, effects) {
                return Some(Activity::Cordoning);
            }
            let count = placeholders::reconcile(inputs, attempt, wanted, effects);
            (count.scheduled < count.wanted).then_some(Activity::AwaitingPlaceholders(count))
        }
        _ => None,
    }
}

fn await_replacements<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    effects: &mut Effects<'a>,
) -> Option<Activity<'a>> {
    let node = attempt.node;
    let stays = |other: &NodeView, replica: &Pod| !other.is_leaving() && !is_detached(replica);
    let pods = surge::last_ready_pods(inputs.snapshot, node, stays);
    let first = *pods.first()?;
    if !ensure_cordon(attempt, effects) {
        return Some(Activity::Cordoning);
    }
    for pod in pods.into_iter().filter(|pod| pod.group.attachment == Attachment::Attached) {
        // A replacement that came back to this node in spite of the cordon is detached once more, but not for ever.
        let detached =
            node.pods().iter().filter(|other| other.group.deployment == pod.group.deployment && is_detached(other));
        if surge::deployment_of(inputs.snapshot, pod).is_some_and(|deployment| detached.count() <= deployment.replicas)
        {
            effects.detach.push(pod);
        }
    }
    Some(Activity::AwaitingSurge { pod: first, is_detached: is_detached(first) })
}

/// Asks for the cordon, and returns whether the Node has it already.
fn ensure_cordon(attempt: &Attempt, effects: &mut Effects) -> bool {
    let mut marks = attempt.marks.clone();
    marks.add(Mark::Cordon);
    effects.set_marks(attempt, marks);
    attempt.marks.has(Mark::Cordon)
}

fn is_detached(pod: &Pod) -> bool {
    pod.group.attachment == Attachment::Detached
}

fn timeout_message(wait: &Activity, timeout: Span) -> String {
    let see_log = "the controller's log says why";
    match wait {
        Activity::AwaitingRoom(shortage) => format!("after {timeout}, {shortage}"),
        Activity::AwaitingPlaceholders(count) if !count.are_created => {
            format!(
                "its placeholder pods could not all be created within {timeout}; \
                 the Events in the operator's namespace or the controller's log say why"
            )
        }
        Activity::AwaitingPlaceholders(count) => format!(
            "no autoscaler made room within {timeout}: {} of {} placeholder pods had a node",
            count.scheduled, count.wanted
        ),
        Activity::AwaitingSurge { pod, is_detached: true } => {
            format!("no replacement for pod {} was Ready on another node within {timeout}", pod.path())
        }
        Activity::AwaitingSurge { pod, .. } => {
            format!("pod {} could not be detached for a surge within {timeout}; {see_log}", pod.path())
        }
        _ => format!("the node could not be cordoned within {timeout}; {see_log}"),
    }
}
