//! The waits for volumes to detach, before the cordon and after the last pod. The state goes in, and an action comes
//! out. Neither wait happens if `drain.volumeDetachTimeout` is zero.

use models::{
    marks::Mark,
    shadow::{Cause, Step},
    time::{Span, Time},
};

use crate::drain::{DrainAction, DrainState, message::Message};

/// A volume whose pod has only just left gets at most this long to detach before the cordon.
const MAX_WAIT_BEFORE_CORDON: Span = Span::seconds(150);
const POLL_INTERVAL: Span = Span::seconds(2);

/// Checks for a volume that is attached although no pod on the node uses it. No eviction would make such a volume
/// detach, so the drain would only time out on it at the end. Returns `None` if the drain may go on.
pub(super) fn check_before_cordon(state: &DrainState, now: Time) -> Option<DrainAction> {
    let timeout = state.permit.rules.volume_detach_timeout;
    let is_out_of_service = state.record().excluded_at.is_some() || state.marks.has(Mark::Cordon);
    if timeout == Span::ZERO || is_out_of_service {
        return None;
    }
    let granted_at = state.permit.granted_at?;
    let Some(unused_volumes) = &state.unused_volumes else { return Some(DrainAction::ListVolumes) };
    let volume = unused_volumes.first()?;

    let deadline = granted_at + timeout.min(MAX_WAIT_BEFORE_CORDON);
    if now < deadline {
        return Some(wait_for_volume(volume, deadline, now));
    }
    Some(DrainAction::Fail(Message::UnusedVolume(volume).failure(Cause::Blocked)))
}

/// Waits for the volumes of an empty node to detach, and then commits.
pub(super) fn wait_and_commit(state: &DrainState, now: Time) -> DrainAction {
    let timeout = state.permit.rules.volume_detach_timeout;
    if timeout == Span::ZERO {
        return DrainAction::Commit;
    }
    let Some(unused_volumes) = &state.unused_volumes else { return DrainAction::ListVolumes };
    let Some(volume) = unused_volumes.first() else { return DrainAction::Commit };

    let mut record = state.record();
    let Some(emptied_at) = record.emptied_at else {
        record.emptied_at = Some(now);
        return DrainAction::WriteMarks(state.marks_with(record));
    };
    let deadline = emptied_at + timeout;
    if now < deadline {
        return wait_for_volume(volume, deadline, now);
    }
    DrainAction::Fail(Message::VolumeNotDetached { volume, timeout }.failure(Cause::DrainTimedOut))
}

fn wait_for_volume(volume: &str, deadline: Time, now: Time) -> DrainAction {
    DrainAction::Wait {
        step: Step::DetachingVolumes,
        detail: Message::AwaitingVolume(volume).to_string(),
        until: deadline.min(now + POLL_INTERVAL),
        awaited: Vec::new(),
    }
}
