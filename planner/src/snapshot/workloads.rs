//! How each workload is doing in the whole cluster. The pods and their counts go in, and the state of a workload or a revision comes out.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};
use models::{shadow::Daemon, time::Time};

use crate::cluster::{ClusterState, Pod, PodCounts, PodHealth, STATIC_POD};

pub(crate) struct Workloads<'a> {
    counts: &'a PodCounts,
    waiting: HashMap<&'a str, Waiting>,
    /// How many pods each DaemonSet should have.
    daemon_sets: &'a BTreeMap<String, u32>,
    /// Whether some pod is unschedulable that is not one of the operator's.
    pub has_unschedulable: bool,
    /// The pods that are starting, and show no error.
    pub starting: Vec<&'a Pod>,
}

/// The pods of one workload that have yet to get a node, or to start.
#[derive(Clone, Copy, Default)]
struct Waiting {
    unscheduled: u32,
    starting_since: Option<Time>,
    has_unschedulable: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    /// How many of the workload's pods are Ready.
    pub ready: u32,
    /// When the latest of the pods that are still starting began to.
    pub starting_since: Option<Time>,
    pub has_unschedulable: bool,
    /// Whether this is the operator's controller or apiserver.
    pub is_operator: bool,
    /// How many of the workload's pods have a node.
    scheduled: u32,
}

impl<'a> Workloads<'a> {
    pub(super) fn of(cluster: &'a ClusterState) -> Self {
        let mut waiting = HashMap::<_, Waiting>::new();
        let mut has_unschedulable = false;
        let mut starting = Vec::new();
        for pod in cluster.pods.not_ready() {
            let workload = waiting.entry(pod.group.workload.as_str()).or_default();
            if matches!(pod.health, PodHealth::New | PodHealth::Unschedulable) {
                workload.unscheduled += 1;
            }
            if matches!(pod.health, PodHealth::New | PodHealth::Starting) {
                workload.starting_since = workload.starting_since.max(Some(pod.since));
                starting.push(pod);
            }
            if pod.health == PodHealth::Unschedulable {
                workload.has_unschedulable = true;
                has_unschedulable |= !pod.group.belongs_to_operator;
            }
        }
        Self { counts: cluster.pods.counts(), waiting, daemon_sets: &cluster.daemon_sets, has_unschedulable, starting }
    }

    pub fn get(&self, name: &str) -> Workload {
        let count = self.counts.of_workload(name);
        let waiting = self.waiting.get(name).copied().unwrap_or_default();
        Workload {
            ready: count.ready,
            starting_since: waiting.starting_since,
            has_unschedulable: waiting.has_unschedulable,
            is_operator: count.of_operator > 0,
            scheduled: count.all - waiting.unscheduled,
        }
    }

    pub fn is_all_ready(&self, revision: u32) -> bool {
        let count = self.counts.of_revision(revision);
        count.all > 0 && count.ready == count.all
    }

    pub fn has_pod(&self, revision: u32) -> bool {
        self.counts.of_revision(revision).all > 0
    }

    /// Whether a DaemonSet or a static pod that has no pod on some node may still want one there.
    pub fn may_want_more_pods(&self, daemon: &Daemon) -> bool {
        if let Some(wanted) = self.daemon_sets.get(&daemon.workload) {
            // A DaemonSet that has all the pods it wants has dropped the node, as after a change of its selector.
            return self.get(&daemon.workload).scheduled < *wanted;
        }
        if daemon.workload.split('/').nth(1) == Some(STATIC_POD) {
            return true;
        }
        // The DaemonSet has been deleted, or is of another API group. Only its pods on other nodes tell which.
        self.counts.of_revision(daemon.revision).ready > 0
    }
}
