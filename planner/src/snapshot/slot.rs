//! Matches a slot with its Node and shadow. A stored slot goes in, and its [`SlotState`] comes out.
//!
//! An attempt begins with three writes: the slot in the ledger, the claim on the Node, and the admission in the shadow or
//! the NodeOperation. The controller can stop after any of them, and people can delete things, so every combination has a state.

use models::{
    ledger::Slot,
    marks::{BadRecord, Marks},
    operation::AttemptId,
    shadow::State,
};

use super::{Attempt, NodeView, Snapshot, Work};
use crate::cluster::Shadow;

pub(crate) enum SlotState<'a> {
    /// The cache has no Node with the slot's name and UID.
    NodeGone,
    /// The Node's record of marks cannot be read, so nothing is known of its drain.
    UnreadableMarks(&'a BadRecord),
    /// The shadow or the operation cannot be read, or the cache has an older version than the slot was made from.
    Unknown,
    /// The admission has yet to be written.
    NotAdmitted(Holder<'a>),
    /// The shadow or the operation has the slot's admission.
    Admitted(Attempt<'a>),
    /// The shadow has moved on without the slot's admission. Somebody deleted or reset it, or only marks were found.
    AdmissionLost(Holder<'a>),
    /// The cache lacks the slot's operation, perhaps only because it is behind.
    OperationMissing,
    /// The slot's operation is gone in spite of its finalizer, or has moved on without the slot's admission.
    OperationLost(Holder<'a>),
}

/// A node that holds a slot, with a shadow and marks that can be read.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a> {
    pub node: &'a NodeView<'a>,
    pub shadow: &'a Shadow,
    pub marks: &'a Marks,
    pub slot: &'a Slot,
}

impl<'a> Holder<'a> {
    pub fn work(&self) -> Work<'a> {
        Work::of_attempt(&self.slot.id, &self.slot.version)
    }

    /// Whether the shadow asks for an update with no admission, as the controller of Brupop 1.4 does.
    pub fn is_updated_by_old_controller(&self) -> bool {
        self.work().is_update() && self.shadow.spec.state != State::Idle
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
    let Some(shadow) = node.shadow else { return SlotState::Unknown };
    if let Some(admission) = node.admission().filter(|admission| admission.id == slot.id) {
        return SlotState::Admitted(Attempt { node, shadow, marks, slot, admission });
    }

    let holder = Holder { node, shadow, marks, slot };
    if let Some(id) = AttemptId::parse(&slot.id) {
        return state_without_operation_admission(snapshot, holder, id);
    }

    // The slot names the one version of the shadow's spec that its admission may replace.
    let (uid, generation) = &slot.shadow;
    if shadow.uid != *uid || shadow.generation > *generation {
        SlotState::AdmissionLost(holder)
    } else if shadow.generation == *generation {
        SlotState::NotAdmitted(holder)
    } else {
        SlotState::Unknown
    }
}

/// The slot of an operation names the one attempt that it may start, by its number.
fn state_without_operation_admission<'a>(snapshot: &Snapshot, holder: Holder<'a>, id: AttemptId) -> SlotState<'a> {
    let cluster = snapshot.cluster;
    match cluster.operations.get(holder.node.name) {
        Some(Err(_)) => SlotState::Unknown,
        Some(Ok(operation)) if id.belongs_to(&operation.uid) => {
            match id.number.checked_sub(operation.status.attempts) {
                Some(1) => SlotState::NotAdmitted(holder),
                Some(0) | None => SlotState::OperationLost(holder),
                Some(_) => SlotState::Unknown,
            }
        }
        _ if cluster.gone_operations.contains(&holder.slot.id) => SlotState::OperationLost(holder),
        _ => SlotState::OperationMissing,
    }
}
