//! The command `retry`. A version goes in, or none if only one is halted, and a [`Change`] comes out that lifts its halt.
//! With `--node`, the change ends that node's back-off, or has a Linux node that is still due rebooted once more.
//! With `--policy`, it ends the stop of that policy's reboots.

use anyhow::{Context, Result, bail, ensure};
use models::{ledger::Ledger, linux::RebootNeed, names, shadow::Reason, version::Version};

use super::{
    change::{Change, Scope, choose_policies},
    edit::{Annotation, Edit, Object},
};
use crate::{display::some_names, fleet::Fleet};

pub(super) fn retry(fleet: &Fleet, named: Option<Version>) -> Result<Change> {
    let ledger = fleet.ledger()?.ledger;
    let version = choose_halted_version(&ledger, named)?;
    let mut change = Change::new(Scope::Fleet);

    let mut unhealthy = Vec::new();
    for node in fleet.nodes().filter(|node| node.status.current_version == version.to_string()) {
        let failure = ledger.releases.get(&version).and_then(|release| release.failures.get(node.name));
        let has_failed_workload = failure.is_some_and(|failure| failure.revision.is_some());
        if node.status.reason == Some(Reason::Unhealthy) || has_failed_workload {
            unhealthy.push(node.name);
        }
    }
    if !unhealthy.is_empty() {
        change
            .risks
            .push(format!("not everything that failed on {version} has recovered; see {}.", some_names(&unhealthy)));
    }

    let outcome = format!("{version} is no longer halted.");
    change.edits.push(Edit { object: Object::Ledger, annotation: Annotation::Retry(version), outcome });
    Ok(change)
}

pub(super) fn retry_node(fleet: &Fleet, name: String) -> Result<Change> {
    let node = fleet.nodes().find(|node| node.name == name);
    let node = node.with_context(|| format!("there is no node {name} that is labelled for updates"))?;
    let mut change = Change::new(Scope::Nodes(vec![name.clone()]));
    let object = Object::Shadow(names::shadow_name(&name));
    if let Some(report) = node.linux_report()
        && matches!(report.need(), RebootNeed::StillDue(_))
        && !fleet.active_operations().any(|(node, _)| *node == name)
    {
        let outcome = format!("{name} is rebooted once more, when its policy allows.");
        change.edits.push(Edit { object, annotation: Annotation::RetryAttempt(report.boot_id), outcome });
        return Ok(change);
    }

    // The node's update and its operation each have a back-off of their own, and one retry ends both.
    let history = &node.status.history;
    let last_update = history.iter().rfind(|attempt| attempt.operation().is_none());
    let mut last_attempts = [history.last(), last_update].into_iter().flatten();
    let failed =
        last_attempts.find(|attempt| attempt.failure.as_ref().is_some_and(|failure| failure.cause.is_setback()));
    let failed =
        failed.with_context(|| format!("the last attempt of {name} has not failed, so there is nothing to retry"))?;

    let outcome = if failed.operation().is_some() && node.status.reason == Some(Reason::Unhealthy) {
        format!("{name} no longer has to offer the extended resources and CSI drivers that it had before.")
    } else {
        format!("The back-off of {name} has ended.")
    };
    let annotation = Annotation::RetryAttempt(failed.attempt.clone());
    change.edits.push(Edit { object, annotation, outcome });
    Ok(change)
}

pub(super) fn retry_reboots(fleet: &Fleet, policy: String) -> Result<Change> {
    choose_policies(fleet, vec![policy.clone()])?;
    let ledger = fleet.ledger()?;
    let stop = ledger.extensions.reboot_stop(&policy);
    let stop = stop.with_context(|| format!("the reboots of policy {policy} are not stopped"))?;

    let mut change = Change::new(Scope::Policies(vec![policy.clone()]));
    if fleet.nodes().any(|node| node.name == stop.node && node.status.reason == Some(Reason::Unhealthy)) {
        change.risks.push(format!("{} is still unhealthy, and the next node may fare the same.", stop.node));
    }
    let outcome = format!("The reboots of policy {policy} go on, with one node first.");
    change.edits.push(Edit {
        object: Object::Policy(policy),
        annotation: Annotation::RetryAttempt(stop.id()),
        outcome,
    });
    Ok(change)
}

/// The halted version that the user has named, or else the only one that is halted.
fn choose_halted_version(ledger: &Ledger, named: Option<Version>) -> Result<Version> {
    let halted: Vec<&Version> = ledger.releases.keys().filter(|version| ledger.halt(version).is_some()).collect();
    ensure!(!halted.is_empty(), "no release is halted");
    match (named, halted.as_slice()) {
        (Some(version), _) if halted.contains(&&version) => Ok(version),
        (None, &[only]) => Ok(only.clone()),
        _ => {
            let choices: Vec<String> = halted.iter().map(ToString::to_string).collect();
            bail!("name a halted version: {}", choices.join(", "))
        }
    }
}
