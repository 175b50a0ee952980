//! The state of one simulated pod, which has one container. `kubelet.rs` changes this state, and `pod_object.rs` turns
//! it into the Pod object that the operator sees.

use k8s_openapi::api::core::v1::ContainerStateTerminated;
use models::{
    surge::Attachment,
    time::{Time, to_kubernetes},
};

pub(super) struct Pod {
    pub name: String,
    pub uid: String,
    /// The index of the pod's workload in the cluster.
    pub workload: usize,
    pub revision: usize,
    /// The index of the node that the pod is bound to.
    pub node: Option<usize>,
    pub state: PodState,
    /// Whether a surge has detached the pod from its ReplicaSet.
    pub attachment: Attachment,
    /// When the kubelet next does something with the pod.
    pub due: Option<Time>,
    pub deleted_at: Option<Time>,
    /// How often the container has crashed in a row.
    pub crashes: u32,
    /// How often the container has crashed since the node was last uncordoned.
    pub crashes_since_uncordon: u32,
    /// Whether the pod was unhealthy when its node was last cordoned.
    pub was_unhealthy_at_cordon: bool,
    pub created_at: Time,
    pub scheduled_at: Time,
    /// The `lastTransitionTime` of the condition `Ready`.
    pub ready_changed_at: Time,
    /// When the container last started.
    pub started_at: Time,
    pub restarts: i32,
    pub last_termination: Option<ContainerStateTerminated>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PodState {
    /// No kubelet has started the pod yet.
    Pending,
    /// The container runs, and is not Ready.
    Starting,
    Ready,
    CrashLoopBackOff,
}

impl Pod {
    pub fn new(name: String, uid: String, workload: usize, revision: usize, now: Time) -> Self {
        Self {
            name,
            uid,
            workload,
            revision,
            node: None,
            state: PodState::Pending,
            attachment: Attachment::Attached,
            due: None,
            deleted_at: None,
            crashes: 0,
            crashes_since_uncordon: 0,
            was_unhealthy_at_cordon: false,
            created_at: now,
            scheduled_at: now,
            ready_changed_at: now,
            started_at: now,
            restarts: 0,
            last_termination: None,
        }
    }

    /// Whether the pod is Ready and not terminating.
    pub fn is_ready(&self) -> bool {
        self.state == PodState::Ready && !self.is_terminating()
    }

    pub fn is_terminating(&self) -> bool {
        self.deleted_at.is_some()
    }

    /// Whether the pod's controller has yet to replace it with one of the revision `latest`.
    pub fn is_outdated(&self, latest: usize) -> bool {
        self.revision != latest && !self.is_terminating() && self.attachment != Attachment::Detached
    }

    pub fn set_state(&mut self, state: PodState, now: Time) {
        let was_ready = self.state == PodState::Ready;
        let becomes_ready = state == PodState::Ready;
        // A pending pod has no Ready condition, so its first state is a transition too.
        if self.state == PodState::Pending || was_ready != becomes_ready {
            self.ready_changed_at = now;
        }
        self.state = state;
    }

    pub fn record_termination(&mut self, exit_code: i32, reason: &str, at: Time) {
        self.last_termination = Some(ContainerStateTerminated {
            exit_code,
            reason: Some(reason.into()),
            started_at: Some(to_kubernetes(self.started_at)),
            finished_at: Some(to_kubernetes(at)),
            ..ContainerStateTerminated::default()
        });
    }
}
