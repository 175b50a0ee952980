//! The limit that `rollout.growth` sets. A policy's nodes and its rollout of a version go in, and the size of the present
//! batch comes out.

use models::version::Version;

use crate::{
    cluster::Policy,
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot},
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
    // After a halt, the batches begin small again.
    let halt_ended = draft.extensions.releases.get(version).and_then(|release| release.halt_ended);
    let counts_from = rollout.canaries.values().max().copied().max(halt_ended).unwrap_or_default().max(rollout.started);
    let has_followed = |node: &&NodeView| {
        let is_good = node.last_update().is_some_and(|update| update.failure.is_none() && update.ended >= counts_from);
        node.runs(version) && is_good && !node.is_busy() && !rollout.canaries.contains_key(node.name)
    };
    let followers = snapshot.nodes_in(&policy.name).filter(has_followed).count();
    policy.extensions.batch_size(canaries, rollout.canaries.len() + followers)
}
