//! What others need to know of promotion. The stages' decisions go in. A policy's conditions come out for other clusters,
//! and the ledger's notes of what waits, for notifications and the plugin.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    promotion::{FINISHED_PREFIX, MOST_VERSIONS},
    shadow::Reason,
    version::Version,
};

use super::{Decisions, conditions::Summary};
use crate::{
    cluster::Policy,
    eligibility::{Blocker, Eligibility, FleetEligibility},
    ledger_draft::LedgerDraft,
    rollout,
    snapshot::Snapshot,
};

/// The most readings of other clusters that the ledger stores.
const MOST_CLUSTERS: usize = 50;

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
        let reason = if release.halt.is_some() {
            Reason::Halted
        } else if has_met_version && rollout::finished_at(decisions.snapshot, draft, &policy.name, version).is_some() {
            Reason::UpToDate
        } else {
            continue;
        };
        let summary = Summary { reason, message: "", ..*summary };
        conditions.push(summary.condition(&format!("{FINISHED_PREFIX}{version}"), reason == Reason::UpToDate));
        if conditions.len() == MOST_VERSIONS {
            break;
        }
    }
    conditions
}

/// Notes in the ledger which versions wait for an approval, and what other clusters last said.
pub(super) fn record_waits(snapshot: &Snapshot, eligibility: &FleetEligibility, draft: &mut LedgerDraft) {
    record_approvals(snapshot, eligibility, draft);

    let mut earlier = std::mem::take(&mut draft.extensions.clusters);
    let mut clusters = BTreeMap::new();
    for &cluster in eligibility.clusters.iter().take(MOST_CLUSTERS) {
        let key = cluster.key();
        let reading = snapshot.cluster.clusters.get(cluster).map(|reading| reading.value.clone());
        if let Some(remote) = reading.or_else(|| earlier.remove(&key)) {
            clusters.insert(key, remote);
        }
    }
    draft.extensions.clusters = clusters;
}

/// A note stays while another blocker hides the wait, so that the same wait is not notified again.
fn record_approvals(snapshot: &Snapshot, eligibility: &FleetEligibility, draft: &mut LedgerDraft) {
    let policies = &snapshot.cluster.policies;
    for (version, release) in &mut draft.extensions.releases {
        release.awaits_approval.retain(|name| policies.get(name).is_some_and(|policy| policy.lacks_approval(version)));
    }
    for policy in policies.values().filter(|policy| policy.extensions.needs_approval) {
        let mut awaited = BTreeSet::new();
        for assessment in snapshot.nodes_in(&policy.name).filter_map(|node| eligibility.of_idle(node)) {
            if let Eligibility::Blocked(_, Blocker::AwaitingApproval { version, .. }) = assessment.eligibility {
                awaited.insert(version);
            }
        }
        for version in awaited {
            draft.release_extension_mut(version).awaits_approval.insert(policy.name.clone());
        }
    }
}
