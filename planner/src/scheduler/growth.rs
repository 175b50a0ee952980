//! The limit that `rollout.growth` sets. A policy's nodes and its rollout of a version go in, and the size of the present
//! batch comes out.

use models::version::Version;

use crate::{
    cluster::Policy,
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot, count_nodes},
};

/// How many nodes of `policy` may be updating to `version` at once, as far as its growth is concerned.
pub(super) fn batch_size(
    snapshot: &Snapshot,
    draft: &LedgerDraft,
    policy: &Policy,
    canaries: usize,
    version: &Version,
) -> usize {
    let Some(rollout) = draft.ledger.rollout(version, &policy.name) else {
        return policy.extensions.batch_size(canaries, 0);
    };
    let followers = snapshot.nodes_in(&policy.name).filter(|node| node.runs(version) && has_followed(draft, node));
    policy.extensions.batch_size(canaries, rollout.canaries.len() + count_nodes(followers))
}

/// Whether the node has come to its version in its policy's rollout, after the canaries and with no failure.
pub(crate) fn has_followed(draft: &LedgerDraft, node: &NodeView) -> bool {
    let Some(version) = &node.running else { return false };
    let Some(rollout) = draft.ledger.rollout(version, node.policy_name()) else { return false };
    // After a halt, the batches begin small again.
    let halt_ended = draft.extensions.releases.get(version).and_then(|release| release.halt_ended);
    let counts_from = rollout.canaries.values().max().copied().max(halt_ended).unwrap_or_default().max(rollout.started);
    let is_good = node.last_update().is_some_and(|update| update.failure.is_none() && update.ended >= counts_from);
    is_good && !node.is_busy() && !rollout.canaries.contains_key(node.name)
}
