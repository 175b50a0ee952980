//! A pod's status goes in, and its readiness and its record of restarts come out.
//!
//! A pod's object shows only each container's last restart. So the record is also carried from one version of the pod
//! to the next.

use k8s_openapi::api::core::v1 as core;
use models::{
    drain,
    text::fingerprint,
    time::{self, Span, Time},
};

use super::pod_group::node_of;

/// Restarts that are further apart than this are not one crash loop. The kubelet backs off for five minutes at most.
pub(crate) const CRASH_LOOP_GAP: Span = Span::minutes(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodHealth {
    /// The scheduler has not looked at the pod yet.
    New,
    Unschedulable,
    /// The pod is not Ready, and shows no error.
    Starting,
    /// A container cannot be pulled or created.
    Broken,
    CrashLooping,
    Ready,
    Terminating,
}

/// The state of one pod, beyond what it shares with its replicas.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodDetail {
    pub health: PodHealth,
    /// Whether the pod's phase is Pending. No PodDisruptionBudget protects such a pod.
    pub is_pending: bool,
    /// When the pod last became Ready or stopped being so. This is never before the pod was scheduled.
    pub since: Time,
    /// When a container last ended, with whatever exit code, unless it went down with its host.
    ended_at: Option<Time>,
    /// The same as `ended_at`, if that counts as a restart: the pod had been Ready before, or may have been.
    pub restarted_at: Option<Time>,
    /// The restart before `restarted_at`, if the two are one crash loop.
    pub restarted_before: Option<Time>,
    /// The first of the restarts that have followed each other up to the last one. It is long ago for a pod that was
    /// deep in a crash loop when it was first seen, since nothing tells when that loop began.
    pub first_restart: Option<Time>,
    /// When the last crash loop began: at its second restart, or at its first back-off.
    pub looping_since: Option<Time>,
    /// The first restart after `looping_since`. The loop begins here if its first restart was only the node's reboot.
    pub next_restart_in_loop: Option<Time>,
    /// Whether the pod has been seen in `CrashLoopBackOff` during that loop.
    pub backed_off: bool,
    has_been_ready: bool,
    /// A fingerprint of the container IDs. It is sure to be known only for a pod that stays on its node.
    pub containers: u32,
    /// Until when `karpenter.sh/do-not-disrupt` protects the pod.
    pub protected_until: Option<Time>,
}

/// The detail of a pod that has been Ready for long, and has nothing else to show.
pub(super) static JUST_READY: PodDetail = PodDetail {
    health: PodHealth::Ready,
    is_pending: false,
    since: Time::UNIX_EPOCH,
    ended_at: None,
    restarted_at: None,
    restarted_before: None,
    first_restart: None,
    looping_since: None,
    next_restart_in_loop: None,
    backed_off: false,
    has_been_ready: true,
    containers: 0,
    protected_until: None,
};

/// The last run of a container that has ended.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LastRun {
    ended_at: Time,
    /// When the run began, if it was itself a restart.
    restarted_at: Option<Time>,
}

