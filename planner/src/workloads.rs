//! How each workload is doing in the whole cluster. It is counted once a pass, however many nodes ask.

use foldhash::{HashMap, HashSet};
use models::time::Time;

use crate::world::{Condition, Pods};

#[derive(Default)]
pub(crate) struct Workloads<'w> {
    by_name: HashMap<&'w str, Workload>,
    ready_revisions: HashSet<u32>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Workload {
    pub ready: u32,
    /// Since when the latest of its pods that are on their way has been.
    pub starting_since: Option<Time>,
    pub has_unschedulable: bool,
}

impl<'w> Workloads<'w> {
    pub fn count(pods: &'w Pods) -> Self {
        let mut counted = Self::default();
        for (template, count) in pods.counts().filter(|(_, count)| count.ready > 0) {
            counted.by_name.entry(&template.workload).or_default().ready += count.ready;
            counted.ready_revisions.insert(template.revision);
        }
        for pod in pods.all().filter(|pod| pod.condition != Condition::Ready) {
            let workload = counted.by_name.entry(&pod.template.workload).or_default();
            match pod.condition {
                Condition::New | Condition::Starting => {
                    workload.starting_since = workload.starting_since.max(Some(pod.since));
                }
                Condition::Unschedulable => workload.has_unschedulable = true,
                Condition::Ready | Condition::Broken | Condition::CrashLooping | Condition::Terminating => {}
            }
        }
        counted
    }

    pub fn get(&self, name: &str) -> Workload {
        self.by_name.get(name).copied().unwrap_or_default()
    }

    pub fn has_ready_pod(&self, revision: u32) -> bool {
        self.ready_revisions.contains(&revision)
    }
}
