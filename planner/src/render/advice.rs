//! What ends a blocker. A [`Blocker`] and its node go in, and sentences for `kubectl brs why` come out, with any command
//! ready to paste.

use models::{names, version::Version};

use crate::{
    eligibility::Blocker,
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Standstill},
};

const TRIED_AGAIN: &str = "The node is tried again at that time. Fix the cause before then.";

pub(crate) fn advice(blocker: &Blocker, node: &NodeView, due: Option<&Version>, draft: &LedgerDraft) -> String {
    use Blocker::*;
    let name = node.name;
    let policy = node.policy_name();
    let or_expedite = |flags: &str| match due.filter(|version| has_failed_nowhere(version, draft)) {
        Some(version) => format!(" If it cannot wait, run `kubectl brs expedite {version} --policy {policy}{flags}`."),
        None => String::new(),
    };
    match blocker {
        Unmanaged => advice_to_label(name),
        NoPolicy => {
            "Add an UpdatePolicy that selects the node, or set the chart's defaultPolicy.enabled to true.".into()
        }
        PolicyLost { .. } => "Add an UpdatePolicy that selects the node, or give the node its label back.".into(),
        InvalidPolicy { policy, .. } => format!("Correct that field in policy {policy}."),

        NotBottlerocket => {
            format!("If it is not a Bottlerocket node, run `kubectl label node {name} {}-`.", names::INTERFACE_LABEL)
        }
        NoAgent => "Get an agent running on it. If the node is tainted, add the taint to the chart's \
                    placement.agent.tolerations."
            .into(),
        HostNeverReached(_) => "The agent cannot reach the host's API socket. Is this a Bottlerocket node?".into(),
        CheckFailed(_) => "Fix that error on the host. The agent checks again by itself.".into(),
        NotChecked => "Wait for the agent's first check. If that does not come, read the agent's log.".into(),

        Halted { version, .. } => {
            format!("Wait for a newer release. Or, once the cause is fixed, run `kubectl brs retry {version}`.")
        }
        RollbackPending { node, .. } => format!("Let {node} finish its rollback."),
        FailedOnThisNode(version) => {
            format!("Wait for a newer release, or add {version} to version.skip in policy {policy}.")
        }
        CannotRollBack(_) => format!(
            "It rolls back at any hour once that has changed. To install another version, run \
             `kubectl brs expedite VERSION --policy {policy}`."
        ),
        ReleaseHasNoAge(version) => format!("Check that {version} is published for this variant of Bottlerocket."),
        // An expedite would skip the wait for earlier policies too, which is checked only after the age.
        ReleaseTooNew { .. } if !node.rules().after.is_empty() => "Wait until then.".into(),
        ReleaseTooNew { .. } => format!("Wait until then.{}", or_expedite("")),
        AwaitingPolicy { policy: awaited, exists: true, .. } => {
            format!(
                "Let policy {awaited} finish first. It cannot while it has no nodes, or does not allow the version."
            )
        }
        AwaitingPolicy { policy: awaited, exists: false, .. } => {
            format!("Create policy {awaited}, or take it out of version.after in policy {policy}.")
        }
        SoakingInPolicy { .. } => format!("Wait until then, or shorten version.afterSoak in policy {policy}."),

        Decommissioned => "Run `kubectl brs resume --all`, and check that the chart's decommission is false.".into(),
        FleetPaused(_) => "Run `kubectl brs resume --all`.".into(),
        FleetPausedByChart => "Paused by the chart's fleet.paused. Set it to false.".into(),
        PolicyPaused { policy, .. } => format!("Run `kubectl brs resume {policy}`."),
        PolicyPausedBySpec(policy) => format!("Paused by spec.paused in policy {policy}. Set it to false."),
        PolicyLimitIsZero(policy) => format!("Raise rollout.maxUnavailable in policy {policy}."),
        FleetLimitIsZero => "Raise the chart's fleet.maxUnavailable.".into(),
        Held(_) => format!("Run `kubectl brs unhold {name}`."),
        DoNotDisrupt => format!("Run `kubectl annotate node {name} karpenter.sh/do-not-disrupt-`."),
        BeingRemoved(_) | MachineBeingDeleted => "Nothing is needed. The node is leaving the cluster.".into(),

        UnreadableMarks(_) => format!("Repair or remove the Node's annotation {}.", names::MARKS_ANNOTATION),
        NotReady => format!("Make the node Ready. `kubectl describe node {name}` shows its conditions."),
        CordonedByAnother => format!("Once whoever cordoned it is done, run `kubectl uncordon {name}`."),
        NoBootId => "Check the kubelet. The Node needs a status.nodeInfo.bootID.".into(),
        LastReadyNode => "Make another node Ready, so that this node's pods have somewhere to go.".into(),
        MachineNotFound(_) | MachineNotReadYet(_) => {
            "Check that the controller reaches the management cluster, and that the Machine exists there.".into()
        }
        NodeTooNew { .. } => format!("Wait until then, or lower rollout.minNodeAge in policy {policy}."),

        Standstill(self::Standstill::BadValues(_)) => "Correct that value, and upgrade the chart.".into(),
        Standstill(self::Standstill::OldController) => {
            "Delete the pod of Brupop's old controller if it is stuck.".into()
        }
        OutsideWindow { opens: Some(_) } => format!("Wait for the next window.{}", or_expedite("")),
        Frozen { opens: Some(_), .. } => format!("Wait for the freeze to end.{}", or_expedite(" --cross-freezes")),
        OutsideWindow { opens: None } => format!("Add a window to the schedule of policy {policy}."),
        Frozen { opens: None, .. } => {
            format!("End the freeze. It is in the schedule of policy {policy}, or in the chart's fleet.freezes.")
        }

        BackingOff { .. } | DownloadFailed(_) | DownloadToRepeat(_) => TRIED_AGAIN.into(),

        ProtectedPod { .. } | BlockingPod(_) => "Let that pod end, or move it to another node.".into(),
        MissingHook(hook) => format!("Create the suspended CronJob {hook}, and set the chart's hooks.enabled to true."),
        PrometheusGate { gate, .. } => format!("Clear what the query of gate {} finds.", gate.name),
    }
}

/// The advice for a node that is not labelled for updates.
pub fn advice_to_label(node: &str) -> String {
    format!("Run `kubectl label node {node} {}={}`.", names::INTERFACE_LABEL, names::INTERFACE_VERSION)
}

/// An expedite is never advised for a release that is suspect.
fn has_failed_nowhere(version: &Version, draft: &LedgerDraft) -> bool {
    draft.release(version).is_none_or(|release| release.failures.is_empty())
}
