//! The upkeep of nodes that are not being updated. A node goes in. Its shadow's spec and its marks come out, and so does the
//! creation or deletion of its shadow.

use models::{
    marks::{Mark, Marks},
    names,
    shadow::BottlerocketShadowSpec,
};

use super::Decisions;
use crate::{
    eligibility::{Blocker, Eligibility},
    plan::Write,
    scheduler::Assignment,
    snapshot::{NodeView, Snapshot},
    timed::{Timed, Timers},
};

/// The spec of a node with no stored slot, or `None` if it stays as it is.
pub(super) fn spec(decisions: &Decisions, node: &NodeView) -> Option<BottlerocketShadowSpec> {
    let snapshot = decisions.snapshot;
    if node.is_busy() || is_left_alone(decisions, node) || is_shadow_unneeded(node) {
        return None;
    }
    let download = match &decisions.assignments.by_node[node] {
        Some(Assignment::Prepare(order)) => Some((**order).clone()),
        Some(Assignment::Wait(wait)) => wait.download.cloned(),
        Some(Assignment::Admit) | None => None,
    };
    let look_past_waves = snapshot.offers.looks_past_waves(node) && !snapshot.is_leaving_management(node);
    Some(BottlerocketShadowSpec { download, look_past_waves, ..BottlerocketShadowSpec::default() })
}

pub(super) fn create_or_delete_shadow(snapshot: &Snapshot, node: &NodeView) -> Option<Write> {
    if is_shadow_unneeded(node) {
        return Some(Write::DeleteShadow(node.name.into()));
    }
    // A shadow that cannot be read, or that belongs to an earlier Node, still has the name.
    let is_name_free = || !snapshot.cluster.shadows.contains_key(&names::shadow_name(node.name));
    if node.shadow.is_none() && needs_shadow(node) && is_name_free() {
        return Some(Write::CreateShadow(node.name.into()));
    }
    None
}

/// The node's marks, if they change. The steering taint follows the scheduler, and the protection from autoscalers ends
/// when its time is up.
pub(super) fn marks(decisions: &Decisions, node: &NodeView) -> Timed<Option<Marks>> {
    let snapshot = decisions.snapshot;
    // The shadow of a managed node is reset after its update before its marks are touched.
    let is_being_reset = node.object.managed && node.shadow.is_some_and(|shadow| !shadow.is_idle());
    if node.is_busy() || is_being_reset || is_left_alone(decisions, node) {
        return Timed::lasting(None);
    }
    let Some(stored) = node.marks().filter(|marks| marks.record.claim.is_none()) else { return Timed::lasting(None) };

    let mut timers = Timers::new(snapshot.now);
    let mut has_protection_ended = false;
    if let Some(until) = stored.record.protected_until {
        has_protection_ended = until <= snapshot.now || snapshot.is_leaving_management(node);
        if !has_protection_ended {
            timers.wake_at(until);
        }
    }
    let is_steered = decisions.assignments.steered[node];
    // An older controller that finishes an update does not know medik8s' label, and leaves it.
    if !has_protection_ended && stored.has(Mark::Steering) == is_steered && !stored.has_excluded_from_remediation() {
        return timers.attach(None);
    }

    let mut marks = stored.clone();
    marks.allow_remediation();
    if is_steered {
        marks.add(Mark::Steering);
    } else {
        marks.remove(Mark::Steering);
    }
    if has_protection_ended {
        marks.record.protected_until = None;
        for mark in Mark::PROTECTION {
            marks.remove(mark);
        }
    }
    timers.attach(Some(marks))
}

/// Whether an idle node's shadow and marks must stay as they are in this pass.
fn is_left_alone(decisions: &Decisions, node: &NodeView) -> bool {
    // A new slot names the present version of the shadow's spec, which only the admission may replace.
    let gets_slot = matches!(decisions.assignments.by_node[node], Some(Assignment::Admit));
    let eligibility = decisions.eligibility.of_idle(node).map(|assessment| &assessment.eligibility);
    gets_slot || matches!(eligibility, Some(Eligibility::Blocked(_, Blocker::DownloadFailed(_))))
}

/// An agent needs its shadow for as long as there may be anything to revert, even on a node that is no longer managed.
fn needs_shadow(node: &NodeView) -> bool {
    let has_saved_settings = node.marks().is_some_and(|marks| marks.record.host_settings.is_some());
    node.object.managed || node.is_busy() || node.has_update_marks() || has_saved_settings
}

fn is_shadow_unneeded(node: &NodeView) -> bool {
    !needs_shadow(node) && node.shadow.is_some_and(|shadow| shadow.is_idle())
}
