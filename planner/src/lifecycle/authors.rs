//! Who allows an attempt. A node and its target go in, and the names for the audit trail come out.
//!
//! The names are noted in the slot until the commit. An approval or an expedite may be gone by the end of the update.

use models::{attribution, audit::Authors, ledger::Slot, ledger_extensions::SlotExtension};

use crate::{
    analysis::rollback,
    eligibility::{Target, Urgency},
    ledger_draft::LedgerDraft,
    snapshot::NodeView,
};

pub(super) fn of(draft: &LedgerDraft, node: &NodeView, target: Target) -> Authors {
    let mut authors = Authors::default();
    if !target.work.is_update() || node.is_due_a_reboot() {
        authors.requested_by = node.operation.map(|operation| operation.author.clone());
    }
    let Some(version) = target.work.version() else { return authors };
    match target.urgency {
        Urgency::Rollback => {
            authors.rolled_back_by = Some(rollback::requested_by(draft, node).unwrap_or(attribution::OPERATOR).into());
        }
        Urgency::Expedited => authors.expedited_by = node.policy.map(|policy| policy.expedited_by.clone()),
        Urgency::Ordinary => {
            let policy = node.policy.filter(|policy| policy.extensions.needs_approval);
            authors.approved_by = policy.and_then(|policy| policy.approver(version)).map(String::from);
        }
    }
    authors
}

/// Adds whoever allows an attempt now to those who have allowed it before. An expedite that lapses during the drain is
/// still why the node was cordoned.
pub(super) fn note(extension: &mut SlotExtension, slot: &Slot, attempt: &str, more: Authors) {
    if extension.attempt.as_ref().unwrap_or(&slot.id) != attempt {
        extension.attempt = Some(attempt.into());
        extension.authors = Authors::default();
    }
    let authors = &mut extension.authors;
    authors.approved_by = authors.approved_by.take().or(more.approved_by);
    authors.expedited_by = authors.expedited_by.take().or(more.expedited_by);
    authors.rolled_back_by = authors.rolled_back_by.take().or(more.rolled_back_by);
    authors.requested_by = authors.requested_by.take().or(more.requested_by);
}
