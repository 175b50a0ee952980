//! Running totals of the cluster's pods. Each pod that comes or goes goes in, and counts by workload and by revision come
//! out, so that no pass has to count them.

use std::hash::Hash;

use foldhash::HashMap;
use models::{drain::Role, surge::Attachment, text::fingerprint};

use super::{pod::Pod, pod_detail::PodHealth};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodCounts {
    /// The key is a fingerprint of the workload's name.
    by_workload: HashMap<u64, WorkloadCount>,
    by_revision: HashMap<u32, RevisionCount>,
    old_controllers: u32,
    /// The pods that carry the mark of a surge.
    detached: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct WorkloadCount {
    pub all: u32,
    /// A detached pod is about to go, so it does not count as Ready.
    pub ready: u32,
    /// How many of the pods are the operator's controller or apiserver.
    pub of_operator: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RevisionCount {
    pub all: u32,
    pub ready: u32,
}

impl PodCounts {
    pub(super) fn add(&mut self, pod: &Pod) {
        self.adjust(pod, 1);
    }

    pub(super) fn subtract(&mut self, pod: &Pod) {
        self.adjust(pod, -1);
    }

    pub fn of_workload(&self, name: &str) -> WorkloadCount {
        self.by_workload.get(&fingerprint(&[name])).copied().unwrap_or_default()
    }

    pub fn of_revision(&self, revision: u32) -> RevisionCount {
        self.by_revision.get(&revision).copied().unwrap_or_default()
    }

    /// Every revision that has a pod.
    pub fn revisions(&self) -> impl Iterator<Item = u32> {
        self.by_revision.keys().copied()
    }

    /// Whether the controller of Brupop 1.4 has a pod.
    pub fn has_old_controller(&self) -> bool {
        self.old_controllers > 0
    }

    /// Whether some pod carries the mark of a surge.
    pub fn has_detached_pod(&self) -> bool {
        self.detached > 0
    }

    fn adjust(&mut self, pod: &Pod, by: i32) {
        let group = &pod.group;
        let is_ready = pod.health == PodHealth::Ready;
        let adjust_if = |applies: bool, count: &mut u32| {
            if applies {
                *count = count.saturating_add_signed(by);
            }
        };
        edit_count(&mut self.by_workload, fingerprint(&[&group.workload]), |count| {
            adjust_if(true, &mut count.all);
            adjust_if(is_ready && group.attachment != Attachment::Detached, &mut count.ready);
            adjust_if(group.role == Role::Operator, &mut count.of_operator);
        });
        edit_count(&mut self.by_revision, group.revision, |count| {
            adjust_if(true, &mut count.all);
            adjust_if(is_ready, &mut count.ready);
        });
        adjust_if(group.is_old_controller, &mut self.old_controllers);
        adjust_if(group.attachment != Attachment::Attached, &mut self.detached);
    }
}

/// Edits the count under `key`, and drops it if it comes to zero.
fn edit_count<K: Copy + Hash + Eq, C: Default + PartialEq>(
    counts: &mut HashMap<K, C>,
    key: K,
    edit: impl FnOnce(&mut C),
) {
    let count = counts.entry(key).or_default();
    edit(count);
    if *count == C::default() {
        counts.remove(&key);
    }
}
