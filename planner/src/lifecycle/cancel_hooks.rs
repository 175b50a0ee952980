//! The `afterCancel` hooks, which undo those of `beforeDrain`. An attempt goes in, and the ledger's record of its hooks
//! comes out. If the attempt does not succeed, that record goes in, and the Jobs to create come out.
//!
//! The hooks run while the node still holds its slot, so that they cannot undo the `beforeDrain` hooks of the next node.

use models::{ledger::Slot, ledger_extensions::CancelHooks};

use super::{
    hooks::{self, HookProgress, HookStage, Hooks},
    inputs::Inputs,
    transition::{Activity, Effects},
};
use crate::snapshot::{Attempt, NodeView};

/// Records the attempt's hooks. Returns whether its `beforeDrain` hooks may begin, which they may once the record is stored.
pub(super) fn record(inputs: &Inputs, attempt: &Attempt, effects: &mut Effects) -> bool {
    let before_drain = Hooks::before_drain(attempt);
    let after_cancel = attempt.node.policy.map_or(&[][..], |policy| &policy.extensions.after_cancel);
    if before_drain.names.is_empty() || after_cancel.is_empty() {
        return true;
    }
    let mut record = CancelHooks::default();
    record.attempt = before_drain.attempt.into();
    record.before_drain = before_drain.names.to_vec();
    record.after_cancel = after_cancel.to_vec();
    record.timeout = before_drain.timeout;

    let is_stored = stored(inputs, attempt.slot) == Some(&record);
    effects.extension.cancel_hooks = Some(record);
    is_stored
}

/// How many bytes of the ledger the record of a node's hooks will take.
pub(super) fn record_bytes(node: &NodeView) -> usize {
    const BYTES_WITHOUT_NAMES: usize = 200;
    let Some(policy) = node.policy.filter(|policy| !policy.extensions.after_cancel.is_empty()) else { return 0 };
    let names = node.rules().before_drain.iter().chain(&policy.extensions.after_cancel);
    BYTES_WITHOUT_NAMES + names.map(String::len).sum::<usize>()
}

/// Runs the hooks of a slot whose node was not updated. Returns what the slot waits for, or `None` once it may be freed.
pub(super) fn run<'a>(
    inputs: &Inputs<'a>,
    node: &'a str,
    slot: &Slot,
    effects: &mut Effects<'a>,
) -> Option<Activity<'a>> {
    // A failure ends the wait only once it is stored, because the write that stores it reports it.
    let record = stored(inputs, slot).filter(|record| record.failure.is_none())?;
    let hooks_of = |stage, names| Hooks { stage, names, node, attempt: &record.attempt, timeout: record.timeout };

    // A hook that is still running could do its work after that has been undone.
    for progress in hooks::existing_jobs(inputs, hooks_of(HookStage::BeforeDrain, &record.before_drain), effects) {
        if let HookProgress::Starting(wait) | HookProgress::Running(wait) = progress {
            return Some(Activity::RunningHook(wait));
        }
    }

    let due_since = *effects.extension.cancel_hooks.as_mut()?.due_since.get_or_insert(inputs.now);
    match hooks::run(inputs, hooks_of(HookStage::AfterCancel, &record.after_cancel), due_since, effects) {
        HookProgress::Starting(wait) | HookProgress::Running(wait) => Some(Activity::RunningHook(wait)),
        HookProgress::CannotRun(message) | HookProgress::Failed(message) => {
            effects.extension.cancel_hooks.as_mut()?.failure = Some(message);
            Some(Activity::ReleasingSlot)
        }
        HookProgress::Done => None,
    }
}

fn stored<'a>(inputs: &Inputs<'a>, slot: &Slot) -> Option<&'a CancelHooks> {
    inputs.snapshot.cluster.ledger.extensions.slots.get(&slot.id)?.cancel_hooks.as_ref()
}
