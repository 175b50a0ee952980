//! What ends a blocker. A [`Blocker`] and its node go in, and sentences for `kubectl brs why` come out, with any command
//! ready to paste.

use models::{names, policy::ClusterSpec, version::Version};

use crate::{
    analysis::rollback::{NoWayBack, is_rolled_back},
    cluster::Policy,
    eligibility::{Blocker, ClusterWait},
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Standstill},
};

pub(crate) fn advice(blocker: &Blocker, node: &NodeView, due: Option<&Version>, draft: &LedgerDraft) -> String {
    use Blocker::*;
    let name = node.name;
    let policy = node.policy_name();
    let or_expedite = |flags: &str| match due.filter(|version| has_failed_nowhere(version, draft)) {
        Some(version) => {
            format!(" To update the whole policy now, run `kubectl brs expedite {version} --policy {policy}{flags}`.")
        }
        None => String::new(),
    };
    match blocker {
        Unmanaged => advice_to_label(name),
        NoPolicy => {
            "Add an UpdatePolicy that selects the node, or set the chart's defaultPolicy.enabled to true.".into()
        }
        PolicyLost { .. } => "Add an UpdatePolicy that selects the node, or give the node its label back.".into(),
        InvalidPolicy { policy, .. } => {
            format!("Correct that field in policy {policy}. `kubectl brs validate` checks a file.")
        }

        NotBottlerocket => {
            format!("If it is not a Bottlerocket node, run `kubectl label node {name} {}-`.", names::INTERFACE_LABEL)
        }
        NoAgent => "Get an agent running on it. If the node is tainted, add the taint to the chart's \
                    placement.agent.tolerations."
            .into(),
        HostNeverReached(_) => "The agent cannot reach the host's API socket. Is this a Bottlerocket node?".into(),
        CheckFailed(_) => "Fix that error on the host. The agent checks again by itself.".into(),
        NotChecked => "Wait for the agent's first check. If that does not come, read the agent's log.".into(),

        Halted { version, release } if is_rolled_back(release) => {
            format!("Wait for a newer release. To undo the rollback, run `kubectl brs retry {version}`.")
        }
        Halted { version, .. } => {
            format!("Wait for a newer release. Or, once the cause is fixed, run `kubectl brs retry {version}`.")
        }
        RollbackPending { node, .. } => {
            format!("Let {node} finish its rollback. `kubectl brs why {node}` says how far it is.")
        }
        FailedOnThisNode(version) => {
            format!("Wait for a newer release, or add {version} to version.skip in policy {policy}.")
        }
        CannotRollBack(NoWayBack::LockedByHost) => {
            "Set settings.updates.version-lock on the host back to latest.".into()
        }
        CannotRollBack(NoWayBack::Halted(version)) => {
            format!("If {version} is good enough to go back to, run `kubectl brs retry {version}`.")
        }
        CannotRollBack(_) => {
            format!(
                "Replace the node, or give the whole policy another version with `kubectl brs expedite VERSION --policy {policy}`."
            )
        }
        ReleaseHasNoAge(version) => format!("Check that {version} is published for this variant of Bottlerocket."),
        ReleaseTooNew { .. } if node.policy.is_some_and(waits_for_others) => "Wait until then.".into(),
        ReleaseTooNew { .. } => format!("Wait until then.{}", or_expedite("")),
        AwaitingPolicy { policy: awaited, exists: true, .. } => {
            format!("Let policy {awaited} finish first. `kubectl brs status` says what it waits for.")
        }
        AwaitingPolicy { policy: awaited, exists: false, .. } => {
            format!("Create policy {awaited}, or take it out of version.after in policy {policy}.")
        }
        SoakingInPolicy { .. } => format!("Wait until then, or shorten version.afterSoak in policy {policy}."),
        AwaitingCluster { cluster, why, .. } => advice_for_cluster(cluster, *why, policy),
        AwaitingApproval { version, .. } => format!("Run `kubectl brs approve {version} --policy {policy}`."),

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
        MachineNotFound(_) => "Check that the Machine exists in the management cluster.".into(),
        MachineNotReadYet(_) => "If this lasts, the controller's log says why it cannot read the Machines.".into(),
        NodeTooNew { .. } => format!("Wait until then, or lower rollout.minNodeAge in policy {policy}."),

        Standstill(self::Standstill::BadValues(_)) => "Correct that value, and upgrade the chart.".into(),
        Standstill(self::Standstill::OldController) => {
            "Delete the pod of Brupop's old controller if it is stuck.".into()
        }
        OutsideWindow { opens: Some(_) } => format!("Wait for the next window.{}", or_expedite("")),
        Frozen { opens: Some(_), .. } => format!("Wait until then.{}", or_expedite(" --cross-freezes")),
        OutsideWindow { opens: None } => format!("Add a window to the schedule of policy {policy}."),
        Frozen { opens: None, .. } => {
            format!("End the freeze. It is in the schedule of policy {policy}, or in the chart's fleet.freezes.")
        }

        BackingOff { .. } => {
            format!(
                "Fix the cause. The node is tried again at that time, or once you run `kubectl brs retry --node {name}`."
            )
        }
        DownloadFailed(_) | DownloadToRepeat(_) => "Fix the cause. The download is tried again by itself.".into(),

        ProtectedPod { .. } | BlockingPod(_) => "Let that pod end, or move it to another node.".into(),
        MissingHook(hook) => format!("Create the suspended CronJob {hook}, and set the chart's hooks.enabled to true."),
        ClosedGate { why: None, .. } => "Nothing is needed. The controller reads the gate within seconds.".into(),
        ClosedGate { gate, .. } => {
            format!("Clear what gate {} names, or take the gate out of policy {policy}.", gate.name())
        }
    }
}

fn advice_for_cluster(cluster: &ClusterSpec, why: ClusterWait, own_policy: &str) -> String {
    let ClusterSpec { name, secret_name, policy, .. } = cluster;
    match why {
        ClusterWait::NotReadYet => "Nothing is needed. The controller reads that cluster within seconds.".into(),
        ClusterWait::Unreadable(_) => {
            format!(
                "Check the kubeconfig in Secret {secret_name}. It must reach cluster {name}, and may get policy {policy} there."
            )
        }
        ClusterWait::Halted => {
            format!("Wait for a newer release. `kubectl brs status` in cluster {name} says what failed.")
        }
        ClusterWait::Unfinished => {
            format!("Let policy {policy} finish in cluster {name}. `kubectl brs status` there says what it waits for.")
        }
        ClusterWait::Soaking { .. } => format!("Wait until then, or shorten version.afterSoak in policy {own_policy}."),
    }
}

/// An expedite would skip these waits too. They are checked only after the age, so they may still lie ahead.
fn waits_for_others(policy: &Policy) -> bool {
    let has_earlier_policy = policy.valid_rules().is_some_and(|rules| !rules.after.is_empty());
    has_earlier_policy || !policy.extensions.after_clusters.is_empty() || policy.extensions.needs_approval
}

/// The advice for a node that is not labelled for updates.
pub fn advice_to_label(node: &str) -> String {
    format!("Run `kubectl label node {node} {}={}`.", names::INTERFACE_LABEL, names::INTERFACE_VERSION)
}

/// An expedite is never advised for a release that is suspect.
fn has_failed_nowhere(version: &Version, draft: &LedgerDraft) -> bool {
    draft.release(version).is_none_or(|release| release.failures.is_empty())
}
