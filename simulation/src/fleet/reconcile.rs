//! A model of the workloads' controllers and of the scheduler. The workloads and the nodes go in, and pods are
//! created, deleted and bound to nodes.

use models::{surge::Attachment, time::Span};

use super::{
    cluster::Cluster,
    pod::Pod,
    script::{Kind, WorkloadSpec},
    workload::Workload,
};

impl Cluster {
    /// Creates, deletes and schedules pods until the workloads have what they want, or can get no further.
    pub fn reconcile(&mut self) {
        // Every change of a pod sets `needs_reconciling` again.
        while self.needs_reconciling {
            self.needs_reconciling = false;
            self.remove_pods_of_deleted_nodes();
            for workload in 0..self.workloads.len() {
                if self.workloads[workload].is_per_node() {
                    self.reconcile_per_node_pods(workload);
                } else {
                    self.reconcile_replicas(workload);
                }
                self.replace_outdated_pod(workload);
            }
            for index in 0..self.pods.len() {
                self.schedule(index);
            }
            self.schedule_placeholders();
        }
        self.wake_pods();
    }

    /// Whether a DaemonSet or a static pod is to run on a node.
    pub fn should_run_on(&self, workload: usize, node: usize) -> bool {
        let workload = &self.workloads[workload];
        let machine = &self.nodes[node];
        let is_selected = match workload.spec.kind {
            Kind::Static => machine.spec.has_static_pod,
            _ => !workload.deselected.contains(&node),
        };
        machine.present && is_selected
    }

    /// Creates a pending pod and returns its index. A pod with no `name` gets a generated one.
    pub fn create_pod(&mut self, workload: usize, name: Option<String>) -> usize {
        let uid = self.next_resource_version();
        let owner = &self.workloads[workload];
        let name = name.unwrap_or_else(|| format!("{}-{uid:0>5}", owner.spec.name));
        let pod = Pod::new(name, uid, workload, owner.latest_revision(), self.now);
        let index = self.pods.len();
        self.pods.push(pod);
        self.pod_changed(index);
        index
    }

    fn remove_pods_of_deleted_nodes(&mut self) {
        while let Some(index) = self.pods.iter().position(|pod| self.is_on_deleted_node(pod)) {
            self.workloads[self.pods[index].workload].upset_at = self.now;
            self.remove_pod(index);
        }
    }

    fn is_on_deleted_node(&self, pod: &Pod) -> bool {
        pod.node.is_some_and(|node| !self.nodes[node].present)
    }

    fn reconcile_per_node_pods(&mut self, workload: usize) {
        for node in 0..self.nodes.len() {
            let existing = self.pods.iter().position(|pod| pod.workload == workload && pod.node == Some(node));
            let is_wanted = self.should_run_on(workload, node);
            if let Some(index) = existing {
                if !is_wanted && !self.pods[index].is_terminating() {
                    self.delete_pod(index);
                }
            } else if is_wanted {
                let name = format!("{}-{}", self.workloads[workload].spec.name, self.nodes[node].name);
                let index = self.create_pod(workload, Some(name));
                self.bind(index, node);
            }
        }
    }

    /// Creates or deletes one pod, if the workload has too few or too many.
    fn reconcile_replicas(&mut self, workload: usize) {
        let replicas = self.workloads[workload].spec.replicas;
        let is_live =
            |pod: &Pod| pod.workload == workload && !pod.is_terminating() && pod.attachment != Attachment::Detached;
        let live = self.pods.iter().filter(|pod| is_live(pod)).count();
        if live < replicas {
            self.create_replica(workload);
        } else if live > replicas
            && let Some(newest) = self.pods.iter().rposition(is_live)
        {
            // A ReplicaSet deletes a pod that is not Ready before one that is.
            let not_ready =
                self.pods.iter().rposition(|pod| is_live(pod) && !pod.is_ready()).filter(|_| self.shows_room);
            self.workloads[workload].upset_at = self.now;
            self.delete_pod(not_ready.unwrap_or(newest));
        }
    }

    fn create_replica(&mut self, workload: usize) {
        let WorkloadSpec { name, kind, replicas, .. } = self.workloads[workload].spec;
        match kind {
            Kind::ReplicaSet => {
                self.create_pod(workload, None);
            }
            // A StatefulSet reuses its pods' names, so a replacement waits until the old pod is gone.
            Kind::StatefulSet => {
                let mut names = (0..replicas).map(|ordinal| format!("{name}-{ordinal}"));
                if let Some(free_name) = names.find(|name| self.pods.iter().all(|pod| pod.name != *name)) {
                    self.create_pod(workload, Some(free_name));
                }
            }
            // The model replaces no other kind of pod.
            _ => {}
        }
    }

    /// Deletes one pod of an older revision, as a rolling update does. A Ready pod goes only while all the workload's
    /// pods are Ready, and a pod that is not Ready goes at once.
    fn replace_outdated_pod(&mut self, workload: usize) {
        let latest = self.workloads[workload].latest_revision();
        let is_outdated = |pod: &Pod| pod.workload == workload && pod.is_outdated(latest);
        if !self.pods.iter().any(is_outdated) {
            return;
        }
        let all_ready = self.pods.iter().filter(|pod| pod.workload == workload).all(Pod::is_ready);
        if let Some(index) = self.pods.iter().position(|pod| is_outdated(pod) && (all_ready || !pod.is_ready())) {
            self.workloads[workload].upset_at = self.now;
            self.delete_pod(index);
        }
    }

    /// Binds a pending pod to the emptiest node that takes it, and to a tainted node only if there is no other.
    fn schedule(&mut self, index: usize) {
        let pod = &self.pods[index];
        let workload = self.workload_of(pod);
        if pod.node.is_some() || pod.is_terminating() || workload.unschedulable {
            return;
        }
        let feasible = (0..self.nodes.len()).filter(|node| self.fits(workload, *node));
        let best = feasible.min_by_key(|node| (self.nodes[*node].is_tainted(), self.replicas_on(*node)));
        if let Some(node) = best.or_else(|| self.preempt_placeholder()) {
            self.bind(index, node);
        }
    }

    fn fits(&self, workload: &Workload, node: usize) -> bool {
        // DNS has a priority that makes room for it on a full node.
        self.takes_pods(node) && (workload.is_dns() || self.has_room(node))
    }

    pub fn takes_pods(&self, node: usize) -> bool {
        self.nodes[node].is_ready() && !self.nodes[node].is_cordoned()
    }

    pub fn has_room(&self, node: usize) -> bool {
        self.replicas_on(node) + self.placeholders.count_on(node) < self.nodes[node].spec.capacity
    }

    /// How many pods count against a node's capacity.
    pub fn replicas_on(&self, node: usize) -> usize {
        self.pods_on(node).filter(|pod| !self.workload_of(pod).is_per_node()).count()
    }

    fn bind(&mut self, index: usize, node: usize) {
        let kubelet_runs = self.nodes[node].kubelet_runs;
        let pod = &mut self.pods[index];
        pod.node = Some(node);
        pod.scheduled_at = self.now;
        // The pod stays pending, with no Ready condition, until its kubelet has seen it.
        pod.due = kubelet_runs.then_some(self.now + Span::seconds(1));
        self.pod_changed(index);
    }
}
