//! What is kept of a pod. Most are just Ready, and of those it is only their owner and the end of their name.

use std::{ops::Deref, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::{
    drain::{self, Role},
    selector::Labels,
    text::fingerprint,
    time::{self, Span, Time},
};

use super::Anchor;

/// Crashes that are further apart than this are not one loop. The kubelet waits five minutes at most.
const LOOP_GAP: Span = Span::minutes(10);
/// Kubernetes names replicas by adding so many characters to one stem.
const SUFFIX: usize = 5;

/// A pod. It reads as its [`Particulars`], whether or not it has any of its own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    pub template: Arc<Template>,
    /// A fingerprint of its name, which a StatefulSet's pod keeps when it moves. The ledger stores these.
    pub identity: u32,
    /// Filled up with zeros.
    suffix: [u8; SUFFIX],
    particulars: Option<Box<Particulars>>,
}

/// All that replicas have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Template {
    pub namespace: String,
    stem: String,
    pub labels: Labels,
    pub anchors: Box<[Anchor]>,
    pub role: Role,
    /// Its controller, as `namespace/Kind/name`.
    pub workload: String,
    /// A fingerprint of the controller and the version of its template.
    pub revision: u32,
    pub grace: Span,
}

/// Held for a pod that is not Ready, has crashed or is protected, and for a DaemonSet's, by which its node is judged.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Particulars {
    pub condition: Condition,
    /// When it last became Ready, or stopped being so. Long ago, for a pod with no particulars of its own.
    pub since: Time,
    /// When a container last ended with an error.
    pub crashed_at: Option<Time>,
    /// When it was first seen in its present crash loop. Such a pod is Ready for a moment after each restart.
    pub looping_since: Option<Time>,
    /// A fingerprint of its container IDs. Only that of a DaemonSet's pod is sure to be known.
    pub containers: u32,
    pub protected_until: Option<Time>,
}

/// What every other pod reads as.
static JUST_READY: Particulars = Particulars {
    condition: Condition::Ready,
    since: Time::UNIX_EPOCH,
    crashed_at: None,
    looping_since: None,
    containers: 0,
    protected_until: None,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    /// The scheduler has not looked at it yet.
    New,
    Unschedulable,
    /// Not Ready, with no error to show.
    Starting,
    /// A container cannot be pulled or created.
    Broken,
    CrashLooping,
    Ready,
    Terminating,
}

impl Deref for Pod {
    type Target = Particulars;
    fn deref(&self) -> &Particulars {
        self.particulars.as_deref().unwrap_or(&JUST_READY)
    }
}

impl Pod {
    pub(super) fn new(pod: &core::Pod, template: Arc<Template>) -> Self {
        let mut suffix = [0; SUFFIX];
        suffix.iter_mut().zip(split_name(pod).1.bytes()).for_each(|(place, byte)| *place = byte);
        let own = Particulars::of(pod);
        let just_ready = (own.condition, own.crashed_at, own.protected_until) == (Condition::Ready, None, None);
        let particulars = (!just_ready || template.role == Role::Daemon).then(|| own.into());
        Self { template, identity: identity(pod), suffix, particulars }
    }

    /// Carries over the one thing that the pod's object does not tell: when its crash loop began.
    pub(super) fn follow(&mut self, earlier: &Self) {
        if let Some(own) = &mut self.particulars
            && earlier.crashed_at.zip(own.crashed_at).is_some_and(|(before, after)| after < before + LOOP_GAP)
        {
            own.looping_since = earlier.looping_since.or(own.looping_since);
        }
    }

    /// Its namespace and name, as messages show them.
    pub fn path(&self) -> String {
        let (Template { namespace, stem, .. }, suffix) = (&*self.template, String::from_utf8_lossy(&self.suffix));
        format!("{namespace}/{stem}{}", suffix.trim_end_matches('\0'))
    }
}

impl Particulars {
    fn of(pod: &core::Pod) -> Self {
        let status = pod.status.as_ref();
        let conditions = || status.into_iter().flat_map(|status| status.conditions.iter().flatten());
        let containers = || {
            let lists = status.into_iter().flat_map(|s| [&s.init_container_statuses, &s.container_statuses]);
            lists.flatten().flatten()
        };
        let waits = |test: fn(&str) -> bool| {
            containers().filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()).any(test)
        };
        let condition = if pod.metadata.deletion_timestamp.is_some() {
            Condition::Terminating
        } else if node_of(pod).is_empty() {
            let refused = conditions().any(|c| c.type_ == "PodScheduled" && c.status == "False");
            if refused { Condition::Unschedulable } else { Condition::New }
        } else if drain::is_ready(pod) {
            Condition::Ready
        } else if waits(|reason| reason == "CrashLoopBackOff") {
            Condition::CrashLooping
        } else if waits(|reason| !["ContainerCreating", "PodInitializing"].contains(&reason)) {
            Condition::Broken
        } else {
            Condition::Starting
        };

        let ready = conditions().find(|c| c.type_ == "Ready").and_then(|c| c.last_transition_time.as_ref());
        let since = ready.or(pod.metadata.creation_timestamp.as_ref()).map(time::from_kubernetes).unwrap_or_default();
        let ends = containers().filter_map(|container| container.last_state.as_ref()?.terminated.as_ref());
        // A container that went down with its host ends as "Unknown".
        let crashes = ends.filter(|end| end.exit_code != 0 && end.reason.as_deref() != Some("Unknown"));
        let crashed_at = crashes.filter_map(|end| end.finished_at.as_ref()).map(time::from_kubernetes).max();
        let ids: Vec<_> = containers().filter_map(|container| container.container_id.as_deref()).collect();
        Self {
            condition,
            since,
            crashed_at,
            looping_since: (condition == Condition::CrashLooping).then_some(crashed_at.unwrap_or(since).max(since)),
            containers: fingerprint(&ids) as u32,
            protected_until: drain::protected_until(pod),
        }
    }
}

impl Template {
    pub(super) fn new(pod: &core::Pod, operator_namespace: &str) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let owner = drain::controller(pod);
        let workload = owner.map(|owner| format!("{namespace}/{}/{}", owner.kind, owner.name)).unwrap_or_default();
        // A ReplicaSet is one revision already; StatefulSets and DaemonSets label theirs.
        let hash = pod.labels().get("controller-revision-hash").map_or("", String::as_str);
        let grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or_default();
        let labels = pod.labels().into();
        Self {
            stem: split_name(pod).0.into(),
            anchors: Anchor::all(&namespace, &labels),
            labels,
            role: Role::of(pod, operator_namespace),
            revision: fingerprint(&[&workload, hash]) as u32,
            grace: Span::seconds(grace.unsigned_abs()),
            namespace,
            workload,
        }
    }
}

/// Empty for a pod that has none yet.
pub(super) fn node_of(pod: &core::Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

pub(super) fn identity(pod: &core::Pod) -> u32 {
    fingerprint(&["pod", &pod.namespace().unwrap_or_default(), &pod.name_any()]) as u32
}

fn split_name(pod: &core::Pod) -> (&str, &str) {
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    name.split_at(name.ceil_char_boundary(name.len().saturating_sub(SUFFIX)))
}
