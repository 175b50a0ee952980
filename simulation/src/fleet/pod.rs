//! One pod as its kubelet runs it: starts, crashes and back-off, and the Pod object that shows them.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        self as core, ContainerState, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, PodCondition,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use models::time::{Span, Time, to_kubernetes};

use super::{
    cluster::Cluster,
    script::{Kind, Symptom},
};
use crate::host::Defect;

const RUN_BETWEEN_CRASHES: Span = Span::seconds(40);
/// After so many crashes in a row a pod stays in its back-off until it is cured. Weeks of restarts would add nothing.
const LAST_CRASH: u32 = 10;
pub(super) const STOP_TIME: Span = Span::seconds(3);

pub(super) struct Pod {
    pub name: String,
    pub uid: String,
    pub workload: usize,
    pub revision: usize,
    pub node: Option<usize>,
    pub state: State,
    /// When the kubelet next does something with it.
    pub due: Option<Time>,
    pub deleted_at: Option<Time>,
    /// How often it has crashed in a row.
    pub crashes: u32,
    /// How often it has crashed since its node was last uncordoned.
    pub crashes_in_service: u32,
    /// Whether it was unhealthy when its node was last cordoned.
    pub was_unhealthy: bool,
    pub scheduled: Time,
    created: Time,
    ready_changed: Time,
    started: Time,
    restarts: i32,
    last_end: Option<ContainerStateTerminated>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Pending,
    Starting,
    Ready,
    BackingOff,
}

impl Pod {
    pub fn new(name: String, uid: String, workload: usize, revision: usize, now: Time) -> Self {
        Self {
            name,
            uid,
            workload,
            revision,
            node: None,
            state: State::Pending,
            due: None,
            deleted_at: None,
            crashes: 0,
            crashes_in_service: 0,
            was_unhealthy: false,
            scheduled: now,
            created: now,
            ready_changed: now,
            started: now,
            restarts: 0,
            last_end: None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Ready && self.deleted_at.is_none()
    }

    fn enter(&mut self, state: State, now: Time) {
        if self.state == State::Pending || (self.state == State::Ready) != (state == State::Ready) {
            self.ready_changed = now;
        }
        self.state = state;
    }

    fn end_container(&mut self, exit_code: i32, reason: &str, now: Time) {
        self.last_end = Some(ContainerStateTerminated {
            exit_code,
            reason: Some(reason.into()),
            started_at: Some(to_kubernetes(self.started)),
            finished_at: Some(to_kubernetes(now)),
            ..ContainerStateTerminated::default()
        });
    }
}

impl Cluster {
    /// What the version on its node does to a pod.
    pub fn symptom_of_release(&self, pod: &Pod) -> Option<Symptom> {
        match (self.defect(pod.node?)?, self.workloads[pod.workload].spec.kind) {
            (Defect::DaemonsCrash, Kind::DaemonSet) | (Defect::StaticPodsCrash, Kind::Static) => Some(Symptom::Crashes),
            (Defect::DaemonsFlap, Kind::DaemonSet) => Some(Symptom::Flaps),
            (Defect::AppsCrash, Kind::ReplicaSet | Kind::StatefulSet) => Some(Symptom::Crashes),
            (Defect::AppsHang, Kind::ReplicaSet | Kind::StatefulSet) => Some(Symptom::Hangs),
            (Defect::AppsFlap, Kind::ReplicaSet | Kind::StatefulSet) => Some(Symptom::Flaps),
            _ => None,
        }
    }

    /// What ails a pod on any version.
    pub fn symptom_of_workload(&self, pod: &Pod) -> Option<Symptom> {
        let workload = &self.workloads[pod.workload];
        workload.outage.or(workload.revisions[pod.revision])
    }

    /// Whether a pod cannot start because no DNS pod is Ready.
    pub fn lacks_dns(&self, pod: &Pod) -> bool {
        let is_dns = |other: &Pod| self.workloads[other.workload].spec.name == "dns" && other.is_ready();
        self.workloads[pod.workload].spec.needs_dns && pod.state == State::Starting && !self.pods.iter().any(is_dns)
    }

