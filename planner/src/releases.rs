//! The life of a release in the ledger: first seen, canary, halt, finish.

use std::collections::BTreeSet;

use models::{
    ledger::{Blame, Halt, Release, Rollout},
    ledger_extensions::FailureExtension,
    shadow::{Cause, Reason},
    version::{self, Allow, Version},
};

use crate::{
    ledger_size::MOST_RELEASES,
    member::Member,
    pass::Pass,
    rollback,
    target::{Target, Urgency},
};

/// Records when each version was first offered, and forgets those that nothing refers to any more.
pub(crate) fn note_offers(pass: &mut Pass) {
    let mut offered: BTreeSet<_> = pass.offers.values().flat_map(|offers| offers.versions.iter().copied()).collect();
    if offered.is_empty() {
        return;
    }
    offered.extend(pass.world.ledger.ledger.slots.values().map(|slot| &slot.version));
    let is_running = |version: &Version| pass.members.iter().any(|member| member.runs(version));
    pass.ledger.releases.retain(|version, release| {
        offered.contains(version) || !release.failures.is_empty() || release.watch.is_some() || is_running(version)
    });
    for version in offered {
        if pass.ledger.releases.len() < MOST_RELEASES {
            pass.release(version);
        }
    }
}

/// Gives a halted release another chance, beginning with a canary, when somebody asks for it.
pub(crate) fn retry(pass: &mut Pass) {
    let asked = pass.world.ledger.retry.as_deref().and_then(|text| version::parse(text).ok());
    let release = asked.and_then(|version| pass.ledger.releases.get_mut(&version));
    let Some(release) = release.filter(|release| release.halt.is_some()) else { return };
    let failures = std::mem::take(&mut release.failures);
    // Whoever asks has seen these workloads fail. Holding them against the release would halt it again at once.
    if let Some(watch) = &mut release.watch {
        watch.overruled.extend(failures.values().filter_map(|blame| blame.revision));
    }
    release.vanished = 0;
    release.halt = None;
    for rollout in release.rollouts.values_mut() {
        rollout.canaries.clear();
        rollout.canary_passed = false;
    }
}

/// Counts a failure on `node` against a release. With `early`, it began within the node's rollback window.
pub(crate) fn record_failure(pass: &mut Pass, version: &Version, node: &str, blame: Blame, early: bool) {
    let member = pass.member(node).filter(|_| blame.revision.is_none());
    let hooks = member.map(|member| member.after_reboot().to_vec()).unwrap_or_default();
    let texts = hooks.iter().chain([&blame.policy, &blame.failure.message]);
    if !pass.take_room_for_a_failure(2 * node.len() + texts.map(String::len).sum::<usize>()) {
        let halt = Halt { since: pass.now, message: format!("{node}: {}", blame.failure.message) };
        let release = pass.release(version);
        release.halt.get_or_insert(halt);
        // A halt needs one failure to stand on.
        if !release.failures.is_empty() {
            return;
        }
    }
    pass.release(version).failures.insert(node.into(), blame);
    let mut extension = FailureExtension::default();
    extension.early = early;
    extension.hooks = hooks;
    pass.extensions.releases.entry(version.clone()).or_default().failures.insert(node.into(), extension);
}

/// Begins a rollout anew, canary first, when its policy comes back to the version from one that it took up later.
pub(crate) fn restart_on_return(pass: &mut Pass, member: &Member, target: &Target) {
    let Some(policy) = member.policy.filter(|_| target.urgency != Urgency::Rollback) else { return };
    if pass.has_moved_on(member, &policy.name, &target.version) {
        let rollout = Rollout { started: pass.now, ..Rollout::default() };
        pass.release(&target.version).rollouts.insert(policy.name.clone(), rollout);
    }
}

/// Halts the releases that have failed too often, and lifts the halts whose failures are all withdrawn.
pub(crate) fn halt_or_lift(pass: &mut Pass) {
    let failing = pass.ledger.releases.iter().filter(|(_, release)| release.halt.is_none());
    let halts: Vec<_> =
        failing.filter_map(|(version, release)| Some((version.clone(), cause_to_halt(pass, release)?))).collect();
    for (version, message) in halts {
        pass.release(&version).halt = Some(Halt { since: pass.now, message });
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
    let open = rollouts.filter(|(_, (_, rollout))| rollout.finished.is_none() || !rollout.canary_passed);
    let open: Vec<_> =
        open.map(|(version, (policy, rollout))| (version.clone(), policy.clone(), rollout.clone())).collect();
    for (version, policy, rollout) in open {
        let rollout = advance_rollout(pass, &version, &policy, rollout);
        pass.release(&version).rollouts.insert(policy, rollout);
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
            pass.release(&version).watch = None;
        }
    }
}

fn advance_rollout(pass: &mut Pass, version: &Version, policy: &str, mut rollout: Rollout) -> Rollout {
    let Some(rules) = pass.world.policies.get(policy).and_then(|policy| policy.rules.as_ref().ok()) else {
        return rollout;
    };
    if pass.doubt(version).is_some() || pass.rollbacks.contains_key(version) {
        return rollout;
    }
    let is_done = |member: &Member| {
        (has_settled_on(member, version) || rollback::has_left(pass, member, version)) && !pass.keeps_slot(member)
    };
    let all_done = pass.nodes_in(policy).filter(|member| member.node.created <= rollout.started).all(is_done);

    // After a retry there may be no node left to be the canary. One that joins later then becomes it.
    let needs_no_canary = rollout.canaries.is_empty()
        && pass.nodes_in(policy).all(is_done)
        && pass.nodes_in(policy).any(|member| member.runs(version));

    let wanted = rules.canary_nodes.of(pass.nodes_in(policy).count());
    if !rollout.canary_passed && (rollout.canaries.len() >= wanted || (all_done && !rollout.canaries.is_empty())) {
        let last = rollout.canaries.values().max().copied();
        rollout.canary_passed = last.is_none_or(|last| pass.is_past(last + rules.canary_soak));
    }
    if all_done && (rollout.canary_passed || needs_no_canary) {
        rollout.finished.get_or_insert(pass.now);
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
            Some(rollout) => rollout.finished.is_some() && !self.is_to_return(policy, version),
            // Its nodes may have been launched with the version.
            None => self.nodes_in(policy).next().is_some() && self.nodes_in(policy).all(|member| member.runs(version)),
        });
        self.finished.insert(key, finished);
        finished
    }

    /// Whether `policy` is pinned to `version`, and has yet to bring a node back to it from a later one.
    fn is_to_return(&self, policy: &str, version: &Version) -> bool {
        self.nodes_in(policy).any(|member| {
            let is_pinned = matches!(&member.rules().allow, Allow::Exactly(exact) if exact == version);
            is_pinned && self.has_moved_on(member, policy, version)
        })
    }

    /// Whether a node runs a version whose rollout `policy` began after that of `version`.
    fn has_moved_on(&self, member: &Member, policy: &str, version: &Version) -> bool {
        let started = |version: &Version| self.ledger.rollout(version, policy).map(|rollout| rollout.started);
        started(version).is_some_and(|earlier| member.running.as_ref().and_then(started) > Some(earlier))
    }
}
