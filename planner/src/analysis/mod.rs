//! Stage 2: has a release harmed a node or a workload? The [`Snapshot`] goes in. An [`Analysis`] comes out, with a result
//! for each release and pod revision, and with a draft of the ledger in which the failures are up to date.
//!
//! Pods are compared by revision. A node is *new* if it runs the release, and *old* if it does not.
//!
//! - A revision is `Inconclusive` if it was healthy on old nodes, and at least half of its pods on new nodes are not.
//!   No node gets the release meanwhile.
//! - It is `Failed` once that has lasted. Only a [`recovery`] or a retry withdraws a failure.
//! - A revision that fails on old nodes too has an [`outage`], and says nothing about the release.
//!
//! A node that fails its own health check is found by the lifecycle stage. This stage counts that failure against the
//! release in the next pass. After a requested reboot it stops the policy's [`reboots`], and blames no release.

mod baseline;
mod node_failures;
mod outage;
pub(crate) mod reboots;
pub(crate) mod recovery;
mod releases;
mod requests;
mod result;
mod revisions;
pub(crate) mod rollback;
mod settled_pods;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use baseline::record_admission;
pub(crate) use node_failures::add_node_failure;
pub(crate) use result::{Analysis, Analyzed, Regression};
pub(crate) use rollback::ROLLED_BACK;
pub(crate) use settled_pods::{RecordedPods, summarize_pods};

use crate::{
    ledger_draft::LedgerDraft,
    snapshot::Snapshot,
    timed::{Timed, Timers},
};

pub(crate) fn analyze<'a>(snapshot: &'a Snapshot<'a>) -> Timed<Analyzed<'a>> {
    let mut timers = Timers::new(snapshot.now);
    let mut draft = LedgerDraft::new(&snapshot.cluster.ledger, snapshot.now);

    releases::record_offers(snapshot, &mut draft);
    requests::apply(snapshot, &mut draft);
    reboots::update(snapshot, &mut draft);
    node_failures::record(snapshot, &mut draft, &mut timers);

    let mut by_release = BTreeMap::new();
    let versions: Vec<_> = draft.ledger.releases.keys().cloned().collect();
    for version in versions {
        if let Some(release) = revisions::analyze_release(snapshot, &version, &mut draft, &mut timers) {
            by_release.insert(version, release);
        }
    }
    recovery::of_vanished_nodes(snapshot, &mut draft, &mut timers);

    timers.attach(Analyzed { analysis: Analysis { by_release }, draft })
}
