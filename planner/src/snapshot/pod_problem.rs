//! Whether one pod is healthy. A pod and its node go in, and the pod's problem comes out if it has one.

use models::time::{Span, Time};

use super::NodeView;
use crate::{
    cluster::{CRASH_LOOP_GAP, Pod, PodHealth},
    timed::{Timed, Timers},
};

/// A crash loop that lasts this long is a failure, even if the health timeout is longer.
const CRASH_LOOP_TIMEOUT: Span = Span::minutes(2);
/// How long a pod must stay Ready after a back-off. With no readiness probe it is Ready for a moment at each restart.
const READY_AFTER_BACK_OFF: Span = Span::seconds(30);
/// A pod that has stayed Ready for this long since its last crash fails only if it crashes again.
const READY_AFTER_CRASH: Span = Span::minutes(5);

/// What is wrong with a pod.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PodProblem {
    /// When the problem began.
    pub since: Time,
    /// When the problem amounts to a failure. A pod that is Ready between crashes fails only by crashing again.
    pub fails_at: Option<Time>,
    /// Whether the pod is in a crash loop, and not merely not Ready.
    pub is_crashing: bool,
}

impl PodProblem {
    /// The problem in words that follow the pod's name, for the message of a failure.
    pub fn symptom(&self) -> &'static str {
        if self.is_crashing { "keeps crashing" } else { "is not Ready" }
    }
}

/// The problem of a pod on `node`. A pod has none if it is Ready and does not keep crashing.
pub(crate) fn pod_problem(node: &NodeView, pod: &Pod, now: Time) -> Timed<Option<PodProblem>> {
    let is_ready = pod.health == PodHealth::Ready;
    if is_ready && pod.looping_since.is_none() {
        return Timed::lasting(None);
    }
    let mut timers = Timers::new(now);
    let counts_from = restarts_count_from(node);

    // A single restart is no crash loop. Two are, until the pod has been quiet for long enough.
    let mut last_crash = None;
    if let Some(last) = pod.restarted_at
        && pod.restarted_before.is_some_and(|before| before > counts_from)
        && now < last + CRASH_LOOP_GAP
    {
        last_crash = Some(last);
        timers.wake_at(last + CRASH_LOOP_GAP);
    }
    let is_barely_up = is_ready && pod.backed_off && now < pod.since + READY_AFTER_BACK_OFF;
    if is_barely_up {
        timers.wake_at(pod.since + READY_AFTER_BACK_OFF);
    }
    let is_backing_off = pod.health == PodHealth::CrashLooping;
    let is_crashing = last_crash.is_some() || is_backing_off || is_barely_up;
    if is_ready && !is_crashing {
        return timers.attach(None);
    }

    let timeout = node.health_timeout();
    let unready_since = (!is_ready).then(|| pod.since.max(node.object.ready_since.unwrap_or_default()));
    let unready_fails_at = unready_since.map(|since| since + timeout);

    let crashing_since = crash_loop_start(pod, counts_from).filter(|_| is_crashing);
    let recent_crash = last_crash.filter(|last| !is_ready || now < *last + READY_AFTER_CRASH);
    if let Some(last) = recent_crash.filter(|_| is_ready) {
        timers.wake_at(last + READY_AFTER_CRASH);
    }
    let loop_deadline = crashing_since.map(|since| since + timeout.min(CRASH_LOOP_TIMEOUT));
    let loop_fails_at = loop_deadline.filter(|deadline| is_backing_off || recent_crash >= Some(*deadline));

    timers.attach(Some(PodProblem {
        since: earliest(unready_since, crashing_since).unwrap_or(pod.since),
        fails_at: earliest(unready_fails_at, loop_fails_at),
        is_crashing,
    }))
}

/// The pod's last restart, unless the node's reboot explains it.
pub(crate) fn last_restart(node: &NodeView, pod: &Pod) -> Option<Time> {
    pod.restarted_at.filter(|at| *at > restarts_count_from(node))
}

/// When the pod's crash loop began, leaving out the restarts from before `counts_from`.
fn crash_loop_start(pod: &Pod, counts_from: Time) -> Option<Time> {
    // The pod's own record may take the reboot for the loop's first restart. The loop then begins one restart later.
    let began_with_reboot = pod.first_restart <= Some(counts_from) && pod.restarted_before.is_some();
    let start = if began_with_reboot { pod.next_restart_in_loop.or(pod.looping_since) } else { pod.looping_since };
    Some(start?.max(counts_from))
}

/// A reboot restarts every pod that stays on the node, and some then crash until their neighbours are up. So restarts
/// count only from the node's return to service, when all of those pods were Ready.
fn restarts_count_from(node: &NodeView) -> Time {
    let returned_at = node.returned_at().or_else(|| latest_return(node));
    returned_at.max(node.returned_from_operation()).max(node.object.ready_since).unwrap_or_default()
}

/// For a node whose return is not known, the time by which it had returned or should have.
fn latest_return(node: &NodeView) -> Option<Time> {
    let rebooted_at = node.rebooted_at()?;
    let is_verifying = node.update_admission().is_some_and(|admission| admission.rebooted_at.is_some());
    if is_verifying { Some(rebooted_at + node.health_timeout()) } else { Some(node.last_attempt()?.ended) }
}

fn earliest(one: Option<Time>, other: Option<Time>) -> Option<Time> {
    [one, other].into_iter().flatten().min()
}
