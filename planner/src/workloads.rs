//! How each workload is doing in the whole cluster. It is counted once a pass, however many nodes ask.

use foldhash::HashMap;
use models::{drain::Role, shadow::Daemon, time::Time};

use crate::{
    cluster::{PodCount, PodHealth, Pods, STATIC_POD},
    pass::Pass,
};

#[derive(Default)]
pub(crate) struct Workloads<'w> {
    by_name: HashMap<&'w str, Workload>,
    revisions: HashMap<u32, PodCount>,
    /// Whether the scheduler finds no node for some pod that is not the operator's.
    pub has_unschedulable: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Workload {
    pub ready: u32,
    /// Since when the latest of its pods that are on their way has been.
    pub starting_since: Option<Time>,
    pub has_unschedulable: bool,
    pub is_the_operators: bool,
    /// How many of its pods have a node.
    scheduled: u32,
}

impl<'w> Workloads<'w> {
    pub fn count(pods: &'w Pods) -> Self {
        let mut counted = Self::default();
        for (template, count) in pods.counts() {
            let workload = counted.by_name.entry(&template.workload).or_default();
            workload.ready += count.ready;
            workload.scheduled += count.all;
            workload.is_the_operators = template.role == Role::Operator;
            let revision = counted.revisions.entry(template.revision).or_default();
            revision.all += count.all;
            revision.ready += count.ready;
        }
        for pod in pods.all().filter(|pod| pod.health != PodHealth::Ready) {
            let workload = counted.by_name.entry(&pod.group.workload).or_default();
            workload.scheduled -= u32::from(matches!(pod.health, PodHealth::New | PodHealth::Unschedulable));
            match pod.health {
                PodHealth::New | PodHealth::Starting => {
                    workload.starting_since = workload.starting_since.max(Some(pod.since));
                }
                PodHealth::Unschedulable => {
                    workload.has_unschedulable = true;
                    counted.has_unschedulable |= !workload.is_the_operators;
                }
                PodHealth::Ready | PodHealth::Broken | PodHealth::CrashLooping | PodHealth::Terminating => {}
            }
        }
        counted
    }

    pub fn get(&self, name: &str) -> Workload {
        self.by_name.get(name).copied().unwrap_or_default()
    }

    pub fn is_all_ready(&self, revision: u32) -> bool {
        self.revisions.get(&revision).is_some_and(|count| count.ready == count.all)
    }

    pub fn has_pod(&self, revision: u32) -> bool {
        self.revisions.contains_key(&revision)
    }
}

impl Pass<'_> {
    /// Whether a DaemonSet or a static pod that has no pod on some node may still want one there.
    ///
    /// A DaemonSet that has a pod on as many nodes as it wants has dropped that node, as by a change of its selector.
    pub fn lacks_pods(&mut self, daemon: &Daemon) -> bool {
        let is_static = daemon.workload.split('/').nth(1) == Some(STATIC_POD);
        match self.world.daemon_sets.get(&daemon.workload) {
            Some(wanted) => self.workloads().get(&daemon.workload).scheduled < *wanted,
            // It has been deleted, or is of another API group. Then only its pods on other nodes tell.
            None => is_static || self.workloads().revisions.get(&daemon.revision).is_some_and(|count| count.ready > 0),
        }
    }
}
