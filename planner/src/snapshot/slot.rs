//! Matches a slot with its Node and shadow. A stored slot goes in, and its [`SlotState`] comes out.
//!
//! An update begins with three writes: the slot in the ledger, the claim on the Node, and the admission in the shadow.
//! The controller can stop after any of them, and people can delete things, so every combination has a state.

use models::{
    ledger::Slot,
    marks::{BadRecord, Marks},
    shadow::State,
};

use super::{Attempt, NodeView, Snapshot};
use crate::cluster::Shadow;

pub(crate) enum SlotState<'a> {
    /// The cache has no Node with the slot's name and UID.
    NodeGone,
    /// The Node's record of marks cannot be read, so nothing is known of its drain.
    UnreadableMarks(&'a BadRecord),
    /// The shadow cannot be read, or the cache has an older version of it than the slot was made from.
    ShadowUnknown,
    /// The admission has yet to be written.
    NotAdmitted(Holder<'a>),
    /// The shadow has the slot's admission.
    Admitted(Attempt<'a>),
    /// The shadow has moved on without the slot's admission. Somebody deleted or reset it, or only marks were found.
    AdmissionLost(Holder<'a>),
}

/// A node that holds a slot, with a shadow and marks that can be read.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a> {
    pub node: &'a NodeView<'a>,
    pub shadow: &'a Shadow,
    pub marks: &'a Marks,
    pub slot: &'a Slot,
}

impl Holder<'_> {
    /// Whether the shadow asks for an update with no admission, as the controller of Brupop 1.4 does.
    pub fn is_updated_by_old_controller(&self) -> bool {
        self.shadow.spec.state != State::Idle
    }
}

pub(crate) fn slot_state<'a>(snapshot: &'a Snapshot<'a>, name: &str, slot: &'a Slot) -> SlotState<'a> {
    let Some(node) = snapshot.node(name).filter(|node| node.object.uid == slot.node_uid) else {
        return SlotState::NodeGone;
    };
    let marks = match &node.object.marks {
        Ok(marks) => marks,
        Err(bad) => return SlotState::UnreadableMarks(bad),
    };
    let Some(shadow) = node.shadow else { return SlotState::ShadowUnknown };
    if let Some(admission) = node.admission().filter(|admission| admission.id == slot.id) {
        return SlotState::Admitted(Attempt { node, shadow, marks, slot, admission });
    }

    // The slot names the one version of the shadow's spec that its admission may replace.
    let (uid, generation) = &slot.shadow;
    let holder = Holder { node, shadow, marks, slot };
    if shadow.uid != *uid || shadow.generation > *generation {
        SlotState::AdmissionLost(holder)
    } else if shadow.generation == *generation {
        SlotState::NotAdmitted(holder)
    } else {
        SlotState::ShadowUnknown
    }
}
