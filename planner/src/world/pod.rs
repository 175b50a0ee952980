//! The pods of the cluster, at about a hundred bytes each: replicas share all that they have in common.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use models::{
    drain::{self, Role},
    selector::Labels,
    text::fingerprint,
    time::{self, Span, Time},
};

/// Crashes that are further apart than this are not one loop. The kubelet waits five minutes at most.
const LOOP_GAP: Span = Span::minutes(10);

/// The pods that have not finished, by node.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    /// Each list is in order of ID. Pods that have no node yet are under the empty name.
    by_node: HashMap<String, Vec<Pod>>,
    templates: HashSet<Arc<Template>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    id: u64,
    pub name: Box<str>,
    pub template: Arc<Template>,
    pub condition: Condition,
    /// When it last became Ready, or stopped being so.
    pub since: Time,
    /// When a container last ended with an error.
    pub crashed_at: Option<Time>,
    /// When it was first seen in its present crash loop. Such a pod is Ready for a moment after each restart.
    pub looping_since: Option<Time>,
    /// A fingerprint of its container IDs.
    pub containers: u32,
    pub protected_until: Option<Time>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Template {
    pub namespace: String,
    pub labels: Labels,
    pub role: Role,
    /// Its controller, as `namespace/Kind/name`.
    pub workload: String,
    /// A fingerprint of the controller and the version of its template.
    pub revision: u32,
    pub grace: Span,
}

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

impl Pods {
    /// Takes in a pod that is new or has changed, and returns whether that could change a plan.
    pub fn apply(&mut self, pod: &core::Pod, operator_namespace: &str) -> bool {
        if drain::is_finished(pod) {
            return self.remove(pod);
        }
        let node = node_of(pod);
        let mut new = Pod::new(pod, self.share(Template::new(pod, operator_namespace)));
        if !node.is_empty() {
            self.remove_from("", new.id);
        }
        let pods = self.by_node.entry(node.to_owned()).or_default();
        match pods.binary_search_by_key(&new.id, |pod| pod.id) {
            Ok(index) => {
                let old = &pods[index];
                if old.crashed_at.zip(new.crashed_at).is_some_and(|(before, after)| after < before + LOOP_GAP) {
                    new.looping_since = old.looping_since.or(new.looping_since);
                }
                std::mem::replace(&mut pods[index], new) != pods[index]
            }
            Err(index) => {
                pods.reserve_exact(1);
                pods.insert(index, new);
                true
            }
        }
    }

    /// Forgets a pod, and returns whether it was known.
    pub fn remove(&mut self, pod: &core::Pod) -> bool {
        self.remove_from(node_of(pod), id_of(pod)) | self.remove_from("", id_of(pod))
    }

    pub(crate) fn empty(&mut self, node: &str) {
        self.by_node.remove(node);
    }

    pub(crate) fn on(&self, node: &str) -> &[Pod] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Pod> {
        self.by_node.values().flatten()
    }

    fn remove_from(&mut self, node: &str, id: u64) -> bool {
        let Some(pods) = self.by_node.get_mut(node) else { return false };
        let Ok(index) = pods.binary_search_by_key(&id, |pod| pod.id) else { return false };
        pods.remove(index);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
        true
    }

    fn share(&mut self, template: Template) -> Arc<Template> {
        if let Some(shared) = self.templates.get(&template) {
            return shared.clone();
        }
        // Sweeping only before the set would grow keeps the cost for each pod constant.
        if self.templates.len() == self.templates.capacity() {
            self.templates.retain(|template| Arc::strong_count(template) > 1);
            self.templates.reserve(self.templates.len());
        }
        let shared = Arc::new(template);
        self.templates.insert(shared.clone());
        shared
    }
}

impl Pod {
    fn new(pod: &core::Pod, template: Arc<Template>) -> Self {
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
            id: id_of(pod),
            name: pod.name_any().into(),
            template,
            condition,
            since,
            crashed_at,
            looping_since: (condition == Condition::CrashLooping).then_some(crashed_at.unwrap_or(since).max(since)),
            containers: fingerprint(&ids) as u32,
            protected_until: drain::protected_until(pod),
        }
    }

    /// Its namespace and name, as messages show them.
    pub fn path(&self) -> String {
        format!("{}/{}", self.template.namespace, self.name)
    }

    /// A fingerprint of its name, which a StatefulSet's pod keeps when it moves.
    pub fn identity(&self) -> u32 {
        fingerprint(&["pod", &self.template.namespace, &self.name]) as u32
    }
}

impl Template {
    fn new(pod: &core::Pod, operator_namespace: &str) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let owner = drain::controller(pod);
        let workload = owner.map(|owner| format!("{namespace}/{}/{}", owner.kind, owner.name)).unwrap_or_default();
        // A ReplicaSet is one revision already; StatefulSets and DaemonSets label theirs.
        let hash = pod.labels().get("controller-revision-hash").map_or("", String::as_str);
        let grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds).unwrap_or_default();
        Self {
            labels: pod.labels().into(),
            role: Role::of(pod, operator_namespace),
            revision: fingerprint(&[&workload, hash]) as u32,
            grace: Span::seconds(grace.unsigned_abs()),
            namespace,
            workload,
        }
    }
}

fn node_of(pod: &core::Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

fn id_of(pod: &core::Pod) -> u64 {
    fingerprint(&[pod.metadata.uid.as_deref().unwrap_or_default()])
}
