//! What people ask for through the ledger's annotations. A retry and rollbacks go in, and the draft's releases change.

use std::collections::BTreeSet;

use models::{
    ledger::{Blame, Halt},
    rollback::{MOST_NAMES, RollbackScope},
    shadow::{Cause, Failure},
    time::Time,
    version::{self, Version},
};

use super::rollback::{self, ROLLED_BACK};
use crate::{
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot},
};

/// The message of a requested rollback's failure and of its halt. Release 2.0 shows it after "is halted after a failure on".
const ROLLED_BACK_MESSAGE: &str = "the nodes that somebody has asked to roll back";

/// Applies the requests. A rollback goes last, so that it wins over a retry of the same version.
pub(super) fn apply(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    apply_retry(snapshot, draft);
    if let Some(Ok(requests)) = &snapshot.cluster.ledger.rollback {
        for (version, scope) in &requests.by_version {
            record_rollback(snapshot, draft, version, scope);
        }
    }
    forget_finished_policies(snapshot, draft);
}

/// Ends the rollback of each policy that has no node left to roll back, so that it does not reach a node that joins the
/// policy long afterwards. The halt stays.
fn forget_finished_policies(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    let mut finished = Vec::new();
    for (version, release) in &draft.extensions.releases {
        for policy in release.rollbacks.policies.keys() {
            // An update that has only just ended is not in the node's history yet.
            let is_left = |node: &NodeView| {
                let is_admitted_to_it = node.admission().is_some_and(|admission| admission.order.version == *version);
                is_admitted_to_it || (node.runs(version) && rollback::is_requested(draft, node))
            };
            // A policy with no nodes may only be in the middle of being deleted and applied again.
            let has_nodes = snapshot.bottlerocket_nodes_in(policy).next().is_some();
            let has_slot = draft.ledger.slots.values().any(|slot| slot.version == *version && slot.policy == *policy);
            if has_nodes && !has_slot && !snapshot.nodes_in(policy).any(is_left) {
                finished.push((version.clone(), policy.clone()));
            }
        }
    }
    for (version, policy) in finished {
        draft.release_extension_mut(&version).rollbacks.policies.remove(&policy);
    }
}

/// Withdraws the failures and the halt of a release that somebody has asked to retry. It begins with a canary again.
fn apply_retry(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    let Some(asked) = &snapshot.cluster.ledger.retry else { return };
    let Ok(version) = version::parse(asked) else { return };
    let Some(release) = draft.ledger.releases.get_mut(&version) else { return };
    if release.halt.is_none() {
        return;
    }

    // Whoever asks has seen these workloads fail. Counting them against the release would halt it again at once.
    if let Some(baseline) = &mut release.watch {
        baseline.overruled.extend(release.failures.values().filter_map(|blame| blame.revision));
    }
    release.failures.clear();
    release.vanished = 0;
    release.halt = None;
    for rollout in release.rollouts.values_mut() {
        rollout.canaries.clear();
        rollout.canary_passed = false;
    }
    let extension = draft.release_extension_mut(&version);
    extension.rollbacks = Default::default();
    extension.halt_ended = Some(snapshot.now);
}

/// Halts `version`, and records which nodes are to leave it.
fn record_rollback(snapshot: &Snapshot, draft: &mut LedgerDraft, version: &Version, scope: &RollbackScope) {
    if draft.release(version).is_none() && !snapshot.is_running(version) {
        return;
    }
    let now = snapshot.now;
    let recorded = &mut draft.release_extension_mut(version).rollbacks;
    // Only names that exist are kept, so that the records cannot outgrow the cluster.
    recorded.nodes.retain(|name, _| snapshot.node(name).is_some_and(|node| node.runs(version)));
    recorded.policies.retain(|name, _| snapshot.cluster.policies.contains_key(name));
    let mut affected_policies = Vec::new();
    for node in scope.nodes.iter().filter_map(|name| snapshot.node(name)) {
        if recorded.nodes.len() < MOST_NAMES {
            recorded.nodes.insert(node.name.into(), now);
            affected_policies.push(node.policy_name());
        }
    }
    for policy in scope.policies.iter().filter(|name| snapshot.cluster.policies.contains_key(*name)) {
        recorded.policies.insert(policy.clone(), now);
        affected_policies.push(policy);
    }

    recorded.authors.insert(now, snapshot.cluster.ledger.rollback_by.clone());
    let times: BTreeSet<Time> = recorded.nodes.values().chain(recorded.policies.values()).copied().collect();
    recorded.authors.retain(|at, _| times.contains(at));

    let release = draft.release_mut(version);
    let was_rolled_back = rollback::is_rolled_back(release);
    match &mut release.halt {
        None => release.halt = Some(Halt { since: now, message: ROLLED_BACK_MESSAGE.into() }),
        Some(halt) if !was_rolled_back => halt.message += &format!("; {ROLLED_BACK_MESSAGE}"),
        Some(_) => {}
    }
    let failure = Failure::new(Cause::HandedBack, ROLLED_BACK_MESSAGE);
    release.failures.insert(ROLLED_BACK.into(), Blame { failure, policy: String::new(), revision: None });
    // After a retry, the policies that name these in `version.after` must wait for them to finish again.
    for policy in affected_policies {
        if let Some(rollout) = release.rollouts.get_mut(policy) {
            rollout.finished = None;
        }
    }
}
