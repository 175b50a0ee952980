//! Shows a simulated pod to the operator: a [`Pod`] of the model goes in, and a Kubernetes Pod object comes out.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        Container, ContainerState, ContainerStateWaiting, ContainerStatus, Pod as PodObject, PodCondition, PodSpec,
        PodStatus, ResourceRequirements,
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{ObjectMeta, OwnerReference},
    },
};
use models::{
    surge::{Attachment, DETACHED_FROM, HASH_LABEL},
    time::{Span, Time, to_kubernetes},
};

use super::{
    cluster::Cluster,
    pod::{Pod, PodState},
    script::Kind,
    workload::WORKLOAD_NAMESPACE,
};

const GRACE_PERIOD_SECONDS: u32 = 30;

impl Cluster {
    pub fn pod_object(&self, pod: &Pod) -> PodObject {
        let mut spec = PodSpec {
            node_name: pod.node.map(|node| self.nodes[node].name.clone()),
            termination_grace_period_seconds: Some(i64::from(GRACE_PERIOD_SECONDS)),
            ..PodSpec::default()
        };
        let workload = self.workload_of(pod);
        if self.shows_room && !workload.is_per_node() {
            spec.containers = vec![container_with_one_cpu()];
            // The model places DNS even on a full node, which kube-scheduler would not.
            spec.scheduler_name = workload.is_dns().then(|| "dns-first".into());
        }
        PodObject { metadata: self.pod_metadata(pod), spec: Some(spec), status: Some(pod_status(pod)) }
    }

    fn pod_metadata(&self, pod: &Pod) -> ObjectMeta {
        let workload = self.workload_of(pod);
        let mut labels = BTreeMap::from([("app".to_owned(), workload.spec.name.to_owned())]);
        let mut annotations = BTreeMap::new();
        match workload.spec.kind {
            Kind::StatefulSet | Kind::DaemonSet => {
                labels.insert("controller-revision-hash".into(), pod.revision.to_string());
            }
            Kind::Static => {
                annotations.insert("kubernetes.io/config.mirror".into(), String::new());
            }
            Kind::ReplicaSet | Kind::Job | Kind::Bare => {
                if workload.do_not_disrupt {
                    annotations.insert("karpenter.sh/do-not-disrupt".into(), "true".into());
                }
            }
        }
        if workload.spec.kind == Kind::ReplicaSet {
            if pod.attachment != Attachment::Detached {
                labels.insert(HASH_LABEL.into(), pod.revision.to_string());
            }
            if pod.attachment != Attachment::Attached {
                annotations.insert(DETACHED_FROM.into(), format!("{}-{}", workload.spec.name, pod.revision));
            }
        }
        let grace_period = Span::seconds(u64::from(GRACE_PERIOD_SECONDS));
        ObjectMeta {
            name: Some(pod.name.clone()),
            namespace: Some(WORKLOAD_NAMESPACE.into()),
            uid: Some(pod.uid.clone()),
            creation_timestamp: Some(to_kubernetes(pod.created_at)),
            deletion_timestamp: pod.deleted_at.map(|at| to_kubernetes(at + grace_period)),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: Some(self.pod_owner(pod).into_iter().collect()),
            ..ObjectMeta::default()
        }
    }

    fn pod_owner(&self, pod: &Pod) -> Option<OwnerReference> {
        let spec = &self.workload_of(pod).spec;
        match spec.kind {
            Kind::ReplicaSet if pod.attachment == Attachment::Detached => None,
            Kind::ReplicaSet => Some(owner("apps/v1", "ReplicaSet", &format!("{}-{}", spec.name, pod.revision))),
            Kind::StatefulSet => Some(owner("apps/v1", "StatefulSet", spec.name)),
            Kind::DaemonSet => Some(owner("apps/v1", "DaemonSet", spec.name)),
            Kind::Static => pod.node.map(|node| owner("v1", "Node", &self.nodes[node].name)),
            Kind::Job => Some(owner("batch/v1", "Job", spec.name)),
            Kind::Bare => None,
        }
    }
}

pub(super) fn container_with_one_cpu() -> Container {
    let requests = Some(BTreeMap::from([("cpu".to_owned(), Quantity("1".into()))]));
    Container { resources: Some(ResourceRequirements { requests, ..Default::default() }), ..Container::default() }
}

pub(super) fn owner(api_version: &str, kind: &str, name: &str) -> OwnerReference {
    OwnerReference {
        api_version: api_version.into(),
        kind: kind.into(),
        name: name.into(),
        controller: Some(true),
        ..OwnerReference::default()
    }
}

fn pod_status(pod: &Pod) -> PodStatus {
    let mut conditions = vec![condition("PodScheduled", pod.node.is_some(), pod.scheduled_at)];
    let mut containers = Vec::new();
    if pod.state != PodState::Pending {
        conditions.push(condition("Ready", pod.state == PodState::Ready, pod.ready_changed_at));
        containers.push(container_status(pod));
    }
    PodStatus { conditions: Some(conditions), container_statuses: Some(containers), ..PodStatus::default() }
}

pub(super) fn condition(type_: &str, is_true: bool, since: Time) -> PodCondition {
    let status = if is_true { "True" } else { "False" };
    PodCondition {
        type_: type_.into(),
        status: status.into(),
        last_transition_time: Some(to_kubernetes(since)),
        ..PodCondition::default()
    }
}

fn container_status(pod: &Pod) -> ContainerStatus {
    let mut state = None;
    if pod.state == PodState::CrashLoopBackOff {
        let waiting = ContainerStateWaiting { reason: Some("CrashLoopBackOff".into()), message: None };
        state = Some(ContainerState { waiting: Some(waiting), ..ContainerState::default() });
    }
    ContainerStatus {
        container_id: Some(format!("{}-{}", pod.uid, pod.restarts)),
        restart_count: pod.restarts,
        state,
        last_state: Some(ContainerState { terminated: pod.last_termination.clone(), ..ContainerState::default() }),
        ..ContainerStatus::default()
    }
}
