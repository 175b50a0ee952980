//! Whether one pod is healthy: a pod and its node go in, and its trouble comes out, if it has any.

use models::time::{Span, Time};

use crate::{
    cluster::{Pod, PodHealth, RESTART_MEMORY},
    member::Member,
    pass::Pass,
};

/// A crash loop that lasts this long is a failure, without waiting for the whole health timeout.
const CRASH_LOOP_PATIENCE: Span = Span::minutes(2);
/// A pod with no readiness probe is Ready for a moment after each restart. After a back-off it must stay so this long.
const READY_AFTER_BACK_OFF: Span = Span::seconds(30);
/// A pod that has stayed Ready for so long since its last crash fails only if it crashes again.
const READY_AFTER_CRASH: Span = Span::minutes(5);

/// What is wrong with a pod.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PodTrouble {
    /// When it began.
    pub since: Time,
    /// When it amounts to a failure. A pod that is Ready between crashes gets there only by crashing again.
    pub fails_at: Option<Time>,
    pub is_crashing: bool,
}

impl PodTrouble {
    /// What the pod does, worded to follow its name.
    pub fn complaint(&self) -> &'static str {
        if self.is_crashing { "keeps crashing" } else { "is not Ready" }
    }
}

/// The trouble of a pod on `member`, unless it is Ready and does not keep crashing.
pub(crate) fn trouble(pass: &mut Pass, member: &Member, pod: &Pod) -> Option<PodTrouble> {
    let is_ready = pod.health == PodHealth::Ready;
    if is_ready && pod.looping_since.is_none() {
        return None;
    }
    let timeout = member.health_timeout();
    let counts_from = restarts_count_from(member);
    // The pod's own record takes the reboot for its first restart. The loop then begins one restart later.
    let is_second_that_counts = pod.first_restart <= Some(counts_from)
        && pod.restarted_before.is_some()
        && pod.restarted_before == pod.looping_since;
    let looping_since = if is_second_that_counts { pod.restarted_at.or(pod.looping_since) } else { pod.looping_since };
    let looping_since = looping_since.map(|since| since.max(counts_from));
    let loop_deadline = looping_since.map(|since| since + timeout.min(CRASH_LOOP_PATIENCE));

    let has_restarted_twice = pod.restarted_before.is_some_and(|before| before > counts_from);
    let last_restart = pod.restarted_at.filter(|last| has_restarted_twice && !pass.is_past(*last + RESTART_MEMORY));
    let is_backing_off = pod.health == PodHealth::CrashLooping;
    let is_barely_up = is_ready && pod.backed_off && !pass.is_past(pod.since + READY_AFTER_BACK_OFF);
    let is_crashing = last_restart.is_some() || is_backing_off || is_barely_up;
    if is_ready && !is_crashing {
        return None;
    }

    let unready_since = (!is_ready).then(|| pod.since.max(member.node.ready_since.unwrap_or_default()));
    let recent_restart = last_restart.filter(|last| !is_ready || pass.now < *last + READY_AFTER_CRASH);
    let loop_fails_at = loop_deadline.filter(|deadline| is_backing_off || recent_restart >= Some(*deadline));
    Some(PodTrouble {
        since: unready_since.into_iter().chain(looping_since.filter(|_| is_crashing)).min().unwrap_or(pod.since),
        fails_at: unready_since.map(|since| since + timeout).into_iter().chain(loop_fails_at).min(),
        is_crashing,
    })
}

/// The pod's last restart that counts.
pub(crate) fn last_restart(member: &Member, pod: &Pod) -> Option<Time> {
    pod.restarted_at.filter(|at| *at > restarts_count_from(member))
}

/// A reboot restarts every pod that stays on the node, and some then crash until their neighbours are up. So restarts
/// count only from the node's return, when all of those pods were Ready.
fn restarts_count_from(member: &Member) -> Time {
    let overdue = || {
        let rebooted_at = member.rebooted_at()?;
        let is_judged_alone = member.admission().is_some_and(|admission| admission.rebooted_at.is_some());
        Some(if is_judged_alone { rebooted_at + member.health_timeout() } else { member.last_attempt()?.ended })
    };
    member.returned_at().or_else(overdue).max(member.node.ready_since).unwrap_or_default()
}