impl PodDetail {
    pub(super) fn of(pod: &core::Pod, scheduled: Time) -> Self {
        let health = health_of(pod);
        let ready_changed = condition(pod, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
        let since = ready_changed.map_or(scheduled, |changed| time::from_kubernetes(changed).max(scheduled));

        let backed_off = health == PodHealth::CrashLooping;
        let last_run = containers(pod).filter_map(|container| last_run(container, backed_off)).max();
        let ended_at = last_run.as_ref().map(|run| run.ended_at);
        let restarted_before =
            last_run.and_then(|run| run.restarted_at.filter(|started| run.ended_at < *started + CRASH_LOOP_GAP));
        let is_looping = backed_off || restarted_before.is_some();
        let is_deep_in_loop = restarted_before.is_some() && containers(pod).any(|status| status.restart_count > 2);

        let container_ids: Vec<_> = containers(pod).filter_map(|status| status.container_id.as_deref()).collect();
        Self {
            health,
            is_pending: pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending")),
            since,
            ended_at,
            restarted_at: ended_at,
            restarted_before,
            first_restart: if is_deep_in_loop { Some(Time::UNIX_EPOCH) } else { restarted_before.or(ended_at) },
            looping_since: is_looping.then(|| ended_at.unwrap_or(since)),
            next_restart_in_loop: None,
            backed_off,
            has_been_ready: health == PodHealth::Ready,
            containers: fingerprint(&container_ids) as u32,
            protected_until: drain::protected_until(pod),
        }
    }

    /// Whether [`JUST_READY`] can stand for this detail.
    pub(super) fn is_just_ready(&self) -> bool {
        self.health == PodHealth::Ready && self.ended_at.is_none() && self.protected_until.is_none()
    }

    /// Carries over what the pod's object does not tell: whether it has been Ready, and when its crash loop began.
    /// Without an earlier version, as after a relist, every restart counts, and the loop begins with the last one.
    pub(super) fn carry_over(&mut self, earlier: &Self) {
        let has_rebooted = self.ended_at.is_none() && earlier.ended_at.is_some();
        if earlier.has_been_ready && !has_rebooted {
            self.has_been_ready = true;
        }

        let is_same_loop = match (earlier.ended_at, self.ended_at) {
            (Some(before), Some(after)) => after < before + CRASH_LOOP_GAP,
            _ => false,
        };
        if self.ended_at == earlier.ended_at {
            self.restarted_at = earlier.restarted_at;
            self.restarted_before = earlier.restarted_before;
        } else {
            self.restarted_at = self.restarted_at.filter(|_| earlier.has_been_ready);
            let follows_a_restart = is_same_loop && self.restarted_before.is_some();
            self.restarted_before = earlier.restarted_at.filter(|_| follows_a_restart);
        }

        let is_looping = self.backed_off || self.restarted_before.is_some();
        if !is_looping {
            self.looping_since = None;
        }
        if is_same_loop {
            self.first_restart = earlier.first_restart;
            self.looping_since = earlier.looping_since.or(self.looping_since);
            let later_restart = self.restarted_at.filter(|at| self.looping_since.is_some_and(|since| since < *at));
            self.next_restart_in_loop = earlier.next_restart_in_loop.or(later_restart);
            self.backed_off |= earlier.backed_off;
        } else {
            self.first_restart = self.ended_at;
        }
    }
}

fn health_of(pod: &core::Pod) -> PodHealth {
    if pod.metadata.deletion_timestamp.is_some() {
        return PodHealth::Terminating;
    }
    if node_of(pod).is_empty() {
        let is_refused = condition(pod, "PodScheduled").is_some_and(|scheduled| scheduled.status == "False");
        return if is_refused { PodHealth::Unschedulable } else { PodHealth::New };
    }
    if drain::is_ready(pod) {
        PodHealth::Ready
    } else if waiting_reasons(pod).any(|reason| reason == "CrashLoopBackOff") {
        PodHealth::CrashLooping
    } else if waiting_reasons(pod).any(|reason| !["ContainerCreating", "PodInitializing"].contains(&reason)) {
        PodHealth::Broken
    } else {
        PodHealth::Starting
    }
}

fn last_run(container: &core::ContainerStatus, is_backing_off: bool) -> Option<LastRun> {
    let run = container.last_state.as_ref()?.terminated.as_ref()?;
    // A container that went down with its host ends with the reason "Unknown". That is no restart of its own.
    if run.reason.as_deref() == Some("Unknown") {
        return None;
    }
    let was_a_restart = container.restart_count > 1 || is_backing_off;
    Some(LastRun {
        ended_at: time::from_kubernetes(run.finished_at.as_ref()?),
        restarted_at: run.started_at.as_ref().filter(|_| was_a_restart).map(time::from_kubernetes),
    })
}

pub(super) fn condition<'p>(pod: &'p core::Pod, kind: &str) -> Option<&'p core::PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// The statuses of the pod's init containers and containers.
fn containers(pod: &core::Pod) -> impl Iterator<Item = &core::ContainerStatus> {
    let lists = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten()
}

fn waiting_reasons(pod: &core::Pod) -> impl Iterator<Item = &str> {
    containers(pod).filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref())
}
