//! Writes of a kind of which a plan could have thousands. Each goes in with its urgency, and two bounded lists come out.

use crate::plan::Write;

/// The most writes of one kind in a plan that no node with a slot waits for. They are written a few at a time anyway.
const MOST_OTHER_WRITES: usize = 500;

#[derive(Default)]
pub(super) struct RankedWrites {
    /// The writes for nodes that hold a slot.
    pub urgent: Vec<Write>,
    /// The writes that go after all the rest of the plan.
    pub other: Vec<Write>,
}

impl RankedWrites {
    pub fn has_room(&self, is_urgent: bool) -> bool {
        is_urgent || self.other.len() < MOST_OTHER_WRITES
    }

    pub fn push(&mut self, write: Write, is_urgent: bool) {
        if is_urgent {
            self.urgent.push(write);
        } else {
            self.other.push(write);
        }
    }
}
