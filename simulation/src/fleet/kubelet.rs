//! A model of how kubelets run pods. The defects of releases and the faults of workloads go in. Starts, crashes and
//! back-offs come out, each as a change for the controller's watch of pods.

use std::ops::Range;

use models::time::{Span, Time};

use super::{
    cluster::{Cluster, PodChange},
    pod::{Pod, PodState},
    script::{Kind, Symptom},
};
use crate::host::Defect;

/// How long a flapping pod is Ready.
const RUN_BETWEEN_CRASHES: Span = Span::seconds(40);
/// After this many crashes in a row, a pod stays in its back-off until its symptom ends. Weeks of restarts would cost
/// time and show nothing new.
const MAX_CRASHES: u32 = 10;
/// A container that has run for this long starts again with the shortest back-off.
const BACK_OFF_RESET: Span = Span::minutes(10);
/// How long a deleted pod takes to stop.
const STOP_TIME: Span = Span::seconds(3);

impl Cluster {
    /// The symptom that a pod has because of the version on its node.
    pub fn symptom_of_release(&self, pod: &Pod) -> Option<Symptom> {
        let defect = self.defect(pod.node?)?;
        match (defect, self.workload_of(pod).spec.kind) {
            (Defect::DaemonsCrash, Kind::DaemonSet) | (Defect::StaticPodsCrash, Kind::Static) => Some(Symptom::Crashes),
            (Defect::DaemonsFlap, Kind::DaemonSet) => Some(Symptom::Flaps),
            (Defect::AppsCrash, Kind::ReplicaSet | Kind::StatefulSet) => Some(Symptom::Crashes),
            (Defect::AppsHang, Kind::ReplicaSet | Kind::StatefulSet) => Some(Symptom::Hangs),
            (Defect::AppsFlap, Kind::ReplicaSet | Kind::StatefulSet) => Some(Symptom::Flaps),
            _ => None,
        }
    }

    /// The symptom that a pod would have on any version, because of an outage or a bad revision.
    pub fn symptom_of_workload(&self, pod: &Pod) -> Option<Symptom> {
        let workload = self.workload_of(pod);
        workload.outage.or(workload.revisions[pod.revision])
    }

    /// Whether a pod cannot start because no DNS pod is Ready.
    pub fn lacks_dns(&self, pod: &Pod) -> bool {
        if !self.workload_of(pod).spec.needs_dns || pod.state != PodState::Starting {
            return false;
        }
        !self.pods.iter().any(|other| self.workload_of(other).is_dns() && other.is_ready())
    }

    fn symptom(&self, pod: &Pod) -> Option<Symptom> {
        if let Some(symptom) = self.symptom_of_workload(pod) {
            return Some(symptom);
        }
        if let Some(symptom) = self.symptom_of_release(pod) {
            return Some(symptom);
        }
        self.lacks_dns(pod).then_some(Symptom::Hangs)
    }

    /// Sets a timer for each idle pod whose symptom has come or gone.
    pub fn wake_pods(&mut self) {
        for index in 0..self.pods.len() {
            if let Some(seconds) = self.seconds_to_react(&self.pods[index]) {
                let delay = Span::seconds(self.rng.u64(seconds));
                self.pods[index].due = Some(self.now + delay);
            }
        }
    }

    /// How many seconds the kubelet may take to act on an idle pod, if it has any reason to act.
    fn seconds_to_react(&self, pod: &Pod) -> Option<Range<u64>> {
        if pod.due.is_some() || !self.nodes[pod.node?].kubelet_runs {
            return None;
        }
        if pod.is_terminating() {
            return Some(1..2);
        }
        let symptom = self.symptom(pod);
        let would_crash = matches!(symptom, Some(Symptom::Crashes | Symptom::Flaps));
        match pod.state {
            PodState::Ready if symptom.is_some() => Some(0..20),
            PodState::Starting if symptom != Some(Symptom::Hangs) => Some(1..10),
            PodState::CrashLoopBackOff if !would_crash => Some(1..300),
            _ => None,
        }
    }

