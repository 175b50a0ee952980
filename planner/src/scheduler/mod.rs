//! Stage 6: which eligible nodes get a slot, which download, and which wait. The outputs of all earlier stages go in.
//! An [`Assignment`] for each eligible node comes out, and a draft of the ledger with the new slots.
//!
//! A node downloads before it gets a slot, so a slow or failing download never holds one.

mod assignment;
mod candidate;
mod capacity;
mod downloads;
mod growth;
mod inputs;
mod pdbs;
mod queue;
#[cfg(test)]
mod tests;

use std::{cell::LazyCell, cmp::Reverse, collections::BTreeMap};

pub(crate) use assignment::{Assignment, Assignments, SlotLimit, Tail, Wait, WaitReason};
pub(crate) use growth::has_followed;
pub(crate) use pdbs::{BlockedGroups, DrainObstacle, PdbIndex};

use self::{candidate::Candidate, capacity::CapacityIndex, inputs::Inputs, queue::PolicyQueue};
use crate::{
    analysis::Analysis,
    eligibility::{Eligibility, FleetEligibility, Urgency},
    ledger_draft::LedgerDraft,
    lifecycle::Transitions,
    rollout::{self, Rollouts},
    snapshot::{PerNode, Snapshot},
    timed::{Timed, Timers},
};

pub(crate) fn schedule<'a>(
    snapshot: &'a Snapshot<'a>,
    analysis: &'a Analysis<'a>,
    rollouts: &'a Rollouts<'a>,
    eligibility: &'a FleetEligibility<'a>,
    transitions: &'a Transitions<'a>,
    draft: LedgerDraft,
) -> Timed<Assignments<'a>> {
    let inputs = Inputs { snapshot, analysis, eligibility, transitions };
    let mut timers = Timers::new(snapshot.now);
    let mut assignments = Assignments {
        draft,
        by_node: PerNode::with_defaults(&snapshot.nodes),
        steered: PerNode::with_defaults(&snapshot.nodes),
        blocked_groups: BlockedGroups::default(),
    };
    // Indexing the PDBs visits every group of pods, which a pass with no eligible node need not do.
    let mut pdbs = LazyCell::new(|| PdbIndex::new(snapshot));
    let mut capacity = CapacityIndex::new(snapshot);

    let mut candidates = BTreeMap::<&str, Vec<_>>::new();
    for node in snapshot.nodes_in_scope() {
        let (Some(assessment), Some(shadow)) = (eligibility.of_idle(node), node.shadow) else { continue };
        if let Some(target) = eligibility.next_work(node) {
            if let Some(version) = target.work.version()
                && target.urgency != Urgency::Rollback
            {
                rollout::restart_if_returning(snapshot, &mut assignments.draft, node, version);
            }
            let candidate = timers.take(Candidate::new(node, shadow, target, pdbs.obstacle(node), snapshot.now));
            candidates.entry(node.policy_name()).or_default().push(candidate);
        } else if let Eligibility::Blocked(_, blocker) = &assessment.eligibility {
            // New pods avoid a node that is to roll back, unless a pause may keep it waiting for long.
            assignments.steered[node] = rollouts.rollbacks.target(node).is_some() && !blocker.is_pause();
        }
    }

    if !candidates.is_empty() {
        assignments.blocked_groups = pdbs.blocked_groups();
    }

    // The reservations matter only to a node that could get a slot. Through most of a rollout, there is none.
    let mut has_reserved = false;
    // Policies with a higher priority get the fleet's free slots first.
    let mut policies: Vec<_> = snapshot.cluster.policies.values().collect();
    policies.sort_by_key(|policy| Reverse(policy.priority));
    for policy in policies {
        if let Some(candidates) = candidates.remove(policy.name.as_str())
            && let Some(rules) = policy.valid_rules()
        {
            let queue = PolicyQueue::new(&inputs, &assignments.draft, policy, rules);
            if !has_reserved && candidates.iter().any(|candidate| queue.has_room_for(candidate.node)) {
                reserve_pending_evictions(snapshot, &assignments.draft, &mut pdbs);
                has_reserved = true;
            }
            capacity.next_queue();
            queue.serve(candidates, &mut pdbs, &mut capacity, &mut assignments, &mut timers);
        }
    }
    timers.attach(assignments)
}

/// Reserves the evictions that the nodes with a slot have yet to make.
fn reserve_pending_evictions<'a>(snapshot: &Snapshot<'a>, draft: &LedgerDraft, pdbs: &mut PdbIndex<'a>) {
    for name in draft.ledger.slots.keys() {
        let Some(node) = snapshot.node(name) else { continue };
        let is_past_drain =
            node.admission().is_some_and(|admission| admission.failure.is_some() || admission.rebooted_at.is_some());
        if !is_past_drain && !node.is_in_maintenance() {
            pdbs.reserve(node);
        }
    }
}
