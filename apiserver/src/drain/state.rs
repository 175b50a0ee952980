//! What one round of a drain knows about its node. `run.rs` fills in a [`DrainState`], and `decide/` reads it.

use std::collections::{BTreeMap, BTreeSet};

use models::{
    marks::{DrainRecord, Marks},
    time::Time,
};

use super::{DrainPermit, PodIndex, PodToEvict, Refusal, drained_in_vain::ObstacleId};

/// A node in the middle of its drain. What costs extra requests to find out is `None` until an action asks for it.
#[derive(Clone, Debug)]
pub struct DrainState {
    /// The terms of the drain.
    pub permit: DrainPermit,
    /// The Node's marks, which include the record of how far the drain has come.
    pub marks: Marks,
    /// When the pods were listed.
    pub listed_at: Time,
    /// The pods that must leave.
    pub pods: Vec<PodToEvict>,
    /// The refusals of this round's dry run.
    pub dry_run_refusals: Option<BTreeMap<PodIndex, Refusal>>,
    /// The pods whose real eviction has been tried in this round.
    pub tried: BTreeSet<PodIndex>,
    /// The refusals of this round's real evictions.
    pub refusals: BTreeMap<PodIndex, Refusal>,
    /// The volumes that are attached although no pod on the node uses them.
    pub unused_volumes: Option<Vec<String>>,
    /// The obstacles that stayed when an earlier drain had evicted every other pod; see `drained_in_vain.rs`.
    pub known_obstacles: BTreeSet<ObstacleId>,
}

impl DrainState {
    /// The state at the start of a round, when the pods have been listed and nothing has been tried.
    pub(super) fn new(permit: DrainPermit, marks: Marks, listed_at: Time, pods: Vec<PodToEvict>) -> Self {
        Self {
            permit,
            marks,
            listed_at,
            pods,
            dry_run_refusals: None,
            tried: BTreeSet::new(),
            refusals: BTreeMap::new(),
            unused_volumes: None,
            known_obstacles: BTreeSet::new(),
        }
    }

    /// How far this attempt's drain has come. A record that another attempt left on the Node does not count.
    pub(super) fn record(&self) -> DrainRecord {
        match self.stored_record() {
            Some(record) => record.clone(),
            None => DrainRecord { attempt: self.permit.attempt.clone(), ..DrainRecord::default() },
        }
    }

    /// The Node's marks with `record` in them. A node that is being drained has not returned to service.
    pub(super) fn marks_with(&self, record: DrainRecord) -> Box<Marks> {
        let mut marks = self.marks.clone();
        marks.record.drain = Some(record);
        marks.record.returned_at = None;
        Box::new(marks)
    }

    /// The pods that have yet to be evicted.
    pub(super) fn running_pods(&self) -> Vec<PodIndex> {
        self.pods_to_drain().filter(|&index| self.pods[index].stops_by.is_none()).collect()
    }

    /// The pods that are terminating.
    pub(super) fn stopping_pods(&self) -> Vec<PodIndex> {
        self.pods_to_drain().filter(|&index| self.pods[index].stops_by.is_some()).collect()
    }

    fn pods_to_drain(&self) -> impl Iterator<Item = PodIndex> {
        (0..self.pods.len()).filter(move |&index| !self.came_back_after_cordon(&self.pods[index]))
    }

    /// A pod that ignores the cordon is evicted once. Its replacement is left alone, as it would only come back again.
    fn came_back_after_cordon(&self, pod: &PodToEvict) -> bool {
        let Some(record) = self.stored_record() else { return false };
        record.cordoned_at.is_some() && pod.ignores_cordon && !record.evict_once.contains(&pod.uid)
    }

    fn stored_record(&self) -> Option<&DrainRecord> {
        self.marks.record.drain.as_ref().filter(|record| record.attempt == self.permit.attempt)
    }
}
