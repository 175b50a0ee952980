//! Moves rollouts from their canary to their end. The nodes' versions go in, and the draft's rollouts change.

use models::{
    ledger::{Ledger, Rollout},
    policy::Rules,
    time::Span,
    version::Version,
};

use super::{Rollbacks, RolloutState};
use crate::{
    analysis::{Analysis, rollback},
    cluster::Policy,
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot, count_nodes},
    timed::{Timed, Timers},
};

/// Passes the canaries that have soaked, and finishes the rollouts that have reached all their nodes.
pub(super) fn advance_rollouts(
    snapshot: &Snapshot,
    analysis: &Analysis,
    rollbacks: &Rollbacks,
    draft: &mut LedgerDraft,
    timers: &mut Timers,
) {
    let mut advanced = Vec::new();
    for (version, release) in &draft.ledger.releases {
        if analysis.inconclusive(version).is_some() || rollbacks.node_leaving(version).is_some() {
            continue;
        }
        for (policy, rollout) in &release.rollouts {
            let state = RolloutState::of(&draft.ledger, version, policy);
            let is_open = matches!(state, RolloutState::Canary { .. } | RolloutState::Progressing);
            if is_open && let Some(rules) = snapshot.cluster.policies.get(policy).and_then(Policy::valid_rules) {
                let next = timers.take(advance_rollout(snapshot, draft, version, policy, rules, rollout));
                advanced.push((version.clone(), policy.clone(), next));
            }
        }
    }
    for (version, policy, rollout) in advanced {
        draft.release_mut(&version).rollouts.insert(policy, rollout);
    }
}

fn advance_rollout(
    snapshot: &Snapshot,
    draft: &LedgerDraft,
    version: &Version,
    policy: &str,
    rules: &Rules,
    rollout: &Rollout,
) -> Timed<Rollout> {
    let mut timers = Timers::new(snapshot.now);
    let mut next = rollout.clone();
    let nodes = || snapshot.bottlerocket_nodes_in(policy);
    let is_done = |node: &NodeView| is_done(draft, node, version);
    // Nodes that joined after the start are left out, or a busy autoscaler would keep the rollout from ever finishing.
    let is_all_done = nodes().filter(|node| node.object.created <= rollout.started).all(is_done);

    let has_all_canaries = rollout.canaries.len() >= rules.canary_nodes.of(count_nodes(nodes()));
    let has_no_more_canaries = is_all_done && !rollout.canaries.is_empty();
    if !rollout.canary_passed && (has_all_canaries || has_no_more_canaries) {
        let soaked_at = rollout.canaries.values().max().map(|last| *last + rules.canary_soak);
        match soaked_at {
            Some(soaked_at) if snapshot.now < soaked_at => timers.wake_at(soaked_at),
            _ => next.canary_passed = true,
        }
    }

    // After a retry there may be no node left to be the canary. A node that joins later then becomes it.
    let needs_no_canary = rollout.canaries.is_empty() && nodes().all(is_done) && nodes().any(|node| node.runs(version));
    if is_all_done && (next.canary_passed || needs_no_canary) {
        next.finished.get_or_insert(snapshot.now);
    }
    timers.attach(next)
}

/// Whether the rollout of `version` has nothing more to do on a node.
fn is_done(draft: &LedgerDraft, node: &NodeView, version: &Version) -> bool {
    if node.is_busy() && !node.has_operation_slot() {
        return false;
    }
    if node.runs(version) || rollback::has_left(draft, node, version) {
        return true;
    }
    let is_due_nothing = node.status().is_some() && node.due().is_none();
    let has_gone_past = node.running.as_ref() > Some(version);
    is_due_nothing && (has_gone_past || is_locked_against(node, version))
}

/// Whether the host's owner has set a `version-lock` that keeps `version` off the host.
fn is_locked_against(node: &NodeView, version: &Version) -> bool {
    let Some(report) = node.report() else { return false };
    let has_checked = report.checked_at.is_some() && report.check_error.is_none();
    has_checked && report.version_lock.is_some() && report.chosen.as_ref() != Some(version)
}

/// Ends the analysis of each release that has no failure, once nothing has happened to it for a while.
pub(super) fn end_analyses(snapshot: &Snapshot, analysis: &Analysis, draft: &mut LedgerDraft, timers: &mut Timers) {
    let mut ended = Vec::new();
    for (version, release) in &draft.ledger.releases {
        let Some(baseline) = release.watch.as_ref().filter(|_| release.failures.is_empty()) else { continue };
        let mut unfinished = release.rollouts.iter().filter(|(_, rollout)| rollout.finished.is_none());
        let is_awaited =
            unfinished.any(|(policy, _)| snapshot.nodes_in(policy).any(|node| node.due() == Some(version)));
        if is_awaited || analysis.inconclusive(version).is_some() || draft.has_slot_for(version) {
            continue;
        }
        let ends_at = baseline.last_activity + analysis_after_last_update(snapshot);
        if snapshot.now < ends_at {
            timers.wake_at(ends_at);
        } else {
            ended.push(version.clone());
        }
    }
    for version in ended {
        draft.release_mut(&version).watch = None;
    }
}

/// How long the analysis outlasts a rollout. The last nodes get their workloads only after their own update.
fn analysis_after_last_update(snapshot: &Snapshot) -> Span {
    let all_rules = snapshot.cluster.policies.values().filter_map(Policy::valid_rules);
    all_rules.map(|rules| rules.health_timeout + rules.canary_soak).max().unwrap_or_default()
}

/// Begins a rollout again, canary first, if its policy is taking `node` back to `version` from a later rollout.
pub(crate) fn restart_if_returning(snapshot: &Snapshot, draft: &mut LedgerDraft, node: &NodeView, version: &Version) {
    let Some(policy) = node.policy else { return };
    if !runs_later_rollout(&draft.ledger, node, &policy.name, version) {
        return;
    }
    // The restart waits for a canary that is still soaking. A second canary would otherwise start beside it.
    if has_soaking_canary(snapshot, &draft.ledger, &policy.name, version) {
        return;
    }
    let rollout = Rollout { started: snapshot.now, ..Rollout::default() };
    draft.release_mut(version).rollouts.insert(policy.name.clone(), rollout);
}

/// Whether the policy's rollout of `version` has a canary that runs the version, and has not passed yet.
fn has_soaking_canary(snapshot: &Snapshot, ledger: &Ledger, policy: &str, version: &Version) -> bool {
    let Some(rollout) = ledger.rollout(version, policy) else { return false };
    let mut canaries = rollout.canaries.keys().filter_map(|name| snapshot.node(name));
    !rollout.canary_passed && canaries.any(|canary| canary.runs(version))
}

/// Whether the node runs a version whose rollout `policy` began after that of `version`.
pub(super) fn runs_later_rollout(ledger: &Ledger, node: &NodeView, policy: &str, version: &Version) -> bool {
    let Some(earlier) = ledger.rollout(version, policy) else { return false };
    let running = node.running.as_ref().and_then(|running| ledger.rollout(running, policy));
    running.is_some_and(|running| running.started > earlier.started)
}
