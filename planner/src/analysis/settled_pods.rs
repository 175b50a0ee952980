//! Sums up the pods of a node that settles. The node goes in, and what later tallies need of its pods comes out.

use std::{collections::BTreeSet, sync::Arc};

use models::{ledger::Ledger, time::Time};

use super::tally::{UNPROVEN_FOR, analyzed_pods, facts_of, read, unproven_after};
use crate::{
    snapshot::{HealthyPods, NodeView, NotablePods},
    timed::{Timed, Timers},
};

/// The pods that the ledger's releases name. A tally visits those even while they are healthy.
#[derive(Default)]
pub(crate) struct RecordedPods {
    /// The identities of the pods that have a pre-existing failure.
    pub excused: BTreeSet<u32>,
    /// The revisions that have failed. Their recovery counts from their last restart.
    failed_revisions: BTreeSet<u32>,
}

impl RecordedPods {
    pub fn of(ledger: &Ledger) -> Self {
        let mut recorded = Self::default();
        for release in ledger.releases.values() {
            recorded.excused.extend(release.watch.iter().flat_map(|baseline| &baseline.excused));
            recorded.failed_revisions.extend(release.failures.values().filter_map(|blame| blame.revision));
        }
        recorded
    }
}

pub(crate) fn summarize_pods(
    node: &NodeView,
    recorded: &RecordedPods,
    now: Time,
) -> (HealthyPods, Option<Box<NotablePods>>) {
    let unproven_after = unproven_after(now);
    let mut timers = Timers::new(now);
    let mut revisions = Vec::new();
    let mut notable = Vec::new();
    for pod in analyzed_pods(node) {
        let reading = read(node, pod, now);
        let has_problem = timers.take(reading.problem.clone()).is_some();
        let is_unproven = pod.is_scheduled_after(unproven_after);
        if is_unproven {
            timers.wake_at(pod.scheduled() + UNPROVEN_FOR);
        }
        let delays_recovery = reading.last_restart.is_some() && recorded.failed_revisions.contains(&pod.group.revision);
        if has_problem || is_unproven || delays_recovery || recorded.excused.contains(&pod.identity) {
            notable.push((pod.clone(), reading));
        } else {
            revisions.push(pod.group.revision);
        }
    }
    let facts = Arc::new(facts_of(node));
    let Timed { value: pods, wake_at: expires_at } = timers.attach(notable.into_boxed_slice());
    let notable = (!pods.is_empty()).then(|| Box::new(NotablePods { facts: facts.clone(), pods, expires_at }));
    (HealthyPods { facts, revisions: revisions.as_slice().into() }, notable)
}