    fn symptom(&self, pod: &Pod) -> Option<Symptom> {
        let waiting = self.lacks_dns(pod).then_some(Symptom::Hangs);
        self.symptom_of_workload(pod).or(self.symptom_of_release(pod)).or(waiting)
    }

    /// Gives a timer to each idle pod whose symptom has come or gone.
    pub fn wake_pods(&mut self) {
        for index in 0..self.pods.len() {
            let pod = &self.pods[index];
            if pod.due.is_some() || !pod.node.is_some_and(|node| self.nodes[node].kubelet_runs) {
                continue;
            }
            let seconds = match (pod.state, self.symptom(pod)) {
                _ if pod.deleted_at.is_some() => 1..2,
                (State::Ready, Some(_)) => 0..20,
                (State::Starting, symptom) if symptom != Some(Symptom::Hangs) => 1..10,
                (State::BackingOff, None | Some(Symptom::Hangs)) => 1..300,
                _ => continue,
            };
            self.pods[index].due = Some(self.now + Span::seconds(self.rng.u64(seconds)));
        }
    }

    /// Does what is due for a pod.
    pub fn step_pod(&mut self, index: usize) {
        let (symptom, now) = (self.symptom(&self.pods[index]), self.now);
        let pod = &mut self.pods[index];
        pod.due = None;
        match (pod.state, symptom) {
            _ if pod.deleted_at.is_some() => return self.remove_pod(index),
            (State::Pending | State::BackingOff, _) => return self.start_container(index),
            (State::Ready, Some(Symptom::Flaps)) | (_, Some(Symptom::Crashes)) => return self.crash(index),
            (_, Some(Symptom::Hangs)) => pod.enter(State::Starting, now),
            (_, Some(Symptom::Flaps)) => {
                pod.enter(State::Ready, now);
                pod.due = Some(now + RUN_BETWEEN_CRASHES);
            }
            (_, None) => pod.enter(State::Ready, now),
        }
        self.pod_changed(index);
    }

    /// Ends a pod's container. As under a real kubelet, the first restart is at once and later ones back off.
    pub fn crash(&mut self, index: usize) {
        // A container that fails its liveness probe and stops cleanly ends with 0.
        let (exit_code, reason) = if self.rng.u8(..4) == 0 { (0, "Completed") } else { (1, "Error") };
        let (pod, now) = (&mut self.pods[index], self.now);
        if pod.started + Span::minutes(10) < now {
            pod.crashes = 0;
        }
        pod.crashes += 1;
        pod.crashes_in_service += 1;
        pod.end_container(exit_code, reason, now);
        if pod.crashes == 1 {
            return self.start_container(index);
        }
        let back_off = Span::seconds(10).times(1 << (pod.crashes - 2).min(5)).min(Span::minutes(5));
        pod.enter(State::BackingOff, now);
        pod.due = (pod.crashes < LAST_CRASH).then_some(now + back_off);
        self.pod_changed(index);
    }

    pub fn start_container(&mut self, index: usize) {
        let (pod, now) = (&mut self.pods[index], self.now);
        pod.restarts += i32::from(pod.state != State::Pending);
        pod.started = now;
        pod.enter(State::Starting, now);
        pod.due = Some(now + self.workloads[pod.workload].spec.start_time);
        self.pod_changed(index);
    }

    /// Restarts the pods of a node whose host has booted. With `graceful`, the shutdown had stopped them in order.
    pub fn restart_pods(&mut self, node: usize, graceful: Option<Time>) {
        for index in self.pods_on(node) {
            let pod = &mut self.pods[index];
            pod.crashes = 0;
            match graceful {
                _ if pod.state == State::Pending => {}
                Some(stopped) => pod.end_container(143, "Error", stopped),
                None => pod.end_container(255, "Unknown", self.now),
            }
            self.start_container(index);
        }
    }

    /// Marks the pods of a node that has gone silent as not Ready, as the node controller does.
    pub fn mark_pods_unready(&mut self, node: usize) {
        for index in self.pods_on(node) {
            if self.pods[index].state == State::Ready {
                self.pods[index].enter(State::Starting, self.now);
                self.pod_changed(index);
            }
        }
    }

    pub fn pods_on(&self, node: usize) -> Vec<usize> {
        (0..self.pods.len()).filter(|index| self.pods[*index].node == Some(node)).collect()
    }

