//! What is kept of a pod. Most are just Ready, and of those it is only their owner and the end of their name.

use std::{ops::Deref, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::{
    drain::{self, Role},
    names,
    selector::Labels,
    text::fingerprint,
    time::{self, Span, Time},
};

use super::Anchor;

/// Restarts that are further apart than this are not one crash loop. The kubelet waits five minutes at most.
pub(crate) const RESTART_MEMORY: Span = Span::minutes(15);
/// Kubernetes names replicas by adding so many characters to one stem.
const SUFFIX: usize = 5;
/// What stands for the kind in the workload of a static pod.
pub(crate) const STATIC_POD: &str = "StaticPod";

/// A pod. It reads as its [`PodDetail`], whether or not it has any of its own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    pub group: Arc<PodGroup>,
    /// A fingerprint of its name, which a StatefulSet's pod keeps when it moves. The ledger stores these.
    pub identity: u32,
    /// When it got its node, as a Unix time.
    scheduled: u32,
    /// Filled up with zeros.
    suffix: [u8; SUFFIX],
    particulars: Option<Box<PodDetail>>,
}

/// All that replicas have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodGroup {
    pub namespace: String,
    stem: String,
    pub labels: Labels,
    pub anchors: Box<[Anchor]>,
    pub role: Role,
    /// Whether it is one of the operator's own pods.
    is_ours: bool,
    /// Whether it is Brupop's controller, which takes no Lease and so may act beside ours.
    pub is_brupops_controller: bool,
    /// Whether a pod keeps its name through a drain and a reboot: it stays on its node, or is a StatefulSet's.
    pub keeps_names: bool,
    /// Its controller, as `namespace/Kind/name`. A static pod counts as one workload with its twins on other nodes.
    pub workload: String,
    /// A fingerprint of the controller and the version of its template.
    pub revision: u32,
    pub grace: Span,
}

/// Held for a pod that is not Ready, has restarted or is protected, and for one that stays, by which its node is judged.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodDetail {
    pub health: PodHealth,
    /// Whether its phase is Pending. No budget covers such a pod.
    pub is_pending: bool,
    /// When it last became Ready or stopped being so, and no earlier than it was scheduled. Long ago, for a pod with
    /// no particulars of its own.
    pub since: Time,
    /// When a container last ended, with whatever exit code, unless it went down with its host.
    ended_at: Option<Time>,
    /// The same, if that counts as a restart: the pod had been Ready before, or may have been.
    pub restarted_at: Option<Time>,
    /// The restart before that one, if the two are one crash loop.
    pub restarted_before: Option<Time>,
    /// The first of the restarts that have followed each other up to the last one. It is long ago for a pod that was
    /// deep in a crash loop when it was first seen, since nothing tells when that loop began.
    pub first_restart: Option<Time>,
    /// When its last crash loop began: at its second restart, or its first back-off.
    pub looping_since: Option<Time>,
    /// Whether it has been seen in a back-off in that loop.
    pub backed_off: bool,
    has_been_ready: bool,
    /// A fingerprint of its container IDs. Only that of a pod that stays is sure to be known.
    pub containers: u32,
    pub protected_until: Option<Time>,
}

