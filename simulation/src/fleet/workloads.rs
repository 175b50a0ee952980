//! A model of the workloads' controllers, the scheduler and PodDisruptionBudgets.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec, PodDisruptionBudgetStatus},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use models::time::Span;

use super::{
    cluster::Cluster,
    pod::Pod,
    script::{Kind, Symptom, WorkloadSpec},
};

pub(super) struct Workload {
    pub spec: WorkloadSpec,
    /// What is wrong with each revision. The last is the one that is wanted.
    pub revisions: Vec<Option<Symptom>>,
    /// What ails all its pods for now.
    pub outage: Option<Symptom>,
    pub unschedulable: bool,
    /// For a DaemonSet: the nodes that it does not select.
    pub deselected: BTreeSet<usize>,
    /// Whether its pods have the annotation `karpenter.sh/do-not-disrupt`.
    pub protected: bool,
    /// How often the script has restarted one of its pods.
    pub restarts: usize,
    /// Whether anything but a release has ever made it unhealthy, so that it may rightly prove nothing.
    pub disturbed: bool,
}

impl Workload {
    pub fn new(spec: WorkloadSpec) -> Self {
        Self {
            spec,
            revisions: vec![None],
            outage: None,
            unschedulable: false,
            deselected: BTreeSet::new(),
            protected: false,
            restarts: 0,
            disturbed: false,
        }
    }

    /// Whether its pods stay on their node through a drain.
    pub fn stays(&self) -> bool {
        matches!(self.spec.kind, Kind::DaemonSet | Kind::Static)
    }
}

impl Cluster {
    /// Makes, deletes and schedules pods until the workloads have what they want, or can get no further.
    pub fn reconcile(&mut self) {
        while std::mem::take(&mut self.needs_reconciling) {
            while let Some(orphan) = self.pods.iter().position(|pod| pod.node.is_some_and(|n| !self.nodes[n].present)) {
                self.remove_pod(orphan);
            }
            for workload in 0..self.workloads.len() {
                if self.workloads[workload].stays() {
                    self.reconcile_daemons(workload);
                } else {
                    self.reconcile_replicas(workload);
                }
                self.roll(workload);
            }
            for index in 0..self.pods.len() {
                self.schedule(index);
            }
        }
        self.wake_pods();
    }

    /// The nodes on which a DaemonSet or a static pod is to run.
    pub fn wants(&self, workload: usize, node: usize) -> bool {
        let (workload, machine) = (&self.workloads[workload], &self.nodes[node]);
        let selected = match workload.spec.kind {
            Kind::Static => machine.spec.has_static_pod,
            _ => !workload.deselected.contains(&node),
        };
        machine.present && selected
    }

    fn reconcile_daemons(&mut self, workload: usize) {
        for node in 0..self.nodes.len() {
            let own = self.pods.iter().position(|pod| pod.workload == workload && pod.node == Some(node));
            match (own, self.wants(workload, node)) {
                (None, true) => {
                    let name = format!("{}-{}", self.workloads[workload].spec.name, self.nodes[node].name);
                    let index = self.create_pod(workload, Some(name));
                    self.bind(index, node);
                }
                (Some(index), false) if self.pods[index].deleted_at.is_none() => self.delete_pod(index),
                _ => {}
            }
        }
    }

    fn reconcile_replicas(&mut self, workload: usize) {
        let WorkloadSpec { name, kind, replicas, .. } = self.workloads[workload].spec;
        let is_live = |pod: &Pod| pod.workload == workload && pod.deleted_at.is_none();
        let live = self.pods.iter().filter(|pod| is_live(pod)).count();
        if live > replicas
            && let Some(surplus) = self.pods.iter().rposition(is_live)
        {
            self.delete_pod(surplus);
        }
        if live >= replicas {
            return;
        }
        match kind {
            Kind::ReplicaSet => _ = self.create_pod(workload, None),
            Kind::StatefulSet => {
                let mut names = (0..replicas).map(|ordinal| format!("{name}-{ordinal}"));
                if let Some(free) = names.find(|name| self.pods.iter().all(|pod| pod.name != *name)) {
                    self.create_pod(workload, Some(free));
                }
            }
            _ => {}
        }
    }

