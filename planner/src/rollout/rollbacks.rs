//! The fleet's rollbacks. The nodes and the ledger's failures go in. The nodes that roll back come out, and so do the
//! rollback windows that are still open.

use std::collections::BTreeMap;

use models::{time::Time, version::Version};

use crate::{
    analysis::{Analysis, rollback},
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, PerNode, Snapshot},
    timed::{Timed, Timers},
};

pub(crate) struct Rollbacks<'a> {
    /// The version that each node is to return to.
    targets: PerNode<Option<&'a Version>>,
    /// The versions that some node is to leave, each with the first such node.
    leaving: BTreeMap<&'a Version, &'a str>,
    /// When each node returned to service, for as long as its rollback window is open.
    windows: PerNode<Timed<Option<Time>>>,
}

impl<'a> Rollbacks<'a> {
    pub(super) fn find(snapshot: &'a Snapshot<'a>, analysis: &Analysis, draft: &LedgerDraft) -> Timed<Self> {
        let mut timers = Timers::new(snapshot.now);
        let windows = PerNode::for_scope(snapshot, |node| timers.keep(window(snapshot, analysis, draft, node)));
        let targets = PerNode::from_fn(&snapshot.nodes, |node| rollback::target(draft, node));
        let mut leaving = BTreeMap::new();
        for node in &snapshot.nodes {
            if targets[node].is_some()
                && let Some(running) = &node.running
            {
                leaving.entry(running).or_insert(node.name);
            }
        }
        timers.attach(Self { targets, leaving, windows })
    }

    /// The version that the node is to roll back to, if it is to.
    pub fn target(&self, node: &NodeView) -> Option<&'a Version> {
        self.targets[node]
    }

    /// A node that is to roll back from `version`. No other node gets the version meanwhile.
    pub fn node_leaving(&self, version: &Version) -> Option<&'a str> {
        self.leaving.get(version).copied()
    }

    /// When the node returned to service, if its rollback window is open.
    pub fn window_opened_at(&self, node: &NodeView) -> Option<Time> {
        self.windows[node].value
    }

    /// When the node's rollback window closes, if it is open and that is known.
    pub fn window_closes_at(&self, node: &NodeView) -> Option<Time> {
        self.windows[node].wake_at
    }
}

/// When the node returned to service, unless its rollback window has closed.
fn window(snapshot: &Snapshot, analysis: &Analysis, draft: &LedgerDraft, node: &NodeView) -> Timed<Option<Time>> {
    let returned_at = node.returned_at().or_else(|| has_just_succeeded(node).then_some(snapshot.now));
    if returned_at.is_none() || node.update_admission().is_some() {
        return Timed::lasting(returned_at);
    }
    let Some(running) = &node.running else { return Timed::lasting(None) };
    let is_analyzed = draft.release(running).is_some_and(|release| release.watch.is_some());
    if !is_analyzed {
        return Timed::lasting(None);
    }
    match rollback::window_end(node) {
        None => Timed::lasting(returned_at),
        Some(end) if snapshot.now < end => Timed::until(end, returned_at),
        // A problem that began within the window may still become a failure, so the window is kept until that is known.
        Some(_) if analysis.inconclusive_on(running, node.name).is_some() => Timed::lasting(returned_at),
        Some(_) => Timed::lasting(None),
    }
}

/// Whether the node's update has succeeded, and is not yet in its history. The Node's record of its return may be gone by
/// then, if the writes to the shadow's status have met conflicts.
fn has_just_succeeded(node: &NodeView) -> bool {
    let Some(admission) = node.update_admission() else { return false };
    admission.ended && admission.failure.is_none() && !node.is_recorded(&admission.order)
}
