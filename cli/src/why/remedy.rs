//! The text under "What would change it" in `why`. A node's reason and status go in, and advice for a person comes out.

use models::shadow::{BottlerocketShadowStatus, Reason, Step};

/// The remedy for a node that shows `Halted` because of a rollback, with no halt that a retry could lift.
pub(super) const FOR_ROLLBACK: &str =
    "The end of the rollback, if the message names one. Otherwise a newer release, or this one in version.skip.";

pub(super) fn for_reason(reason: Reason, node: &str, status: &BottlerocketShadowStatus) -> String {
    let policy = status.policy.as_deref().unwrap_or("POLICY");
    let version = match &status.due {
        Some(due) => due.version.to_string(),
        None => "VERSION".to_owned(),
    };
    let expedite = format!("kubectl brs expedite {version} --policy {policy}");
    match reason {
        Reason::UpToDate => format!("A new release, or another version.allow in policy {policy}."),
        Reason::Updating | Reason::Unhealthy if is_failing_to_deactivate(status) => String::from(
            "The host must reach its update repository to deactivate the image. Do not reboot the node before then.",
        ),
        Reason::Updating | Reason::Downloading => {
            format!("Nothing is needed. `kubectl brs hold {node}` hands it back, unless it is rebooting.")
        }
        Reason::Queued => format!(
            "Its turn comes by itself; `kubectl brs plan` says when. \
             rollout.maxUnavailable in policy {policy} sets the pace."
        ),
        Reason::NotOffered => format!(
            "Bottlerocket's waves take up to six days. version.ignoreWaves in policy {policy} does not wait for them."
        ),
        Reason::LockedByHost => String::from("Its owner setting updates.version-lock on the host back to latest."),
        Reason::CheckFailed => String::from(
            "Mending what the host names: mostly its way to the update repository, or the agent's to its socket.",
        ),
        Reason::TooNew => format!(
            "Time, or an edit of policy {policy}. `{expedite}` skips version.minAge, but not rollout.minNodeAge."
        ),
        Reason::AwaitingPolicy | Reason::OutsideWindow => format!("Time, an edit of policy {policy}, or `{expedite}`."),
        Reason::Frozen => format!("The end of the freeze, or `{expedite} --cross-freezes`."),
        Reason::Paused => format!(
            "`kubectl brs resume {policy}` or `kubectl brs resume --all`; \
             for a pause, a zero limit or `decommission` in a spec or the chart, an edit there."
        ),
        Reason::Held => format!("`kubectl brs unhold {node}`, or removing karpenter.sh/do-not-disrupt from the node."),
        Reason::Halted => format!("The failed nodes recovering, a newer release, or `kubectl brs retry {version}`."),
        Reason::Blocked => String::from(
            "Letting that pod go: more replicas, a looser budget, or moving it by hand. The node is then tried again.",
        ),
        Reason::GateClosed => format!("The gate opening, or an edit of the gates or hooks of policy {policy}."),
        Reason::BackingOff => String::from("It is tried again at that time. Mend the cause before then."),
        Reason::Unavailable => String::from(
            "The end of what the message names. A node must be Ready and schedulable, with another Ready node beside it.",
        ),
        Reason::Unhealthy => format!(
            "Its recovery, a newer release, failure.action: Rollback in policy {policy}, or replacing the node."
        ),
        Reason::NoAgent => String::from(
            "An agent running on it. If the node is tainted, add the taint to the chart's placement.agent.tolerations.",
        ),
        Reason::NoPolicy => String::from(
            "An UpdatePolicy that selects it, or the chart's defaultPolicy.enabled and defaultPolicy.adoptAfter.",
        ),
        Reason::InvalidPolicy => format!("Correcting policy {policy}; `kubectl brs validate -f FILE` checks a file."),
    }
}

/// Whether the attempt has failed after its commit, and the agent has not managed to deactivate the image.
fn is_failing_to_deactivate(status: &BottlerocketShadowStatus) -> bool {
    let Some(commit) = &status.commit else { return false };
    let Some(progress) = status.progress(&commit.attempt) else { return false };
    progress.step == Step::Rebooting && progress.detail.is_some()
}
