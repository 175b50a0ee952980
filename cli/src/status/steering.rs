//! What people have asked of one policy. The policy, its nodes and the ledger go in, and sentences for `status` come out.

use std::collections::BTreeSet;

use models::{
    shadow::Reason,
    time::Time,
    version::{self, Version},
};
use planner::{
    cluster::{Policy, StoredLedger},
    describe_fields_not_applied, describe_pause,
};

use crate::{display::some_names, fleet::ManagedNode};

/// A sentence each for a pause, an expedite, a rollback, stopped reboots, fields that its Linux nodes ignore, a missing
/// approval, and a newer version that the policy does not allow.
pub(super) fn notes(policy: &Policy, nodes: &[ManagedNode], ledger: &StoredLedger, now: Time) -> Vec<String> {
    let clock = policy.clock(now);
    let mut notes = Vec::new();
    if let Some(pause) = policy.paused.as_ref().filter(|pause| pause.is_in_force(now)) {
        notes.push(describe_pause("paused", pause, clock));
    }
    if let Some(expedite) = policy.expedite(now) {
        let freezes = if expedite.cross_freezes { ", also in a freeze" } else { "" };
        notes.push(format!("{} is expedited until {}{freezes}", expedite.version, clock.show(expedite.until)));
    }
    for version in ledger.ledger.releases.keys() {
        let leaving: Vec<&str> =
            nodes.iter().filter(|node| is_rolling_back(node, policy, version, ledger)).map(|node| node.name).collect();
        if !leaving.is_empty() {
            notes.push(format!("rolling back from {version}: {}", some_names(&leaving)));
        }
    }
    if let Some(stop) = ledger.extensions.reboot_stop(&policy.name) {
        notes.push(format!("reboots are stopped at {} until `kubectl brs retry --policy {}`", stop.node, policy.name));
    }
    if nodes.iter().any(ManagedNode::is_linux) {
        notes.extend(describe_fields_not_applied(policy));
    }
    for version in versions_awaiting_approval(policy, nodes, ledger) {
        notes.push(format!("{version} waits for `kubectl brs approve {version} --policy {}`", policy.name));
    }
    if let Some(version) = nodes.iter().filter_map(|node| newer_version_not_allowed(node, policy)).max() {
        notes.push(format!("{version} is on offer, but version.allow or version.skip rules it out"));
    }
    notes
}

/// The versions that a policy's `nodes` are due, and that wait for its approval.
pub(crate) fn versions_awaiting_approval<'a>(
    policy: &Policy,
    nodes: &[ManagedNode<'a>],
    ledger: &StoredLedger,
) -> BTreeSet<&'a Version> {
    let due = nodes.iter().filter_map(|node| Some(&node.status.due.as_ref()?.version));
    due.filter(|version| awaits_approval(policy, version, ledger)).collect()
}

/// Whether nothing but an approval has kept a version from the policy's nodes.
fn awaits_approval(policy: &Policy, version: &Version, ledger: &StoredLedger) -> bool {
    let release = ledger.extensions.releases.get(version).filter(|_| ledger.ledger.halt(version).is_none());
    policy.lacks_approval(version) && release.is_some_and(|release| release.awaits_approval.contains(&policy.name))
}

/// Whether a node runs `version`, and is due the one that it ran before because of a request or a failure.
fn is_rolling_back(node: &ManagedNode, policy: &Policy, version: &Version, ledger: &StoredLedger) -> bool {
    let Some(release) = ledger.ledger.releases.get(version).filter(|release| !release.failures.is_empty()) else {
        return false;
    };
    let Some(due) = &node.status.due else { return false };
    let update = node.status.history.iter().rfind(|attempt| attempt.to == *version);
    let is_due_the_earlier = update.is_some_and(|update| update.from.as_ref() == Some(&due.version));
    let requests = ledger.extensions.releases.get(version).map(|release| &release.rollbacks);
    let is_requested = requests.is_some_and(|requests| requests.recorded_at(node.name, &policy.name).is_some());
    let has_cause = is_requested || release.failures.contains_key(node.name);
    has_cause && is_due_the_earlier && node.status.current_version == version.to_string()
}

fn newer_version_not_allowed<'a>(node: &ManagedNode<'a>, policy: &Policy) -> Option<&'a Version> {
    let rules = policy.rules.as_ref().ok()?;
    let chosen = node.status.agent.as_ref()?.chosen.as_ref()?;
    let is_newer = version::parse(&node.status.current_version).is_ok_and(|running| running < *chosen);
    let is_ruled_out = !rules.allow.admits(chosen) || rules.skip.contains(chosen);
    (is_newer && is_ruled_out && node.status.reason == Some(Reason::UpToDate)).then_some(chosen)
}