    /// Does what is due for a pod.
    pub fn step_pod(&mut self, index: usize) {
        self.pods[index].due = None;
        let pod = &self.pods[index];
        if pod.is_terminating() {
            self.remove_pod(index);
            return;
        }
        if matches!(pod.state, PodState::Pending | PodState::CrashLoopBackOff) {
            self.start_container(index);
            return;
        }
        let is_ready = pod.state == PodState::Ready;
        match self.symptom(pod) {
            None => self.set_pod_state(index, PodState::Ready),
            Some(Symptom::Hangs) => self.set_pod_state(index, PodState::Starting),
            Some(Symptom::Crashes) => self.crash_container(index),
            Some(Symptom::Flaps) if is_ready => self.crash_container(index),
            Some(Symptom::Flaps) => {
                self.pods[index].due = Some(self.now + RUN_BETWEEN_CRASHES);
                self.set_pod_state(index, PodState::Ready);
            }
        }
    }

    /// Ends a pod's container. As under a real kubelet, the first restart is at once and later ones back off.
    pub fn crash_container(&mut self, index: usize) {
        let now = self.now;
        // A container that fails its liveness probe and stops cleanly exits with 0.
        let stops_cleanly = self.rng.u8(..4) == 0;
        let pod = &mut self.pods[index];
        if pod.started_at + BACK_OFF_RESET < now {
            pod.crashes = 0;
        }
        pod.crashes += 1;
        pod.crashes_since_uncordon += 1;
        if stops_cleanly {
            pod.record_termination(0, "Completed", now);
        } else {
            pod.record_termination(1, "Error", now);
        }

        if pod.crashes == 1 {
            self.start_container(index);
            return;
        }
        pod.due = if pod.crashes < MAX_CRASHES { Some(now + back_off(pod.crashes)) } else { None };
        self.set_pod_state(index, PodState::CrashLoopBackOff);
    }

    fn start_container(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        if pod.state != PodState::Pending {
            pod.restarts += 1;
        }
        pod.started_at = self.now;
        pod.due = Some(self.now + self.workloads[pod.workload].spec.startup_time);
        self.set_pod_state(index, PodState::Starting);
    }

    /// Restarts the pods of a node whose host has booted. `stopped_at` is when the shutdown stopped the containers
    /// gracefully, if it did.
    pub fn restart_pods(&mut self, node: usize, stopped_at: Option<Time>) {
        for index in self.pod_indexes_on(node) {
            let pod = &mut self.pods[index];
            pod.crashes = 0;
            if pod.state != PodState::Pending {
                match stopped_at {
                    Some(stopped_at) => pod.record_termination(143, "Error", stopped_at),
                    None => pod.record_termination(255, "Unknown", self.now),
                }
            }
            self.start_container(index);
        }
    }

    /// Sets the pods of a node that has gone silent to not Ready, as the node controller does.
    pub fn set_pods_not_ready(&mut self, node: usize) {
        for index in self.pod_indexes_on(node) {
            if self.pods[index].state == PodState::Ready {
                self.set_pod_state(index, PodState::Starting);
            }
        }
    }

    /// Asks a pod to stop. A pod whose kubelet is down stays terminating until the kubelet is back.
    pub fn delete_pod(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        let can_stop = pod.node.is_none_or(|node| self.nodes[node].kubelet_runs);
        pod.deleted_at = Some(self.now);
        pod.due = can_stop.then_some(self.now + STOP_TIME);
        self.pod_changed(index);
    }

    /// Removes a pod from the API server. The indexes of all later pods shift.
    pub fn remove_pod(&mut self, index: usize) {
        let pod = self.pods.remove(index);
        let object = self.pod_object(&pod);
        self.queue_pod_change(PodChange::Deleted(object));
    }

    /// Sends the current state of a pod to the watches.
    pub fn pod_changed(&mut self, index: usize) {
        let object = self.pod_object(&self.pods[index]);
        self.queue_pod_change(PodChange::Applied(object));
    }

    fn set_pod_state(&mut self, index: usize, state: PodState) {
        let pod = &mut self.pods[index];
        if pod.state == PodState::Ready {
            self.workloads[pod.workload].upset_at = self.now;
        }
        pod.set_state(state, self.now);
        self.pod_changed(index);
    }

    pub fn queue_pod_change(&mut self, change: PodChange) {
        self.changes.pods.push(change);
        self.changes.any = true;
        self.needs_reconciling = true;
        self.needs_recording = true;
    }
}

/// The kubelet's back-off: 10 seconds after the second crash in a row, and then twice as long up to 5 minutes.
fn back_off(crashes: u32) -> Span {
    let doublings = (crashes - 2).min(5);
    Span::seconds(10).times(1 << doublings).min(Span::minutes(5))
}
