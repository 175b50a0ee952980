//! Tells a workload's own outage from harm that a release does: tallies go in, and the excused revisions come out.
//!
//! An outage begins when a quarter of a revision's pods on old nodes are broken, and is remembered while drains move
//! those pods to new nodes. It ends when the revision gets better, or when old nodes show that it no longer explains
//! what happens on new ones.

use std::collections::BTreeMap;

use models::{
    ledger::Watch,
    ledger_extensions::Outage,
    time::{Span, Time},
    version::Version,
};

use super::tally::{Tallies, Tally, Unhealthy};
use crate::{cluster::PodHealth, pass::Pass};

/// Probes and back-off spread the start of one outage over this long.
const SAME_ONSET: Span = Span::minutes(1);
/// The kubelet's longest back-off. A pod may wait so long for its next start after the cause of its crashes has gone.
const LONGEST_BACK_OFF: Span = Span::minutes(5);

/// Why a revision's unhealthy pods on new nodes are no failure.
pub(super) enum Excuse {
    /// They are no evidence at all.
    Outage,
    /// They raise a doubt, but have until then to get well.
    Recovering { until: Time },
}

/// Brings the release's record of outages up to date, and returns the excuse of each revision that has one.
pub(super) fn excuses(
    pass: &mut Pass,
    version: &Version,
    watch: &mut Watch,
    tallies: &Tallies,
) -> BTreeMap<u32, Excuse> {
    let stored = pass.extensions.releases.get_mut(version).map(|release| std::mem::take(&mut release.outages));
    let mut outages = stored.unwrap_or_default();
    if !outages.is_empty() {
        outages.retain(|revision, _| pass.workloads().has_pod(*revision));
    }
    for (revision, tally) in tallies.iter().filter(|(_, tally)| tally.has_unhealthy_pod()) {
        // Release 2.0 kept such revisions in the watch.
        let was_excused = watch.excused.remove(revision);
        if !outages.contains_key(revision) && (was_excused || begins(pass, tally)) {
            outages.insert(*revision, at_its_worst(tally));
        }
    }

    let mut excuses = BTreeMap::new();
    let nothing = Tally::default();
    outages.retain(|revision, outage| {
        let excuse = follow(pass, *revision, outage, tallies.get(revision).unwrap_or(&nothing));
        excuse.map(|excuse| excuses.insert(*revision, excuse)).is_some()
    });
    if !outages.is_empty() {
        pass.extensions.releases.entry(version.clone()).or_default().outages = outages;
    }
    excuses
}

/// Whether an outage begins. A pod that was healthy on an old node while those on new nodes were already failing has
/// shown the difference, so its later trouble excuses nothing.
fn begins(pass: &mut Pass, tally: &Tally) -> bool {
    let onset = tally.unhealthy_on_new.iter().map(|unhealthy| unhealthy.trouble.since).min();
    let began_later = |Unhealthy { pod, trouble, .. }: &Unhealthy| {
        let began =
            pod.first_restart.filter(|_| trouble.is_crashing).map_or(trouble.since, |first| first.min(trouble.since));
        onset.is_some_and(|onset| pod.scheduled() <= onset && onset + SAME_ONSET < began)
    };
    let broken =
        tally.unhealthy_on_old.iter().filter(|unhealthy| !began_later(unhealthy) && is_broken(pass, unhealthy, tally));
    is_widespread(broken.count(), tally)
}

/// Moves an outage on, and returns its excuse unless it is over.
fn follow(pass: &mut Pass, revision: u32, outage: &mut Outage, tally: &Tally) -> Option<Excuse> {
    let broken = tally.unhealthy_on_old.iter().filter(|unhealthy| is_broken(pass, unhealthy, tally)).count();
    let is_widespread = is_widespread(broken, tally);
    let has_fresh_pod = tally.fresh_until.iter().min().is_some_and(|until| !pass.is_past(*until));
    if outage.recovering_since.is_none() {
        let now = at_its_worst(tally);
        if is_widespread {
            outage.most_unhealthy = outage.most_unhealthy.max(now.most_unhealthy);
        }
        let is_better = now.fewest_healthy > outage.fewest_healthy
            || (!tally.has_unhealthy_pod() && !has_fresh_pod && pass.workloads().is_all_ready(revision));
        let old_are_healthy = tally.healthy_on_old > 0 && tally.unhealthy_on_old.is_empty();
        if !(is_better || (old_are_healthy && tally.unhealthy_on_new.len() > outage.most_unhealthy)) {
            outage.fewest_healthy = now.fewest_healthy;
            return Some(Excuse::Outage);
        }
    }
    let since = *outage.recovering_since.get_or_insert(pass.now);
    let timeout = tally.unhealthy_on_new.iter().map(|unhealthy| unhealthy.member.health_timeout()).max();
    let until = since + LONGEST_BACK_OFF + timeout.unwrap_or_default();
    let is_over = pass.is_past(until);
    if !is_widespread {
        return (!is_over).then_some(Excuse::Recovering { until });
    }
    if is_over || tally.lastingly_healthy() <= outage.fewest_healthy {
        *outage = at_its_worst(tally);
    }
    Some(Excuse::Outage)
}

fn at_its_worst(tally: &Tally) -> Outage {
    let mut outage = Outage::default();
    outage.fewest_healthy = tally.lastingly_healthy();
    outage.most_unhealthy = tally.unhealthy_on_old.len() + tally.unhealthy_on_new.len();
    outage
}

/// Whether a pod on an old node is more than slow to start. It gets half of the shortest health timeout that is running,
/// so that an outage which strikes old and new nodes at once is known before it can pass for a failure.
fn is_broken(pass: &mut Pass, unhealthy: &Unhealthy, tally: &Tally) -> bool {
    let Unhealthy { member, pod, trouble } = unhealthy;
    let timeout = tally.shortest_timeout.unwrap_or(member.health_timeout()).min(member.health_timeout());
    trouble.is_crashing || pod.health != PodHealth::Starting || pass.is_past(trouble.since + timeout.half())
}

/// Whether so many broken pods are a quarter of those on old nodes. One among hundreds must not excuse them all.
fn is_widespread(broken: usize, tally: &Tally) -> bool {
    broken > 0 && broken * 3 >= tally.healthy_on_old
}
