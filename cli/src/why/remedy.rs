//! The text under "What would change it" in `why`. A node's status goes in, and advice for a person comes out.
//!
//! The planner has the advice for each blocker. This file has that for the reasons which are no blocker, or which come
//! from pods and gates that `why` does not read.

use models::shadow::{BottlerocketShadowStatus, Reason, Step};
use planner::forecast::Next;

use super::chain::Waits;

/// `waits` is absent if the user may not read the whole fleet.
pub(super) fn for_node(node: &str, reason: Reason, status: &BottlerocketShadowStatus, waits: Option<&Waits>) -> String {
    if let Some(wait) = waits.and_then(|waits| waits.of(node)) {
        return wait.advice.clone();
    }
    let policy = status.policy.as_deref().unwrap_or_default();
    let outlook = waits.and_then(|waits| waits.outlook(node));
    let can_roll_back = outlook.is_some_and(|outlook| outlook.way_back.is_ok());
    let rollback =
        if can_roll_back { format!(" To go back, run `kubectl brs rollback {node}`.") } else { String::new() };
    match reason {
        Reason::UpToDate if let Some(failure) = waits.and_then(|waits| waits.failure_on(node)) => {
            format!("Fix the cause of its failure: {failure}.{rollback}")
        }
        Reason::UpToDate => format!("Nothing is needed. It is updated when policy {policy} allows a newer release."),
        Reason::Updating | Reason::Unhealthy if is_failing_to_deactivate(status) => String::from(
            "The host must reach its update repository to deactivate the image. Do not reboot the node before then.",
        ),
        Reason::Updating if outlook.is_some_and(|outlook| matches!(outlook.next, Next::Committed(_))) => {
            "Nothing is needed. The node has committed to its reboot, and finishes by itself.".into()
        }
        Reason::Updating | Reason::Downloading => {
            format!("Nothing is needed. To cancel its update, run `kubectl brs hold {node}`.")
        }
        Reason::Queued => "Nothing is needed. `kubectl brs plan` says when its turn comes.".into(),
        Reason::NotOffered => format!(
            "Wait for the host's wave, which takes up to six days. Or set version.ignoreWaves in policy {policy}."
        ),
        Reason::LockedByHost => "Set settings.updates.version-lock on the host back to latest.".into(),
        Reason::Blocked => String::from(
            "Let that pod go: add a replica, loosen its PodDisruptionBudget, or move it by hand. \
             The node is then tried again.",
        ),
        Reason::GateClosed => format!("Clear what the message names, or edit the gates or hooks of policy {policy}."),
        Reason::Unhealthy => format!("Fix what the message names, or replace the node.{rollback}"),
        _ => "Fix what the message names, or wait until the time that it gives.".into(),
    }
}

/// Whether the attempt has failed after its commit, and the agent has not managed to deactivate the image.
fn is_failing_to_deactivate(status: &BottlerocketShadowStatus) -> bool {
    let Some(commit) = &status.commit else { return false };
    let Some(progress) = status.progress(&commit.attempt) else { return false };
    progress.step == Step::Rebooting && progress.detail.is_some()
}
