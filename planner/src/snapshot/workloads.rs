//! How each workload is doing in the whole cluster. All pods go in, and counts by workload and by revision come out.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};
use models::{drain::Role, shadow::Daemon, surge::Attachment, time::Time};

use crate::cluster::{ClusterState, Pod, PodCount, PodHealth, STATIC_POD};

pub(crate) struct Workloads<'a> {
    by_name: HashMap<&'a str, Workload>,
    by_revision: HashMap<u32, PodCount>,
    /// How many pods each DaemonSet should have.
    daemon_sets: &'a BTreeMap<String, u32>,
    /// Whether some pod is unschedulable that is not one of the operator's.
    pub has_unschedulable: bool,
    /// The pods that are starting, and show no error.
    pub starting: Vec<&'a Pod>,
}

#[derive(Clone, Copy, Default)]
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
    pub(super) fn count(cluster: &'a ClusterState) -> Self {
        let mut by_name = HashMap::<_, Workload>::new();
        let mut by_revision = HashMap::<_, PodCount>::new();
        for (group, count) in cluster.pods.counts() {
            let workload = by_name.entry(group.workload.as_str()).or_default();
            // A detached pod is about to go, so the workload is not expected to get it back.
            if group.attachment != Attachment::Detached {
                workload.ready += count.ready;
            }
            workload.scheduled += count.all;
            workload.is_operator = group.role == Role::Operator;
            let revision = by_revision.entry(group.revision).or_default();
            revision.all += count.all;
            revision.ready += count.ready;
        }

        let mut has_unschedulable = false;
        let mut starting = Vec::new();
        for pod in cluster.pods.all().filter(|pod| pod.health != PodHealth::Ready) {
            let workload = by_name.entry(&pod.group.workload).or_default();
            if matches!(pod.health, PodHealth::New | PodHealth::Unschedulable) {
                workload.scheduled -= 1;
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
        Self { by_name, by_revision, daemon_sets: &cluster.daemon_sets, has_unschedulable, starting }
    }

    pub fn get(&self, name: &str) -> Workload {
        self.by_name.get(name).copied().unwrap_or_default()
    }

    pub fn is_all_ready(&self, revision: u32) -> bool {
        self.by_revision.get(&revision).is_some_and(|count| count.ready == count.all)
    }

    pub fn has_pod(&self, revision: u32) -> bool {
        self.by_revision.contains_key(&revision)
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
        self.by_revision.get(&daemon.revision).is_some_and(|count| count.ready > 0)
    }
}