/// What every other pod reads as.
static JUST_READY: PodDetail = PodDetail {
    health: PodHealth::Ready,
    is_pending: false,
    since: Time::UNIX_EPOCH,
    ended_at: None,
    restarted_at: None,
    restarted_before: None,
    first_restart: None,
    looping_since: None,
    backed_off: false,
    has_been_ready: true,
    containers: 0,
    protected_until: None,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodHealth {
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
    type Target = PodDetail;
    fn deref(&self) -> &PodDetail {
        self.particulars.as_deref().unwrap_or(&JUST_READY)
    }
}

impl Pod {
    pub(super) fn new(pod: &core::Pod, template: Arc<PodGroup>) -> Self {
        let mut suffix = [0; SUFFIX];
        suffix.iter_mut().zip(split_name(pod).1.bytes()).for_each(|(place, byte)| *place = byte);
        let scheduled = scheduled_at(pod);
        let mut own = PodDetail::of(pod, scheduled);
        // The operator's processes may die at any time and lose nothing, so only their readiness is judged.
        if template.is_ours {
            (own.restarted_at, own.restarted_before) = (None, None);
        }
        let just_ready = (own.health, own.ended_at, own.protected_until) == (PodHealth::Ready, None, None);
        let particulars = (!just_ready || template.role.stays()).then(|| own.into());
        let scheduled = scheduled.timestamp().try_into().unwrap_or_default();
        Self { group: template, identity: identity(pod), scheduled, suffix, particulars }
    }

    /// Carries over what the pod's object does not tell: whether it has been Ready, and when its crash loop began.
    /// Without this, as after a relist, every restart counts, and the loop begins with the last one.
    pub(super) fn follow(&mut self, earlier: &Self) {
        let Some(own) = &mut self.particulars else { return };
        let rebooted = own.ended_at.is_none() && earlier.ended_at.is_some();
        own.has_been_ready |= earlier.has_been_ready && !rebooted;
        let is_one_loop =
            earlier.ended_at.zip(own.ended_at).is_some_and(|(before, after)| after < before + RESTART_MEMORY);
        if own.ended_at == earlier.ended_at {
            (own.restarted_at, own.restarted_before) = (earlier.restarted_at, earlier.restarted_before);
        } else {
            own.restarted_at = own.restarted_at.filter(|_| earlier.has_been_ready);
            own.restarted_before = own.restarted_before.and(earlier.restarted_at).filter(|_| is_one_loop);
        }
        own.first_restart = if is_one_loop { earlier.first_restart } else { own.ended_at };
        let is_looping = own.backed_off || own.restarted_before.is_some();
        own.looping_since = earlier.looping_since.filter(|_| is_one_loop).or(own.looping_since.filter(|_| is_looping));
        own.backed_off |= is_one_loop && earlier.backed_off;
    }

    /// When it got its node.
    pub fn scheduled(&self) -> Time {
        Time::from_timestamp(self.scheduled.into(), 0).unwrap_or_default()
    }

    /// Its namespace and name, as messages show them.
    pub fn path(&self) -> String {
        let (PodGroup { namespace, stem, .. }, suffix) = (&*self.group, String::from_utf8_lossy(&self.suffix));
        format!("{namespace}/{stem}{}", suffix.trim_end_matches('\0'))
    }
}

impl PodDetail {
    fn of(pod: &core::Pod, scheduled: Time) -> Self {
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
            PodHealth::Terminating
        } else if node_of(pod).is_empty() {
            let refused = conditions().any(|c| c.type_ == "PodScheduled" && c.status == "False");
            if refused { PodHealth::Unschedulable } else { PodHealth::New }
        } else if drain::is_ready(pod) {
            PodHealth::Ready
        } else if waits(|reason| reason == "CrashLoopBackOff") {
            PodHealth::CrashLooping
        } else if waits(|reason| !["ContainerCreating", "PodInitializing"].contains(&reason)) {
            PodHealth::Broken
        } else {
            PodHealth::Starting
        };

        let ready = conditions().find(|c| c.type_ == "Ready").and_then(|c| c.last_transition_time.as_ref());
        let since = ready.map_or(scheduled, |changed| time::from_kubernetes(changed).max(scheduled));
        let ends = containers().filter_map(|container| {
            // A container that went down with its host ends as "Unknown".
            let end = container
                .last_state
                .as_ref()?
                .terminated
                .as_ref()
                .filter(|end| end.reason.as_deref() != Some("Unknown"))?;
            let started =
                end.started_at.as_ref().filter(|_| container.restart_count > 1 || condition == PodHealth::CrashLooping);
            Some((time::from_kubernetes(end.finished_at.as_ref()?), started.map(time::from_kubernetes)))
        });
        let (ended_at, started_at) = ends.max().unzip();
        // The container that ended last was itself a restart, unless it was the pod's first.
        let restarted_before = started_at.flatten().filter(|started| ended_at < Some(*started + RESTART_MEMORY));
        let is_deep_in_loop = restarted_before.is_some() && containers().any(|container| container.restart_count > 2);
        let backed_off = condition == PodHealth::CrashLooping;
        let ids: Vec<_> = containers().filter_map(|container| container.container_id.as_deref()).collect();
        Self {
            health: condition,
            is_pending: status.is_some_and(|status| status.phase.as_deref() == Some("Pending")),
            since,
            ended_at,
            restarted_at: ended_at,
            restarted_before,
            first_restart: if is_deep_in_loop { Some(Time::UNIX_EPOCH) } else { restarted_before.or(ended_at) },
            looping_since: (backed_off || restarted_before.is_some()).then(|| ended_at.unwrap_or(since)),
            backed_off,
            has_been_ready: condition == PodHealth::Ready,
            containers: fingerprint(&ids) as u32,
            protected_until: drain::protected_until(pod),
        }
    }
}

impl PodGroup {
    pub(super) fn new(pod: &core::Pod, operator_namespace: &str) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let owner = drain::controller(pod);
        let role = Role::of(pod, operator_namespace);
        let workload = match owner {
            // The mirror of a static pod is named after the pod and the node.
            _ if role == Role::Mirror => {
                let name = pod.name_any();
                format!(
                    "{namespace}/{STATIC_POD}/{}",
                    name.strip_suffix(node_of(pod)).unwrap_or(&name).trim_end_matches('-')
                )
            }
            Some(owner) => format!("{namespace}/{}/{}", owner.kind, owner.name),
            None => String::new(),
        };
        // A ReplicaSet is one revision already; StatefulSets and DaemonSets label theirs.
        let hash = pod.labels().get("controller-revision-hash").map_or("", String::as_str);
        let grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or_default();
        let labels = pod.labels().into();
        Self {
            stem: split_name(pod).0.into(),
            anchors: Anchor::all(&namespace, &labels),
            labels,
            role,
            is_ours: namespace == operator_namespace && pod.labels().contains_key(names::COMPONENT_LABEL),
            is_brupops_controller: namespace == operator_namespace && is_controller_without_lease(pod),
            keeps_names: role.stays() || !hash.is_empty(),
            revision: fingerprint(&[&workload, hash]) as u32,
            grace: Span::seconds(grace.unsigned_abs()),
            namespace,
            workload,
        }
    }
}

/// Our chart always gives the controller the variable `LEASE_DURATION`, and Brupop's never does.
fn is_controller_without_lease(pod: &core::Pod) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut variables = containers.flat_map(|container| container.env.iter().flatten());
    pod.labels().get(names::COMPONENT_LABEL).is_some_and(|component| component == "brupop-controller")
        && !variables.any(|variable| variable.name == "LEASE_DURATION")
}

/// When a pod got its node, or else when it was created.
fn scheduled_at(pod: &core::Pod) -> Time {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let scheduled = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "True");
    let time = scheduled.and_then(|c| c.last_transition_time.as_ref()).or(pod.metadata.creation_timestamp.as_ref());
    time.map(time::from_kubernetes).unwrap_or_default()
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