    /// Replaces pods of older revisions, one at a time while the others are Ready. Those that are down go at once.
    fn roll(&mut self, workload: usize) {
        let wanted = self.workloads[workload].revisions.len() - 1;
        let is_old = |pod: &Pod| pod.workload == workload && pod.revision != wanted && pod.deleted_at.is_none();
        if !self.pods.iter().any(is_old) {
            return;
        }
        let all_ready = self.pods.iter().all(|pod| pod.workload != workload || pod.is_ready());
        if let Some(index) = self.pods.iter().position(|pod| is_old(pod) && (all_ready || !pod.is_ready())) {
            self.delete_pod(index);
        }
    }

    pub fn create_pod(&mut self, workload: usize, name: Option<String>) -> usize {
        let uid = self.next_version();
        let own = &self.workloads[workload];
        let name = name.unwrap_or_else(|| format!("{}-{uid:0>5}", own.spec.name));
        self.pods.push(Pod::new(name, uid, workload, own.revisions.len() - 1, self.now));
        self.pod_changed(self.pods.len() - 1);
        self.pods.len() - 1
    }

    /// Binds a pending pod to the emptiest node that takes it, and to a tainted one last.
    fn schedule(&mut self, index: usize) {
        let pod = &self.pods[index];
        let workload = &self.workloads[pod.workload];
        if pod.node.is_some() || pod.deleted_at.is_some() || workload.unschedulable {
            return;
        }
        let load = |node: usize| {
            self.pods.iter().filter(|pod| pod.node == Some(node) && !self.workloads[pod.workload].stays()).count()
        };
        // DNS has a priority that makes room for it.
        let fits = self.present().filter(|(node, machine)| {
            machine.is_ready()
                && !machine.is_cordoned()
                && (load(*node) < machine.spec.room || workload.spec.name == "dns")
        });
        if let Some((node, _)) = fits.min_by_key(|(node, machine)| (machine.is_tainted(), load(*node))) {
            self.bind(index, node);
        }
    }

    fn bind(&mut self, index: usize, node: usize) {
        self.pods[index].node = Some(node);
        self.pods[index].scheduled = self.now;
        self.pod_changed(index);
        // The pod has no Ready condition until its kubelet has seen it.
        self.pods[index].due = self.nodes[node].kubelet_runs.then_some(self.now + Span::seconds(1));
    }

    /// How many of a workload's pods are Ready, and how many its budget wants to be.
    pub fn budget_state(&self, workload: usize) -> Option<(usize, usize)> {
        let own = &self.workloads[workload];
        let wanted = own.spec.replicas.saturating_sub(own.spec.budget.filter(|_| !own.stays())?);
        Some((self.pods.iter().filter(|pod| pod.workload == workload && pod.is_ready()).count(), wanted))
    }

    pub fn budgets(&self) -> Vec<PodDisruptionBudget> {
        let budget = |workload: usize| {
            let (healthy, wanted) = self.budget_state(workload)?;
            let spec = &self.workloads[workload].spec;
            let labels = BTreeMap::from([("app".to_owned(), spec.name.to_owned())]);
            let selector = LabelSelector { match_labels: Some(labels), match_expressions: None };
            Some(PodDisruptionBudget {
                metadata: ObjectMeta {
                    name: Some(spec.name.into()),
                    namespace: Some("shop".into()),
                    generation: spec.budget.map(|most| most as i64),
                    ..ObjectMeta::default()
                },
                spec: Some(PodDisruptionBudgetSpec { selector: Some(selector), ..Default::default() }),
                status: Some(PodDisruptionBudgetStatus {
                    disruptions_allowed: healthy.saturating_sub(wanted) as i32,
                    current_healthy: healthy as i32,
                    desired_healthy: wanted as i32,
                    expected_pods: spec.replicas as i32,
                    ..PodDisruptionBudgetStatus::default()
                }),
            })
        };
        (0..self.workloads.len()).filter_map(budget).collect()
    }
}
