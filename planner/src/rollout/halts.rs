//! Halts releases, and lifts halts. The draft's failures go in, and its halts change.

use models::{
    ledger::{Blame, Halt, Release},
    shadow::Cause,
};

use crate::{
    cluster::Policy,
    ledger_draft::{LedgerDraft, halt_message},
    snapshot::{Snapshot, count_nodes},
};

/// Halts each release that has a failure which its policy does not tolerate. Lifts a halt when no failure is left.
pub(super) fn update(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    for (version, release) in &mut draft.ledger.releases {
        if release.failures.is_empty() && release.halt.is_some() {
            release.halt = None;
            draft.extensions.releases.entry(version.clone()).or_default().halt_ended = Some(snapshot.now);
        }
        if release.halt.is_some() {
            continue;
        }
        let cause = release.failures.iter().find(|(node, blame)| !is_tolerated(snapshot, release, node, blame));
        if let Some((node, blame)) = cause {
            release.halt = Some(Halt { since: snapshot.now, message: halt_message(node, blame) });
        }
    }
}

/// Whether `failure.maxFailedNodes` lets the rollout go on after this failure. A canary's failure is never tolerated.
fn is_tolerated(snapshot: &Snapshot, release: &Release, node: &str, blame: &Blame) -> bool {
    let Some(rules) = snapshot.cluster.policies.get(&blame.policy).and_then(Policy::valid_rules) else { return false };
    let rollout = release.rollouts.get(&blame.policy);
    let is_canary = rollout.is_some_and(|rollout| !rollout.canary_passed || rollout.canaries.contains_key(node));
    // A failure with the cause `Vanished` already stands for several nodes.
    if is_canary || blame.failure.cause == Cause::Vanished {
        return false;
    }
    let policy_size = count_nodes(snapshot.bottlerocket_nodes_in(&blame.policy));
    release.failures.len() < rules.max_failed_nodes.of(policy_size)
}
