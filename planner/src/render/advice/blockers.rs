//! The advice for the eligibility stage. A [`Blocker`] or an [`Idle`] goes in, and sentences come out.

use models::{names, policy::ClusterSpec, version::Version};
use serde_json::json;

use super::{Adviser, advice_to_manage};
use crate::{
    analysis::rollback::{NoWayBack, is_rolled_back},
    cluster::Policy,
    eligibility::{Blocker, ClusterWait, Idle},
    snapshot::Standstill,
};

const UNLOCK_HOST: &str = "In the host's control container, run `apiclient set settings.updates.version-lock=latest`.";

impl Adviser<'_> {
    pub fn for_blocker(&self, blocker: &Blocker) -> String {
        use Blocker::*;
        let name = self.node.name;
        let policy = self.node.policy_name();
        let rules = self.node.rules();
        let is_generated = self.node.policy.is_some_and(|policy| policy.generated);
        match blocker {
            Unmanaged => advice_to_manage(name, self.node.object, &self.cluster.fleet),
            NoPolicy => {
                let run = self.run_set_value("defaultPolicy.enabled", "DEFAULT_POLICY_ENABLED", "true");
                format!("Add an UpdatePolicy that selects the node. Or, to update every node that has none at any hour, {run}")
            }
            PolicyLost { .. } => {
                let run = self.run_set_value("defaultPolicy.adoptAfter", "DEFAULT_POLICY_ADOPT_AFTER", "0s");
                format!("Add an UpdatePolicy that selects the node, or give the node its label back. Or, to hand every such node to policy default now, {run}")
            }
            InvalidPolicy { .. } => format!("Correct that field with {}.", self.edit_policy()),

            NotBottlerocket => {
                format!("If it is not a Bottlerocket node, run `kubectl label node {name} {}-`.", names::INTERFACE_LABEL)
            }
            NoAgent => format!(
                "Get an agent running on it. If {} shows none, add the node's taints to the chart's {}.tolerations.",
                self.list_agent(),
                if self.node.object.is_linux { "linux" } else { "placement.agent" }
            ),
            HostNeverReached(_) => format!(
                "The agent cannot reach the host's API socket. Is this a Bottlerocket node? If not, run `kubectl label node {name} {}-`.",
                names::INTERFACE_LABEL
            ),
            CheckFailed(_) => {
                format!("Fix that error on the host. The agent checks again by itself, as {} shows.", self.agent_log())
            }
            NotChecked => format!("Wait for the agent's first check. If that does not come, run {}.", self.agent_log()),

            Halted { version, release } if is_rolled_back(release) => {
                format!("Wait for a newer release. To undo the rollback, run `kubectl brs retry {version}`.")
            }
            Halted { version, .. } => {
                format!("Wait for a newer release. Or, once the cause is fixed, run `kubectl brs retry {version}`.")
            }
            RollbackPending { node, .. } => {
                format!("Let {node} finish its rollback. `kubectl brs why {node}` says how far it is.")
            }
            FailedOnThisNode(_) if is_generated => "Wait for a newer release.".into(),
            FailedOnThisNode(version) => {
                let skip: Vec<&Version> = rules.skip.iter().chain([*version]).collect();
                let run = self.run_policy_patch(json!({"version": {"skip": skip}}));
                format!("Wait for a newer release. To skip {version} in the whole policy, {run}")
            }
            CannotRollBack(why) => self.for_no_way_back(*why),
            ReleaseHasNoAge(version) => {
                format!("Wait until {version} is published for this variant of Bottlerocket, and offered to a host.")
            }
            ReleaseTooNew { .. } if self.node.policy.is_some_and(waits_for_others) => "Wait until then.".into(),
            ReleaseTooNew { .. } => format!("Wait until then.{}", self.or_expedite("")),
            AwaitingPolicy { policy: awaited, exists: true, .. } => {
                format!("Let policy {awaited} finish first. `kubectl brs status` says what it waits for.")
            }
            AwaitingPolicy { policy: awaited, exists: false, .. } => {
                let run = self.run_policy_patch(json!({"version": {"after": without(&rules.after, *awaited)}}));
                format!("Create policy {awaited}. To go on without it, {run}")
            }
            SoakingInPolicy { .. } => self.for_soak(),
            AwaitingCluster { cluster, why, .. } => self.for_cluster(cluster, *why),
            AwaitingApproval { version, .. } => format!("Run `kubectl brs approve {version} --policy {policy}`."),

            RebootNotChecked { is_overdue: false } => "Nothing is needed. The agent checks as soon as it starts.".into(),
            RebootNotChecked { is_overdue: true } => {
                format!("Get the agent running on the node. {} says what keeps it from reporting.", self.agent_log())
            }
            StillDue(_) => format!(
                "Find out on the host what keeps asking for a reboot. To reboot the node once more, run `kubectl brs retry --node {name}`."
            ),
            RequestInTheWay => format!(
                "If a GitOps tool applies that NodeOperation, take it out of Git. Then run `kubectl delete nodeoperation {name}`."
            ),
            HostBusy(_) => "Wait for that to end on the host. The reboot then goes on by itself.".into(),

            AgentHasNotAnswered { is_overdue: false } => "Nothing is needed. An agent answers within seconds.".into(),
            AgentHasNotAnswered { is_overdue: true } => {
                format!("Get an agent of this release running on the node. {} shows its pod.", self.list_agent())
            }
            RebootsStopped { .. } if self.node.is_due_an_automatic_reboot() => {
                format!("Once the cause is fixed, run `kubectl brs retry --policy {policy}`.")
            }
            RebootsStopped { .. } => format!(
                "Once the cause is fixed, run `kubectl brs retry --policy {policy}`. To call this node's reboot off, run `kubectl delete nodeoperation {name}`."
            ),

            Decommissioned if self.cluster.fleet.decommission => {
                format!("To use the operator again, {}", self.run_set_value("decommission", "DECOMMISSION", "false"))
            }
            Decommissioned | FleetPaused(_) => "Run `kubectl brs resume --all`.".into(),
            FleetPausedByChart => format!("To resume, {}", self.run_set_value("fleet.paused", "FLEET_PAUSED", "false")),
            PolicyPaused { policy, .. } => format!("Run `kubectl brs resume {policy}`."),
            PolicyPausedBySpec(_) => format!("To set it to false, {}", self.run_policy_patch(json!({"paused": false}))),
            PolicyLimitIsZero(_) if is_generated => {
                format!("To allow one node, {}", self.run_set_value("max_concurrent_updates", "MAX_CONCURRENT_UPDATE", "1"))
            }
            PolicyLimitIsZero(_) => {
                format!("To allow one node, {}", self.run_policy_patch(json!({"rollout": {"maxUnavailable": 1}})))
            }
            FleetLimitIsZero => {
                format!("To allow one node, {}", self.run_set_value("fleet.maxUnavailable", "FLEET_MAX_UNAVAILABLE", "1"))
            }
            Held(_) if self.node.is_cordoned_by_another() && self.node.requested_work().is_none() => format!(
                "Run `kubectl brs unhold {name}`. The node is cordoned by hand too, which the limit may not count. If it is out for maintenance, run `kubectl brs maintenance start {name}` first."
            ),
            Held(_) => format!("Run `kubectl brs unhold {name}`."),
            DoNotDisrupt => format!("Run `kubectl annotate node {name} karpenter.sh/do-not-disrupt-`."),
            BeingRemoved(_) | MachineBeingDeleted => "Nothing is needed. The node is leaving the cluster.".into(),

            UnreadableMarks(_) => format!(
                "Run `kubectl annotate node {name} {}-`. Any cordon that the node has is then yours to lift.",
                names::MARKS_ANNOTATION
            ),
            NotReady => format!("Make the node Ready. `kubectl describe node {name}` shows its conditions."),
            CordonedByAnother => format!("Once whoever cordoned it is done, run `kubectl uncordon {name}`."),
            NoBootId => format!("Repair the kubelet, until `kubectl describe node {name}` shows a Boot ID."),
            LastReadyNode => {
                "Make another node Ready, so that this node's pods have somewhere to go. `kubectl get nodes` lists them.".into()
            }
            MachineNotFound(_) | MachineNotReadYet(_) => {
                format!("If this lasts, check that the Machine exists. {} says whether the Machines can be read.", self.controller_log())
            }
            NodeTooNew { .. } => {
                let run = self.run_policy_patch(json!({"rollout": {"minNodeAge": "0s"}}));
                format!("Wait until then. To update new nodes from now on, {run}")
            }

            Standstill(self::Standstill::BadValues(_)) => {
                format!("Correct that value, and upgrade the chart. {} shows the values in use.", self.list_settings())
            }
            Standstill(self::Standstill::OldController) => {
                format!("Find the old controller's pod with {}, and delete it if it is stuck.", self.list_controllers())
            }
            OutsideWindow { opens: Some(_) } => format!("Wait for the next window.{}", self.or_expedite("")),
            Frozen { opens: Some(_), .. } => format!("Wait until then.{}", self.or_expedite(" --cross-freezes")),
            OutsideWindow { opens: None } if is_generated => {
                format!("Give the chart a scheduler_cron_expression that fires again. {} shows the one in use.", self.list_settings())
            }
            OutsideWindow { opens: None } => format!("Add a window to the schedule with {}.", self.edit_policy()),
            Frozen { opens: None, .. } => {
                format!("End the freeze, in the chart's fleet.freezes or with {}.", self.edit_policy())
            }

            BackingOff { .. } => {
                format!("Fix the cause. The node is tried again at that time, or once you run `kubectl brs retry --node {name}`.")
            }
            DownloadFailed(_) | DownloadToRepeat(_) => {
                format!("Fix the cause. The download is tried again by itself, as {} shows.", self.agent_log())
            }

            ProtectedPod { pod, why } => self.for_protected_pod(pod, *why),
            BlockingPod(_) => format!("Wait for that pod to end.{}", self.or_skip_gates()),
            HooksDisabled(hook) => {
                format!("Set the chart's hooks.enabled to true, and upgrade the chart. {}", self.or_drop_hook(hook))
            }
            MissingHook(hook) => {
                let namespace = &self.cluster.namespace;
                format!("Create CronJob {hook} in {namespace}, with suspend: true. {}", self.or_drop_hook(hook))
            }
            SurgeDisabled => {
                let run = self.run_policy_patch(json!({"availability": {"surge": null}}));
                format!("Set the chart's surge.enabled to true, and upgrade the chart. To let lone replicas go down instead, {run}")
            }
            PlaceholdersDisabled => {
                let run = self.run_policy_patch(json!({"availability": {"capacity": "Require"}}));
                format!("Set the chart's hooks.enabled to true, and upgrade the chart. To wait for room instead of adding it, {run}")
            }
            ClosedGate { why: None, .. } => "Nothing is needed. The controller reads the gate within seconds.".into(),
            ClosedGate { .. } => format!("Wait for the gate to open, or fix what it names.{}", self.or_skip_gates()),
        }
    }

    /// The advice for what blocks the node's operation. A window or a gate is skipped through the request, not the policy.
    pub fn for_operation_blocker(&self, blocker: &Blocker) -> String {
        let patch = |spec| {
            format!("`kubectl patch nodeoperation {} --type merge -p '{}'`", self.node.name, json!({"spec": spec}))
        };
        let advice = self.for_blocker(blocker);
        match blocker {
            Blocker::OutsideWindow { .. } | Blocker::BlockingPod(_) | Blocker::ClosedGate { why: Some(_), .. } => {
                format!("{advice} To skip the policy's windows and gates, run {}.", patch(json!({"now": true})))
            }
            Blocker::Frozen { .. } => {
                format!(
                    "{advice} To go ahead during the freeze, run {}.",
                    patch(json!({"now": true, "crossFreezes": true}))
                )
            }
            _ => advice,
        }
    }

    /// The advice for a node that is in maintenance.
    pub fn for_maintenance(&self) -> String {
        format!("Once the work on it is done, run `kubectl brs maintenance end {}`.", self.node.name)
    }

    /// A node that runs the right version needs no advice, and one that is due a reboot gets that of its operation.
    pub fn for_idle(&self, idle: &Idle) -> Option<String> {
        match *idle {
            Idle::UpToDate { .. } | Idle::RebootDue(_) | Idle::RequestWithdrawn | Idle::OtherBoot => None,
            Idle::NoRebootDue { .. } => Some("Nothing is needed. It is rebooted when its host asks for that.".into()),
            Idle::LockedByHost(_) => Some(UNLOCK_HOST.into()),
            Idle::NotOffered { wanted, .. } => {
                let may_expedite = !self.node.policy.is_some_and(waits_for_others);
                let expedite = Adviser { due: may_expedite.then_some(wanted), ..*self }.or_expedite("");
                Some(format!("Wait for the host's wave, which takes up to six days.{expedite}"))
            }
        }
    }

    fn for_no_way_back(&self, why: NoWayBack) -> String {
        let name = self.node.name;
        match why {
            NoWayBack::LockedByHost => UNLOCK_HOST.into(),
            NoWayBack::Halted(version) => {
                format!("If {version} is good enough to go back to, run `kubectl brs retry {version}`.")
            }
            NoWayBack::Skipped(version) => {
                let skip = without(&self.node.rules().skip, version);
                format!(
                    "If {version} is good enough to go back to, {}",
                    self.run_policy_patch(json!({"version": {"skip": skip}}))
                )
            }
            NoWayBack::NoEarlierVersion | NoWayBack::HasFailed(_) | NoWayBack::Withdrawn(_) | NoWayBack::Newer(_) => {
                let Some(older) = self.older_version_on_offer() else {
                    return format!(
                        "Wait for a newer release, or replace the node. To empty it, run `kubectl drain {name} --ignore-daemonsets`."
                    );
                };
                let command = self.expedite(older, "");
                format!(
                    "Wait for a newer release, or replace the node. To take the whole policy to {older}, run {command}."
                )
            }
        }
    }

    /// The newest version below the running one that the host lists, and that nothing speaks against.
    fn older_version_on_offer(&self) -> Option<&Version> {
        let running = self.node.running.as_ref()?;
        let history = &self.node.status()?.history;
        let is_usable = |version: &&Version| {
            let has_failed_here = history.iter().any(|past| past.to == **version && past.failure.is_some());
            !has_failed_here && self.has_failed_nowhere(version) && !self.node.rules().skip.contains(version)
        };
        self.node.report()?.available.iter().filter(|version| *version < running).filter(is_usable).max()
    }

    fn for_soak(&self) -> String {
        format!(
            "Wait until then. To stop soaking this and all later versions, {}",
            self.run_policy_patch(json!({"version": {"afterSoak": "0s"}}))
        )
    }

    /// A command for the other cluster is not in backticks, because the plugin aims those at the cluster that it has read.
    fn for_cluster(&self, cluster: &ClusterSpec, why: ClusterWait) -> String {
        let ClusterSpec { name, secret_name, policy, .. } = cluster;
        match why {
            ClusterWait::NotReadYet => "Nothing is needed. The controller reads that cluster within seconds.".into(),
            ClusterWait::Unreadable(_) => {
                let create = self.kubectl(&format!(
                    "create secret generic {secret_name} --from-file=kubeconfig --dry-run=client -o yaml | kubectl apply -f -"
                ));
                format!(
                    "Check the kubeconfig in Secret {secret_name}. It must reach cluster {name}, and may get policy {policy} there. \
                     To store another, save it as the file kubeconfig and run {create}."
                )
            }
            ClusterWait::Halted => {
                format!("Wait for a newer release. In cluster {name}, kubectl brs status says what failed.")
            }
            ClusterWait::Unfinished => {
                format!(
                    "Wait for policy {policy} to finish in cluster {name}. There, kubectl brs status says what it waits for."
                )
            }
            ClusterWait::Soaking { .. } => self.for_soak(),
        }
    }

    fn or_drop_hook(&self, hook: &str) -> String {
        let rules = self.node.rules();
        let after_cancel = self.node.policy.map_or(&[][..], |policy| &policy.extensions.after_cancel);
        let lists = [
            ("beforeDrain", &rules.before_drain[..]),
            ("afterReboot", &rules.after_reboot),
            ("afterCancel", after_cancel),
        ];
        let mut hooks = json!({});
        for (field, list) in lists {
            if list.iter().any(|name| name == hook) {
                hooks[field] = json!(without(list, hook));
            }
        }
        format!("To update nodes without that hook, {}", self.run_policy_patch(json!({"hooks": hooks})))
    }
}

fn without<'l, T: PartialEq<U>, U: ?Sized>(list: &'l [T], item: &U) -> Vec<&'l T> {
    list.iter().filter(|other| **other != *item).collect()
}

/// An expedite would skip these waits too. They are checked only after the age, so they may still lie ahead.
fn waits_for_others(policy: &Policy) -> bool {
    let has_earlier_policy = policy.valid_rules().is_some_and(|rules| !rules.after.is_empty());
    has_earlier_policy || !policy.extensions.after_clusters.is_empty() || policy.extensions.needs_approval
}
