//! What others need to know of promotion. The stages' decisions go in. A policy's conditions come out for other clusters,
//! and the ledger's notes of what waits, for notifications and the plugin.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    promotion::{FINISHED_PREFIX, MOST_VERSIONS},
    shadow::Reason,
    time,
    version::Version,
};

use super::{
    Decisions,
    conditions::{Summary, truncate},
};
use crate::{
    cluster::Policy,
    eligibility::{Blocker, Checkpoint, Eligibility, FleetEligibility},
    ledger_draft::LedgerDraft,
    rollout,
    snapshot::Snapshot,
};

/// The policy's conditions `Finished-VERSION`, the newest version first. `running` has the versions of its nodes.
pub(super) fn conditions(
    decisions: &Decisions,
    policy: &Policy,
    running: &BTreeSet<&Version>,
    summary: &Summary,
) -> Vec<Condition> {
    let draft = &decisions.rollouts.draft;
    let mut conditions = Vec::new();
    for (version, release) in draft.ledger.releases.iter().rev() {
        let has_met_version = release.rollouts.contains_key(&policy.name) || running.contains(version);
        let condition = |reason| {
            let summary = Summary { reason, message: "", ..*summary };
            summary.condition(&format!("{FINISHED_PREFIX}{version}"), reason == Reason::UpToDate)
        };
        if release.halt.is_some() {
            conditions.push(condition(Reason::Halted));
        } else if has_met_version
            && let Some(since) = rollout::finished_at(decisions.snapshot, draft, &policy.name, version)
        {
            let mut finished = condition(Reason::UpToDate);
            // A time that the ledger has not stored yet is the present in every pass, and must not cost a write in each.
            if since < summary.now {
                finished.last_transition_time = time::to_kubernetes(truncate(since));
            }
            conditions.push(finished);
        }
        if conditions.len() == MOST_VERSIONS {
            break;
        }
    }
    conditions
}

/// Notes in the ledger which versions wait for an approval. A note stays while another blocker hides the wait, so that the
/// same wait is not notified again.
pub(super) fn record_approvals<'a>(
    snapshot: &'a Snapshot<'a>,
    eligibility: &FleetEligibility<'a>,
    draft: &mut LedgerDraft,
) {
    let policies = &snapshot.cluster.policies;
    for (version, release) in &mut draft.extensions.releases {
        release.awaits_approval.retain(|name| policies.get(name).is_some_and(|policy| policy.lacks_approval(version)));
    }
    for policy in policies.values().filter(|policy| policy.extensions.needs_approval) {
        let mut awaited = BTreeSet::new();
        for node in snapshot.nodes_in(&policy.name) {
            // An unhealthy node may wait for the approval of the version that would repair it.
            let has_failed = node.update_admission().is_some_and(|admission| admission.failure.is_some());
            let for_repair = has_failed.then(|| eligibility.at(node, Checkpoint::Repair).value);
            if let Some(assessment) = for_repair.as_ref().or(eligibility.of_idle(node))
                && let Eligibility::Blocked(_, Blocker::AwaitingApproval { version, .. }) = assessment.eligibility
            {
                awaited.insert(version);
            }
        }
        for version in awaited {
            draft.release_extension_mut(version).awaits_approval.insert(policy.name.clone());
        }
    }
}
