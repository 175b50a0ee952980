//! Limits the downloads of nodes that wait for a slot. The waiting nodes go in, and whether one more may download comes out.

use super::candidate::Candidate;
use crate::eligibility::Urgency;

/// Lets about one batch of nodes download ahead. A download overwrites the image that the host could go back to, so the
/// whole fleet must not download at once.
pub(super) struct DownloadPlaces {
    places: usize,
    taken: usize,
    /// Nodes with an obstacle may wait for long, so their downloads do not keep other nodes from starting one.
    taken_by_unobstructed: usize,
}

impl DownloadPlaces {
    pub fn new<'c, 'a: 'c>(places: usize, waiting: impl Iterator<Item = &'c Candidate<'a>>) -> Self {
        let mut counted = Self { places, taken: 0, taken_by_unobstructed: 0 };
        for candidate in waiting.filter(|candidate| candidate.is_downloading_ahead()) {
            counted.take(candidate);
        }
        counted
    }

    pub fn has_room_for(&self, candidate: &Candidate) -> bool {
        let taken = if candidate.obstacle.is_none() { self.taken_by_unobstructed } else { self.taken };
        let has_place = taken < self.places || candidate.target.urgency == Urgency::Rollback;
        has_place && candidate.blocking_shortage().is_none()
    }

    pub fn take(&mut self, candidate: &Candidate) {
        self.taken += 1;
        if candidate.obstacle.is_none() {
            self.taken_by_unobstructed += 1;
        }
    }
}
