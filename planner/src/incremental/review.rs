//! Looks back on a pass. Its decisions and its plan go in. Out come the nodes that settle, and the signs that the pass has
//! left out too many.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::{
    class::{self, ClassId},
    settled::{SettledNodes, Settling},
    shared,
};
use crate::{
    analysis::{self, RecordedPods},
    cluster::StoredLedger,
    plan::{Plan, Write},
    render::{Decisions, MOST_STATUSES},
    scheduler::BlockedGroups,
    snapshot::Standing,
};

#[derive(Default)]
pub(super) struct Review {
    /// Whether the pass is right only if it has seen every node. No node settles then.
    pub needs_every_node: bool,
    pub blocked_groups: BlockedGroups,
    /// The classes of which a representative has not come out as it went in.
    pub changed_classes: HashSet<ClassId>,
    pub settling: Vec<Settling>,
    /// The nodes that stay active.
    pub active: BTreeSet<String>,
}

impl Review {
    pub fn of(decisions: &Decisions, plan: &Plan, settled: &SettledNodes, recorded: &RecordedPods) -> Self {
        // A plan has a limit on its statuses. The nodes beyond that limit may need a write too.
        let statuses = plan.writes.iter().filter(|write| matches!(write, Write::Status(..))).count();
        if statuses >= MOST_STATUSES || shared::are_changed_by(decisions, plan) {
            return Self { needs_every_node: true, ..Self::default() };
        }

        let snapshot = decisions.snapshot;
        let stored = &snapshot.cluster.ledger;
        let named: HashSet<&str> = plan.writes.iter().filter_map(Write::node).chain(nodes_in_ledger(stored)).collect();

        let mut review = Self { blocked_groups: decisions.assignments.blocked_groups.clone(), ..Self::default() };
        review.settling.reserve_exact(snapshot.nodes.len());
        for node in &snapshot.nodes {
            let membership = if named.contains(node.name) { None } else { class::membership(decisions, node) };
            match (node.standing, membership) {
                (Standing::Active, None) => _ = review.active.insert(node.name.into()),
                (Standing::Active, Some(membership)) => {
                    let pods = analysis::summarize_pods(node, recorded, snapshot.now);
                    review.settling.push(Settling { name: node.name.into(), membership, pods });
                }
                (Standing::Represents(_), membership) => {
                    let class = settled.class_of(node.name);
                    if membership.map(|membership| membership.class) != class {
                        review.changed_classes.extend(class);
                    }
                }
            }
        }
        review
    }
}

/// The nodes that the ledger's releases name. The stages look those up by name.
fn nodes_in_ledger(stored: &StoredLedger) -> impl Iterator<Item = &str> {
    let in_releases = stored.ledger.releases.values().flat_map(|release| {
        release.failures.keys().chain(release.rollouts.values().flat_map(|rollout| rollout.canaries.keys()))
    });
    let vanished = stored.extensions.releases.values().flat_map(|release| &release.vanished);
    in_releases.chain(vanished).map(String::as_str)
}
