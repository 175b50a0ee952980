//! The text under "What would change it" in `why`. A node's status goes in, and advice for a person comes out.
//!
//! The planner has the advice for each blocker. This file has that for a node that is being updated or is queued, and
//! general advice for a user who may not read enough of the cluster for the planner's.

use models::shadow::{BottlerocketShadowStatus, Reason, Step};
use planner::forecast::Next;

use super::{chain::Waits, operation};

/// `waits` is absent if the user may not read the whole fleet.
pub(super) fn for_node(node: &str, reason: Reason, status: &BottlerocketShadowStatus, waits: Option<&Waits>) -> String {
    let for_operation =
        waits.and_then(|waits| operation::remedy(node, waits.operation(node)?, waits.operation_outlook(node)));
    let for_update = waits.and_then(|waits| waits.of(node)).map(|wait| wait.advice.clone());
    match (for_operation, for_update) {
        (Some(operation), Some(update)) if operation != update => {
            let other = if waits.is_some_and(|waits| waits.is_linux(node)) { "host" } else { "update" };
            return format!("For the request: {operation} For the {other}: {update}");
        }
        (Some(advice), _) | (None, Some(advice)) => return advice,
        (None, None) => {}
    }
    let policy = status.policy.as_deref().unwrap_or_default();
    let outlook = waits.and_then(|waits| waits.outlook(node));
    if matches!(reason, Reason::Blocked | Reason::NotOffered | Reason::LockedByHost | Reason::UpToDate)
        && let Some(advice) = outlook.and_then(|outlook| outlook.other_advice.as_ref())
    {
        return advice.clone();
    }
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
            format!("Nothing is needed. To cancel its update before the reboot, run `kubectl brs hold {node}`.")
        }
        Reason::Queued => "It waits for other nodes. `kubectl brs plan` says when its turn comes.".into(),
        Reason::NotOffered => format!(
            "Wait for the host's wave, which takes up to six days. Or set version.ignoreWaves in policy {policy}."
        ),
        Reason::LockedByHost => "Set settings.updates.version-lock on the host back to latest.".into(),
        Reason::Blocked => String::from(
            "Clear what the message names. For a PodDisruptionBudget, add a replica or loosen it. \
             The node is then tried again.",
        ),
        Reason::GateClosed => format!("Clear what the message names, or edit the gates or hooks of policy {policy}."),
        Reason::Unhealthy => format!("Fix what the message names, or replace the node.{rollback}"),
        Reason::Held => format!("If that is a hold, run `kubectl brs unhold {node}`."),
        _ => "Fix what the message names, or wait until the time that it gives.".into(),
    }
}

/// Whether the attempt has failed after its commit, and the agent has not managed to deactivate the image.
fn is_failing_to_deactivate(status: &BottlerocketShadowStatus) -> bool {
    let Some(commit) = &status.commit else { return false };
    let Some(progress) = status.progress(&commit.attempt) else { return false };
    progress.step == Step::Rebooting && progress.detail.is_some()
}

#[cfg(test)]
mod tests {
    use models::{
        shadow::{Commit, Progress, Report},
        time::Time,
    };

    use super::*;

    const GENERAL_ADVICE: &str = "Fix what the message names, or wait until the time that it gives.";

    /// The table has every reason, so that a new arm cannot go unnoticed.
    #[test]
    fn each_reason_has_advice_for_a_user_who_may_not_read_the_fleet() {
        use Reason::*;
        let table: &[(&[Reason], &str)] = &[
            (&[UpToDate], "Nothing is needed. It is updated when policy web allows a newer release."),
            (
                &[Updating, Downloading],
                "Nothing is needed. To cancel its update before the reboot, run `kubectl brs hold node-1`.",
            ),
            (&[Queued], "It waits for other nodes. `kubectl brs plan` says when its turn comes."),
            (
                &[NotOffered],
                "Wait for the host's wave, which takes up to six days. Or set version.ignoreWaves in policy web.",
            ),
            (&[LockedByHost], "Set settings.updates.version-lock on the host back to latest."),
            (
                &[Blocked],
                "Clear what the message names. For a PodDisruptionBudget, add a replica or loosen it. \
                 The node is then tried again.",
            ),
            (&[GateClosed], "Clear what the message names, or edit the gates or hooks of policy web."),
            (&[Unhealthy], "Fix what the message names, or replace the node."),
            (&[CheckFailed, Halted, Unavailable, NoAgent, NoPolicy, InvalidPolicy], GENERAL_ADVICE),
            (&[TooNew, AwaitingPolicy, OutsideWindow, Frozen, Paused, BackingOff], GENERAL_ADVICE),
            (&[Held], "If that is a hold, run `kubectl brs unhold node-1`."),
        ];
        let status = BottlerocketShadowStatus { policy: Some("web".into()), ..BottlerocketShadowStatus::default() };
        for &(reasons, advice) in table {
            for &reason in reasons {
                assert_eq!(for_node("node-1", reason, &status, None), advice, "{reason:?}");
            }
        }
    }

    #[test]
    fn a_node_whose_image_cannot_be_deactivated_is_not_to_be_rebooted() {
        let progress = Progress {
            attempt: "1".into(),
            step: Step::Rebooting,
            detail: Some("cannot deactivate the image".into()),
            reboot_asked_at: None,
            failure: None,
        };
        let status = BottlerocketShadowStatus {
            commit: Some(Commit { attempt: "1".into(), boot_id: "0".into(), at: Time::UNIX_EPOCH }),
            agent: Some(Report { progress: Some(progress), ..Report::default() }),
            ..BottlerocketShadowStatus::default()
        };
        let advice =
            "The host must reach its update repository to deactivate the image. Do not reboot the node before then.";
        for reason in [Reason::Updating, Reason::Unhealthy] {
            assert_eq!(for_node("node-1", reason, &status, None), advice, "{reason:?}");
        }
    }
}
