//! The scheduler's account of room for evicted pods. Candidates go in. Out come those whose pods fit nowhere else, and
//! whether one more node's pods fit while the nodes with a slot are away.

use foldhash::HashSet;
use models::{policy::Capacity, surge::Attachment};

use super::candidate::Candidate;
use crate::{
    availability::{Departure, Room},
    snapshot::{NodeView, Snapshot},
};

/// Once this many nodes have been found not to fit beside the others, the rest are taken not to either. On a large and full
/// cluster every pass would otherwise try thousands.
const MOST_REFUSALS: usize = 50;

pub(super) struct CapacityIndex<'a> {
    room: Room<'a>,
    /// The nodes that hold a slot and have yet to come back, once they have been needed.
    away: Option<Departure<'a>>,
    refusals: usize,
    /// The keys of the Deployments that nodes with a slot are surging.
    surging: HashSet<&'a str>,
}

impl<'a> CapacityIndex<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let holders = snapshot.cluster.ledger.ledger.slots.keys().filter_map(|name| snapshot.node(name));
        let pods = holders.filter(|node| node.is_leaving()).flat_map(|node| node.pods());
        let detached = pods.filter(|pod| pod.group.attachment == Attachment::Detached);
        let surging = detached.filter_map(|pod| pod.group.deployment.as_deref()).collect();
        Self { room: Room::new(snapshot), away: None, refusals: 0, surging }
    }

    /// Whether another node's surge relies on a pod of this one. If both went, each would wait for the other.
    pub fn has_replacement(&self, node: &NodeView) -> bool {
        let mut deployments = node.pods().iter().filter_map(|pod| pod.group.deployment.as_deref());
        !self.surging.is_empty() && deployments.any(|deployment| self.surging.contains(deployment))
    }

    /// Finds the shortages of a sorted queue, and moves the nodes that have one behind those of the same urgency that have
    /// none. Unless room is required, the search ends after the `enough` nodes that go next.
    pub fn put_fitting_first(&mut self, candidates: &mut [Candidate<'a>], enough: usize) {
        let mut fitting = 0;
        for candidate in candidates.iter_mut() {
            if fitting >= enough && candidate.node.availability().capacity != Capacity::Require {
                break;
            }
            let alone = Departure::of(&mut self.room, candidate.node);
            candidate.shortage = self.room.shortage(&[&alone]);
            candidate.is_room_checked = true;
            fitting += usize::from(candidate.shortage.is_none());
        }
        if candidates.iter().any(|candidate| candidate.shortage.is_some()) {
            candidates.sort_by_key(|candidate| {
                (candidate.target.urgency, candidate.obstacle.is_some(), candidate.shortage.is_some())
            });
        }
    }

    /// Whether other nodes are away, and more pods would fit nowhere if this one went too than if it waited.
    pub fn is_short_beside_others(&mut self, node: &NodeView<'a>) -> bool {
        let away = self.away.get_or_insert_with(|| Departure::under_way(&mut self.room, |_| true));
        if away.is_empty() {
            return false;
        }
        if self.refusals >= MOST_REFUSALS {
            return true;
        }
        let own = Departure::of(&mut self.room, node);
        let is_short = self.room.shortage_together(&own, away).is_some();
        self.refusals += usize::from(is_short);
        is_short
    }

    /// Counts a node as away.
    pub fn reserve(&mut self, node: &NodeView<'a>) {
        let away = self.away.get_or_insert_with(|| Departure::under_way(&mut self.room, |_| true));
        away.join(Departure::of(&mut self.room, node));
    }

    /// Begins another policy's queue, whose nodes may have room elsewhere.
    pub fn next_queue(&mut self) {
        self.refusals = 0;
    }
}
