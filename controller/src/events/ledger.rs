//! Reports a write to the ledger. The old and the new ledger go in, and reports of admissions, halts, rollouts and
//! failed workloads come out.

use models::{
    ledger::{Ledger, Release, Rollout},
    operation::OperationType,
    version::{self, Version},
};
use planner::{ClusterState, halt_cause};

use super::{notifications::Notification, outputs::Outputs, recorder::NodeRef};

/// Reports how `new` differs from the ledger in `cluster`.
pub(super) fn publish(outputs: &Outputs, cluster: &ClusterState, new: &Ledger) {
    let old = &cluster.ledger.ledger;
    report_admissions(outputs, old, new);
    if let Some(leftovers) = &new.leftovers
        && new.leftovers != old.leftovers
    {
        tracing::info!("decommissioning: {leftovers}");
    }
    if let Some(asked) = &cluster.ledger.retry
        && !is_halted(old, asked)
    {
        tracing::warn!("a retry was asked for {asked:?}, which is not a halted version");
    }
    report_rollback_requests(cluster, new);
    for (version, release) in &new.releases {
        report_halt(outputs, old, version, release);
        for (policy, rollout) in &release.rollouts {
            report_rollout(outputs, old, version, policy, rollout);
        }
        report_failed_workloads(outputs, cluster, version, release);
    }
}

fn is_halted(ledger: &Ledger, version_text: &str) -> bool {
    version::parse(version_text).is_ok_and(|version| ledger.halt(&version).is_some())
}

fn report_rollback_requests(cluster: &ClusterState, new: &Ledger) {
    match &cluster.ledger.rollback {
        Some(Ok(requests)) => {
            for (version, scope) in &requests.by_version {
                if new.halt(version).is_some() {
                    tracing::warn!(%version, nodes = ?scope.nodes, policies = ?scope.policies, "rolling back on request");
                } else {
                    tracing::warn!("a rollback was asked for from {version}, which no node runs or is offered");
                }
            }
        }
        Some(Err(mistake)) => tracing::warn!("a request for a rollback cannot be read, and is dropped: {mistake}"),
        None => {}
    }
}

fn report_admissions(outputs: &Outputs, old: &Ledger, new: &Ledger) {
    for (node, slot) in &new.slots {
        if old.slots.contains_key(node) {
            continue;
        }
        if let Some(type_) = OperationType::of_attempt(&slot.id) {
            tracing::info!(node, policy = slot.policy, "admitted for its {}", type_.noun());
            let message = format!("admitted for its {} by policy {}", type_.noun(), slot.policy);
            outputs.recorder.normal(NodeRef { name: node, uid: &slot.node_uid }, &format!("{type_}Admitted"), &message);
            continue;
        }
        tracing::info!(node, version = %slot.version, policy = slot.policy, "admitted");
        let message = format!("admitted for {} by policy {}", slot.version, slot.policy);
        outputs.recorder.normal(NodeRef { name: node, uid: &slot.node_uid }, "UpdateAdmitted", &message);
    }
}

fn report_halt(outputs: &Outputs, old: &Ledger, version: &Version, release: &Release) {
    let was_halted = old.halt(version).is_some();
    match &release.halt {
        Some(_) if !was_halted => {
            tracing::warn!(%version, "halted {}", halt_cause(release));
            outputs.notifier.send(Notification {
                event: "RolloutHalted",
                version: Some(version),
                policy: None,
                node: None,
                message: format!("Bottlerocket {version} is halted {}", halt_cause(release)),
            });
        }
        None if was_halted => tracing::info!(%version, "the halt is lifted"),
        _ => {}
    }
}

fn report_rollout(outputs: &Outputs, old: &Ledger, version: &Version, policy: &str, rollout: &Rollout) {
    let report = |event: &'static str, verb: &str| {
        tracing::info!(%version, policy, "the rollout has {verb}");
        outputs.notifier.send(Notification {
            event,
            version: Some(version),
            policy: Some(policy),
            node: None,
            message: format!("Bottlerocket {version} has {verb} rolling out under policy {policy}"),
        });
    };
    // A rollout with another start time is another rollout of the same version.
    let before = old.rollout(version, policy).filter(|before| before.started == rollout.started);
    match before {
        None => report("RolloutStarted", "started"),
        Some(before) if before.finished.is_none() && rollout.finished.is_some() => {
            report("RolloutFinished", "finished");
        }
        Some(_) => {}
    }
}

/// A workload's failure ends no attempt, since its node was back in service when its pods failed. So it is reported
/// from the ledger, and not from the shadow's status.
fn report_failed_workloads(outputs: &Outputs, cluster: &ClusterState, version: &Version, release: &Release) {
    let old_release = cluster.ledger.ledger.releases.get(version);
    for (node, blame) in &release.failures {
        let is_workload_failure = blame.revision.is_some();
        let was_reported = old_release.is_some_and(|old| old.failures.contains_key(node));
        if is_workload_failure && !was_reported {
            outputs.update_failed(NodeRef::find(cluster, node), Some(blame.policy.as_str()), version, &blame.failure);
        }
    }
}
