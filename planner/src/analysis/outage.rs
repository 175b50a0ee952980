//! Tells a workload's own outage from harm that a release does. Tallies go in, and the revisions that have an outage come
//! out. The draft keeps the record of each outage.
//!
//! An outage begins when a quarter of a revision's pods on old nodes are broken. It is remembered while drains move those
//! pods to new nodes. It ends when the revision gets better, or when old nodes show that it no longer explains what
//! happens on new ones.

use std::collections::BTreeMap;

use models::{
    ledger::Watch as AnalysisBaseline,
    ledger_extensions::Outage,
    time::{Span, Time},
    version::Version,
};

use super::{
    result::OutageState,
    tally::{Tallies, Tally, UnhealthyPod},
};
use crate::{cluster::PodHealth, ledger_draft::LedgerDraft, snapshot::Snapshot, timed::Timers};

/// Problems that begin within this time of each other may have one cause. Probes and back-off spread them out.
const SAME_ONSET: Span = Span::minutes(1);
/// The kubelet's longest back-off. A pod may wait this long for its next start after the cause of its crashes has gone.
const LONGEST_BACK_OFF: Span = Span::minutes(5);

/// Brings the release's record of outages up to date, and returns the state of each outage.
pub(super) fn update(
    snapshot: &Snapshot,
    version: &Version,
    tallies: &Tallies,
    baseline: &mut AnalysisBaseline,
    draft: &mut LedgerDraft,
    timers: &mut Timers,
) -> BTreeMap<u32, OutageState> {
    let mut outages = match draft.extensions.releases.get_mut(version) {
        Some(release) => std::mem::take(&mut release.outages),
        None => BTreeMap::new(),
    };
    outages.retain(|revision, _| snapshot.workloads().has_pod(*revision));

    for (revision, tally) in tallies.iter().filter(|(_, tally)| tally.has_unhealthy_pod()) {
        // Release 2.0 stored a revision's outage among the baseline's pre-existing failures.
        let was_stored_by_2_0 = baseline.excused.remove(revision);
        if !outages.contains_key(revision) && (was_stored_by_2_0 || begins(snapshot.now, tally, timers)) {
            outages.insert(*revision, at_its_worst(tally));
        }
    }

    let mut states = BTreeMap::new();
    let no_pods = Tally::default();
    for (revision, mut outage) in outages {
        let tally = tallies.get(&revision).unwrap_or(&no_pods);
        if let Some(state) = advance(snapshot, revision, &mut outage, tally, timers) {
            states.insert(revision, state);
            draft.release_extension_mut(version).outages.insert(revision, outage);
        }
    }
    states
}

/// Decides whether an outage begins.
fn begins(now: Time, tally: &Tally, timers: &mut Timers) -> bool {
    let onset_on_new = tally.unhealthy_on_new.iter().map(|unhealthy| unhealthy.problem.since).min();
    // A pod that was healthy on an old node while those on new nodes were failing has shown the difference between the
    // versions. A problem that it has later excuses nothing.
    let has_shown_difference = |unhealthy: &UnhealthyPod| {
        onset_on_new.is_some_and(|onset| unhealthy.pod.scheduled() <= onset && onset + SAME_ONSET < began_at(unhealthy))
    };
    let evidence = tally.unhealthy_on_old.iter().filter(|unhealthy| !has_shown_difference(unhealthy));
    is_widespread(count_broken(now, evidence, tally, timers), tally)
}

fn began_at(unhealthy: &UnhealthyPod) -> Time {
    match unhealthy.pod.first_restart {
        Some(first_restart) if unhealthy.problem.is_crashing => first_restart.min(unhealthy.problem.since),
        _ => unhealthy.problem.since,
    }
}

/// Updates the record of an outage, and returns its state. Returns `None` if the outage is over.
fn advance(
    snapshot: &Snapshot,
    revision: u32,
    outage: &mut Outage,
    tally: &Tally,
    timers: &mut Timers,
) -> Option<OutageState> {
    let now = snapshot.now;
    let ongoing = OutageState::Ongoing { is_mostly_unhealthy_on_old: tally.is_mostly_unhealthy_on_old() };
    let broken_on_old = count_broken(now, tally.unhealthy_on_old.iter(), tally, timers);
    let is_widespread = is_widespread(broken_on_old, tally);
    if let Some(first_proven) = tally.unproven_until.iter().min() {
        timers.wake_at(*first_proven);
    }

    if outage.recovering_since.is_none() {
        let present = at_its_worst(tally);
        if is_widespread {
            outage.most_unhealthy = outage.most_unhealthy.max(present.most_unhealthy);
        }
        let has_more_healthy_pods = present.fewest_healthy > outage.fewest_healthy;
        let is_all_healthy = !tally.has_unhealthy_pod()
            && tally.unproven_until.is_empty()
            && snapshot.workloads().is_all_ready(revision);
        let is_healthy_on_old = tally.healthy_on_old > 0 && tally.unhealthy_on_old.is_empty();
        let is_outgrown = is_healthy_on_old && tally.unhealthy_on_new.len() > outage.most_unhealthy;
        if !has_more_healthy_pods && !is_all_healthy && !is_outgrown {
            outage.fewest_healthy = present.fewest_healthy;
            return Some(ongoing);
        }
    }

    let recovering_since = *outage.recovering_since.get_or_insert(now);
    let until = recovering_since + LONGEST_BACK_OFF + tally.timeouts_on_new().max().unwrap_or_default();
    timers.wake_at(until);
    let is_overdue = until <= now;
    if !is_widespread {
        return if is_overdue { None } else { Some(OutageState::Recovering { until }) };
    }
    // The recovery has stalled or gone into reverse, so the outage is measured afresh.
    if is_overdue || tally.proven_healthy() <= outage.fewest_healthy {
        *outage = at_its_worst(tally);
    }
    Some(ongoing)
}

/// The record of an outage whose worst moment so far is now.
fn at_its_worst(tally: &Tally) -> Outage {
    let mut outage = Outage::default();
    outage.fewest_healthy = tally.proven_healthy();
    outage.most_unhealthy = tally.unhealthy_on_old.len() + tally.unhealthy_on_new.len();
    outage
}

/// Counts the pods on old nodes that are more than slow to start.
///
/// A starting pod gets half of the shortest health timeout that is running. So an outage that strikes old and new nodes
/// at once is known before it can pass for a failure of the release.
fn count_broken<'p, 'a: 'p>(
    now: Time,
    pods: impl Iterator<Item = &'p UnhealthyPod<'a>>,
    tally: &Tally,
    timers: &mut Timers,
) -> usize {
    let shortest_on_new = tally.timeouts_on_new().chain(tally.timeouts_on_rebooted.iter().copied()).min();
    let mut broken = 0;
    for UnhealthyPod { health_timeout, pod, problem, .. } in pods {
        let timeout = shortest_on_new.unwrap_or(*health_timeout).min(*health_timeout);
        let deadline = problem.since + timeout.half();
        let is_starting = !problem.is_crashing && pod.health == PodHealth::Starting;
        if is_starting && now < deadline {
            timers.wake_at(deadline);
        } else {
            broken += 1;
        }
    }
    broken
}

/// Whether the broken pods are a quarter of those on old nodes. One broken pod among hundreds must not excuse them all.
fn is_widespread(broken: usize, tally: &Tally) -> bool {
    broken > 0 && broken * 3 >= tally.healthy_on_old
}
