//! The oracles `never stuck` and `no trace`: once nothing blocks the operator, every rollout finishes and leaves
//! nothing behind. The cluster goes in, and the first thing that is not finished comes out.

use kube::ResourceExt;
use models::{names, shadow::Reason, surge::Attachment};

use super::{
    cluster::Cluster,
    ending::limits_versions,
    machine::{Machine, USER_LABELS},
    run::Run,
};
use crate::{host::Settings, oracle::Violation};

impl Run<'_> {
    /// Checks that the operator has finished. The error is the violation to report if the operator gets no more time.
    pub fn check_completion(&self, cluster: &Cluster) -> Result<(), Violation> {
        let stuck = |message: String| Violation { at: cluster.now, oracle: "never stuck", message };
        if let Some(node) = self.recorder.ledger.slots.keys().next() {
            return Err(stuck(format!("{node} still holds a slot")));
        }
        for (_, machine) in cluster.present() {
            if let Err(why) = self.check_node_is_done(cluster, machine) {
                return Err(stuck(format!("{} {why}", machine.name)));
            }
            if let Some(leftover) = leftover(machine) {
                let message = format!("{} is left with {leftover}", machine.name);
                return Err(Violation { at: cluster.now, oracle: "no trace", message });
            }
        }
        let detached = cluster.pods.iter().find(|pod| pod.attachment != Attachment::Attached).map(|pod| &pod.name);
        if let Some(name) = detached.or(cluster.placeholders.jobs.keys().next()) {
            return Err(Violation {
                at: cluster.now,
                oracle: "no trace",
                message: format!("{name} is left from a surge or as a placeholder"),
            });
        }
        self.check_rollouts_are_finished(cluster).map_err(stuck)
    }

    /// Checks that the reason in a node's status is one that the node may keep for good.
    fn check_node_is_done(&self, cluster: &Cluster, machine: &Machine) -> Result<(), String> {
        if let Some(operation) = &machine.operation {
            let status = operation.status.clone().unwrap_or_default();
            let has_no_policy = status.reason.as_deref() == Some("NoPolicy");
            if status.finished_at.is_none() && !has_no_policy {
                return Err(format!("has a request that says {:?}: {:?}", status.phase, status.message));
            }
        }
        let status = machine.shadow_status().ok_or("gives no reason")?;
        let reason = status.reason.ok_or("gives no reason")?;
        let message = status.message.as_ref().ok_or("gives no reason")?;

        let policy_name = self.recorder.history.policy_of(&machine.name);
        let policy = policy_name.and_then(|name| cluster.policies.get(name));
        let may_stay_behind = policy.is_some_and(|policy| limits_versions(&policy["spec"]));
        let is_done = match reason {
            Reason::UpToDate if let Some(state) = &machine.linux => !state.has_sentinel,
            // Only a sentinel that has outlasted a boot with the present packages may be left.
            Reason::Halted if let Some(state) = &machine.linux => state.has_sentinel && state.kernel == state.installed,
            Reason::UpToDate => may_stay_behind || cluster.newest_release().as_ref() == Some(&machine.host.version),
            Reason::Halted => self.is_tolerated_failure(machine),
            Reason::NotOffered => may_stay_behind,
            Reason::NoPolicy => policy.is_none() || self.script.values["defaultPolicy"]["adoptAfter"] == "never",
            _ => false,
        };
        if !is_done {
            return Err(format!("runs {}, and says {reason:?}: {message}", machine.host.version));
        }
        Ok(())
    }

    /// Whether the node was rolled back under `maxFailedNodes`. Such a node stays behind while the release goes on.
    fn is_tolerated_failure(&self, machine: &Machine) -> bool {
        let Some(due) = machine.shadow_status().and_then(|status| status.due.as_ref()) else { return false };
        let Some(release) = self.recorder.ledger.releases.get(&due.version) else { return false };
        let has_tried_release = machine.host.reboots.contains(&due.version);
        has_tried_release && release.halt.is_none() && release.failures.contains_key(&machine.name)
    }

    /// Checks that the ledger shows a rollout as finished once all the nodes of its policy run its version.
    fn check_rollouts_are_finished(&self, cluster: &Cluster) -> Result<(), String> {
        for (version, release) in &self.recorder.ledger.releases {
            for (policy, rollout) in &release.rollouts {
                if rollout.finished.is_some() {
                    continue;
                }
                let machines = machines_of_policy(cluster, policy);
                if !machines.is_empty() && machines.iter().all(|machine| machine.host.version == *version) {
                    return Err(format!("policy {policy} has not finished with {version}"));
                }
            }
        }
        Ok(())
    }
}

/// The Bottlerocket nodes whose shadows name this policy.
fn machines_of_policy<'c>(cluster: &'c Cluster, policy: &str) -> Vec<&'c Machine> {
    let mut machines = Vec::new();
    for (_, machine) in cluster.present() {
        let is_member = machine.shadow_status().is_some_and(|status| status.policy.as_deref() == Some(policy));
        if is_member && machine.linux.is_none() {
            machines.push(machine);
        }
    }
    machines
}

/// Something of the operator's that is still on a Node, its host or its Cluster API Machine.
fn leftover(machine: &Machine) -> Option<&str> {
    for key in machine.node.labels().keys().chain(machine.node.annotations().keys()) {
        let belongs_to_others = USER_LABELS.contains(&key.as_str())
            || key.starts_with("cluster.x-k8s.io/")
            || key == names::HOLD_ANNOTATION;
        if !belongs_to_others {
            return Some(key);
        }
    }
    let conditions = machine.node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_planned = |type_: &str| type_ == "MaintenancePlanned" && machine.standing_request().is_some();
    if let Some(condition) =
        conditions.map(|condition| &condition.type_).find(|type_| *type_ != "Ready" && !is_planned(type_))
    {
        Some(condition)
    } else if machine.operation.as_ref().is_some_and(|operation| !operation.finalizers().is_empty()) {
        Some("a finalizer on its NodeOperation")
    } else if machine.is_cordoned() {
        Some("a cordon")
    } else if machine.is_tainted() {
        Some("a taint")
    } else if machine.skips_remediation {
        Some("skip-remediation on its Machine")
    } else if machine.host.is_activated() {
        Some("an activated image")
    } else if machine.host.settings != Settings::default() {
        Some("changed host settings")
    } else {
        None
    }
}