    /// Asks a pod to stop.
    pub fn delete_pod(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        pod.deleted_at = Some(self.now);
        pod.due = pod.node.is_none_or(|node| self.nodes[node].kubelet_runs).then_some(self.now + STOP_TIME);
        self.pod_changed(index);
    }

    pub fn remove_pod(&mut self, index: usize) {
        let pod = self.pods.remove(index);
        self.publish(self.pod_object(&pod), true);
    }

    pub fn pod_changed(&mut self, index: usize) {
        self.publish(self.pod_object(&self.pods[index]), false);
    }

    fn publish(&mut self, object: core::Pod, deleted: bool) {
        self.changes.pods.push((object, deleted));
        self.changes.any = true;
        self.needs_reconciling = true;
        self.needs_recording = true;
    }

    pub fn pod_object(&self, pod: &Pod) -> core::Pod {
        let condition = |kind: &str, holds: bool, since: Time| PodCondition {
            type_: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            last_transition_time: Some(to_kubernetes(since)),
            ..PodCondition::default()
        };
        let mut conditions = vec![condition("PodScheduled", pod.node.is_some(), pod.scheduled)];
        let mut containers = Vec::new();
        if pod.state != State::Pending {
            conditions.push(condition("Ready", pod.state == State::Ready, pod.ready_changed));
            let waiting = ContainerStateWaiting { reason: Some("CrashLoopBackOff".into()), message: None };
            containers.push(ContainerStatus {
                container_id: Some(format!("{}-{}", pod.uid, pod.restarts)),
                restart_count: pod.restarts,
                state: (pod.state == State::BackingOff)
                    .then(|| ContainerState { waiting: Some(waiting), ..ContainerState::default() }),
                last_state: Some(ContainerState { terminated: pod.last_end.clone(), ..ContainerState::default() }),
                ..ContainerStatus::default()
            });
        }
        let node_name = pod.node.map(|node| self.nodes[node].name.clone());
        core::Pod {
            metadata: self.pod_metadata(pod),
            spec: Some(core::PodSpec { node_name, termination_grace_period_seconds: Some(30), ..Default::default() }),
            status: Some(core::PodStatus {
                conditions: Some(conditions),
                container_statuses: Some(containers),
                ..core::PodStatus::default()
            }),
        }
    }

    fn pod_metadata(&self, pod: &Pod) -> ObjectMeta {
        let workload = &self.workloads[pod.workload];
        let name = workload.spec.name;
        let mut labels = BTreeMap::from([("app".to_owned(), name.to_owned())]);
        let mut annotations = BTreeMap::new();
        let owner = match workload.spec.kind {
            Kind::ReplicaSet => Some(("apps/v1", "ReplicaSet", format!("{name}-{}", pod.revision))),
            Kind::StatefulSet => Some(("apps/v1", "StatefulSet", name.into())),
            Kind::DaemonSet => Some(("apps/v1", "DaemonSet", name.into())),
            Kind::Static => pod.node.map(|node| ("v1", "Node", self.nodes[node].name.clone())),
            Kind::Job => Some(("batch/v1", "Job", name.into())),
            Kind::Bare => None,
        };
        match workload.spec.kind {
            Kind::StatefulSet | Kind::DaemonSet => {
                labels.insert("controller-revision-hash".into(), pod.revision.to_string())
            }
            Kind::Static => annotations.insert("kubernetes.io/config.mirror".into(), String::new()),
            _ if workload.protected => annotations.insert("karpenter.sh/do-not-disrupt".into(), "true".into()),
            _ => None,
        };
        let owner = owner.map(|(api_version, kind, name)| OwnerReference {
            api_version: api_version.into(),
            kind: kind.into(),
            name,
            controller: Some(true),
            ..OwnerReference::default()
        });
        ObjectMeta {
            name: Some(pod.name.clone()),
            namespace: Some("shop".into()),
            uid: Some(pod.uid.clone()),
            creation_timestamp: Some(to_kubernetes(pod.created)),
            deletion_timestamp: pod.deleted_at.map(|at| to_kubernetes(at + Span::seconds(30))),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: Some(Vec::from_iter(owner)),
            ..ObjectMeta::default()
        }
    }
}
