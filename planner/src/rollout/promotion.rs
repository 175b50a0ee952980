//! What `version.after` and `version.afterSoak` wait for. A policy and a version go in, and the time since which that policy
//! has been finished with the version comes out.

use models::{
    time::Time,
    version::{Allow, Version},
};

use super::progress::runs_later_rollout;
use crate::{
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot},
};

/// Since when `policy` has been finished with `version`, with no halt, if it has finished.
pub(crate) fn finished_at(snapshot: &Snapshot, draft: &LedgerDraft, policy: &str, version: &Version) -> Option<Time> {
    let extension = draft.extensions.releases.get(version);
    let finished = match draft.ledger.rollout(version, policy) {
        Some(rollout) => {
            // A policy that is pinned back to the version has not finished while a node has yet to return to it.
            let is_yet_to_return = |node: &NodeView| {
                let is_pinned = matches!(&node.rules().allow, Allow::Exactly(exact) if exact == version);
                is_pinned && runs_later_rollout(&draft.ledger, node, policy, version)
            };
            rollout.finished.filter(|_| !snapshot.nodes_in(policy).any(is_yet_to_return))?
        }
        // The policy's nodes may have been launched with the version.
        None if common_version(snapshot, policy) == Some(version) => {
            extension.and_then(|extension| extension.launched_with.get(policy)).copied().unwrap_or(snapshot.now)
        }
        None => return None,
    };
    let halt_ended = extension.and_then(|extension| extension.halt_ended);
    Some(halt_ended.map_or(finished, |ended| ended.max(finished)))
}

/// Records when each policy is first seen on a version which it never rolled out, since a policy here or in another cluster
/// may count its soak from then. The ages of the nodes would not do: they may all be replaced more often than a soak lasts.
pub(super) fn record_launches(snapshot: &Snapshot, draft: &mut LedgerDraft) {
    let policies = &snapshot.cluster.policies;
    for extension in draft.extensions.releases.values_mut() {
        extension.launched_with.retain(|policy, _| policies.contains_key(policy));
    }
    for policy in policies.keys() {
        if let Some(version) = common_version(snapshot, policy)
            && draft.release(version).is_some_and(|release| !release.rollouts.contains_key(policy))
        {
            draft.release_extension_mut(version).launched_with.entry(policy.clone()).or_insert(snapshot.now);
        }
    }
}

/// The version that every node of the policy runs, if it has nodes and there is such a version.
fn common_version<'s>(snapshot: &'s Snapshot, policy: &str) -> Option<&'s Version> {
    let mut nodes = snapshot.bottlerocket_nodes_in(policy);
    let version = nodes.next()?.running.as_ref()?;
    nodes.all(|node| node.runs(version)).then_some(version)
}
