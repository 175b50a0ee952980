//! The life of a release in the ledger: first seen, canary, halt, finish.

use std::collections::BTreeSet;

use models::{
    ledger::{Halt, Release, Rollout},
    shadow::{Cause, Reason},
    version::{self, Version},
};

use crate::{member::Member, pass::Pass};

/// Records when each version was first offered, and forgets those that nothing refers to any more.
pub(crate) fn note_offers(pass: &mut Pass) {
    let mut offered: BTreeSet<_> = pass.offers.values().flat_map(|offers| offers.versions.iter().copied()).collect();
    if offered.is_empty() {
        return;
    }
    offered.extend(pass.world.ledger.ledger.slots.values().map(|slot| &slot.version));
    let releases = &mut pass.ledger.releases;
    releases.retain(|version, release| {
        offered.contains(version) || !release.failures.is_empty() || release.watch.is_some()
    });
    for version in offered {
        releases.entry(version.clone()).or_insert_with(|| Release { first_seen: pass.now, ..Release::default() });
    }
}

/// Gives a halted release another chance, beginning with a canary, when somebody asks for it.
pub(crate) fn retry(pass: &mut Pass) {
    let asked = pass.world.ledger.retry.as_deref().and_then(|text| version::parse(text).ok());
    let Some(release) = asked.and_then(|version| pass.ledger.releases.get_mut(&version)) else { return };
    let failures = std::mem::take(&mut release.failures);
    // Whoever asks has seen these workloads fail. Holding them against the release would halt it again at once.
    if let Some(watch) = &mut release.watch {
        watch.overruled.extend(failures.values().filter_map(|blame| blame.revision));
    }
    release.vanished = 0;
    if release.halt.take().is_some() {
        for rollout in release.rollouts.values_mut() {
            (rollout.canaries, rollout.canary_passed) = Default::default();
        }
    }
}

/// Halts the releases that have failed too often, and lifts the halts whose failures are all withdrawn.
pub(crate) fn halt_or_lift(pass: &mut Pass) {
    let failing = pass.ledger.releases.iter().filter(|(_, release)| release.halt.is_none());
    let halts: Vec<_> =
        failing.filter_map(|(version, release)| Some((version.clone(), cause_to_halt(pass, release)?))).collect();
    for (version, message) in halts {
        pass.ledger.releases.entry(version).or_default().halt = Some(Halt { since: pass.now, message });
    }
    for release in pass.ledger.releases.values_mut().filter(|release| release.failures.is_empty()) {
        release.halt = None;
    }
}

fn cause_to_halt(pass: &Pass, release: &Release) -> Option<String> {
    release.failures.iter().find_map(|(node, blame)| {
        let rules = pass.world.policies.get(&blame.policy).and_then(|policy| policy.rules.as_ref().ok());
        let tolerance = rules.map_or(0, |rules| rules.max_failed_nodes.of(pass.nodes_in(&blame.policy).count()));
        let rollout = release.rollouts.get(&blame.policy);
        let canary = rollout.is_some_and(|rollout| !rollout.canary_passed || rollout.canaries.contains_key(node));
        let tolerated = !canary && blame.failure.cause != Cause::Vanished && release.failures.len() < tolerance;
        (!tolerated).then(|| format!("{node}: {}", blame.failure.message))
    })
}

/// Passes canaries, finishes rollouts, and ends the watch over releases that have come to rest.
pub(crate) fn advance_rollouts(pass: &mut Pass) {
    let releases = pass.ledger.releases.iter().filter(|(_, release)| release.halt.is_none());
    let rollouts =
        releases.flat_map(|(version, release)| release.rollouts.iter().map(move |rollout| (version, rollout)));
    let open = rollouts.filter(|(_, (_, rollout))| rollout.finished.is_none());
    let open: Vec<_> =
        open.map(|(version, (policy, rollout))| (version.clone(), policy.clone(), rollout.clone())).collect();
    for (version, policy, rollout) in open {
        let rollout = advance_rollout(pass, &version, &policy, rollout);
        pass.ledger.releases.entry(version).or_default().rollouts.insert(policy, rollout);
    }

    let watched = pass.ledger.releases.iter().filter(|(_, release)| release.failures.is_empty());
    let watched: Vec<_> =
        watched.filter_map(|(v, release)| Some((v.clone(), release.watch.as_ref()?.last_activity))).collect();
    for (version, last_activity) in watched {
        // The last nodes get their workloads only after their own update, so the watch outlasts the rollout.
        let rules = pass.world.policies.values().filter_map(|policy| policy.rules.as_ref().ok());
        let linger = rules.map(|rules| rules.health_timeout + rules.canary_soak).max().unwrap_or_default();
        let is_due = |member: &Member| {
            member.status().and_then(|status| status.due.as_ref()).is_some_and(|due| due.version == version)
        };
        let rollouts = pass.ledger.releases.get(&version).into_iter().flat_map(|release| &release.rollouts);
        let unfinished = rollouts
            .filter(|(_, rollout)| rollout.finished.is_none())
            .any(|(policy, _)| pass.nodes_in(policy).any(is_due));
        let busy = unfinished
            || pass.doubt(&version).is_some()
            || pass.ledger.slots.values().any(|slot| slot.version == version);
        if !busy && pass.is_past(last_activity + linger) {
            pass.ledger.releases.entry(version).or_default().watch = None;
        }
    }
}

fn advance_rollout(pass: &mut Pass, version: &Version, policy: &str, mut rollout: Rollout) -> Rollout {
    let Some(rules) = pass.world.policies.get(policy).and_then(|policy| policy.rules.as_ref().ok()) else {
        return rollout;
    };
    if pass.doubt(version).is_some() {
        return rollout;
    }
    let is_done = |member: &Member| has_settled_on(member, version) && !pass.keeps_slot(member);
    let all_done = pass.nodes_in(policy).filter(|member| member.node.created <= rollout.started).all(is_done);

    let wanted = rules.canary_nodes.of(pass.nodes_in(policy).count());
    if !rollout.canary_passed && (rollout.canaries.len() >= wanted || (all_done && !rollout.canaries.is_empty())) {
        let last = rollout.canaries.values().max().copied();
        rollout.canary_passed = last.is_none_or(|last| pass.is_past(last + rules.canary_soak));
    }
    if all_done && rollout.canary_passed {
        rollout.finished = Some(pass.now);
    }
    rollout
}

/// Whether a node runs `version`, or has no need of it: it has gone past it, or its owner has locked it.
fn has_settled_on(member: &Member, version: &Version) -> bool {
    let status = member.status();
    let superseded = member.running.as_ref() > Some(version) && status.is_some_and(|status| status.due.is_none());
    member.runs(version) || superseded || status.is_some_and(|status| status.reason == Some(Reason::LockedByHost))
}

impl<'w> Pass<'w> {
    pub fn nodes_in<'a>(&self, policy: &'a str) -> impl Iterator<Item = &'w Member<'w>> + use<'w, 'a> {
        self.members.iter().filter(move |member| member.is_in(policy))
    }

    /// Whether `policy` has finished with `version`, so that a policy which comes after it may begin.
    pub fn has_finished(&mut self, policy: &str, version: &Version) -> bool {
        let key = (policy.to_owned(), version.clone());
        let finished = self.finished.get(&key).copied().unwrap_or_else(|| match self.ledger.rollout(version, policy) {
            Some(rollout) => rollout.finished.is_some(),
            // Its nodes may have been launched with the version.
            None => self.nodes_in(policy).next().is_some() && self.nodes_in(policy).all(|member| member.runs(version)),
        });
        self.finished.insert(key, finished);
        finished
    }
}
