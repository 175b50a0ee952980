//! A bad release stops and stays stopped, a good one is not stopped, and late trouble reboots nothing.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use semver::Version;

use super::{History, Node, Policy, Release, Time, Violation, attempts::Attempt};

/// An unrelated fault that is over sooner than this is no cause for a halt.
const BLIP: TimeDelta = TimeDelta::seconds(30);

/// Checks why each halt began, and why it ended.
pub(super) fn halts(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (version, release) in &history.releases {
        for (began, ended) in release.halted.stretches(|halted| *halted) {
            let was_bad = release.bad.during(Time::UNIX_EPOCH, began).any(|bad| *bad);
            if !(was_bad || release.may_halt || was_singled_out(history, version, began)) {
                let message = format!("{version} has no defect, and was halted");
                violations.push(Violation { at: began, oracle: "good release", message });
            }
            if ended < Time::MAX_UTC && !may_end(history, version, release, began, ended) {
                let is_bad = *release.bad.at(ended);
                let state = if is_bad { "while it still had its defect" } else { "too soon after its recovery" };
                let message = format!("the halt of {version} ended {state}, with no retry");
                violations.push(Violation { at: ended, oracle: "halt stands", message });
            }
        }
    }
    violations
}

fn may_end(history: &History, version: &Version, release: &Release, began: Time, ended: Time) -> bool {
    if history.was_retried(version, began - history.lag, ended + history.lag) || release.may_halt {
        return true;
    }
    let healthy_from = (ended - history.recovery + history.lag).min(ended);
    let was_bad = release.bad.during(Time::UNIX_EPOCH, began).any(|bad| *bad);
    if was_bad && !release.bad.during(healthy_from, ended).all(|bad| *bad) && !release.bad.at(healthy_from) {
        return true;
    }
    // The failure may have been an unrelated fault, which must then have been over for as long.
    unrelated_faults(history, version).into_iter().any(|(start, end)| start <= began && end <= healthy_from)
}

fn was_singled_out(history: &History, version: &Version, before: Time) -> bool {
    unrelated_faults(history, version).into_iter().any(|(start, end)| start <= before && end - start >= BLIP)
}

/// The start and end of each unrelated fault that struck a node with `version`, and none with another.
fn unrelated_faults(history: &History, version: &Version) -> Vec<(Time, Time)> {
    let has_version = |facts: &Node| {
        let admitted = facts.attempt.as_ref().map(|(_, version)| version);
        facts.running.as_ref() == Some(version) || admitted == Some(version)
    };
    let mut stretches = Vec::new();
    for node in history.nodes.values() {
        let faults = BTreeSet::from_iter(node.entries().flat_map(|(_, facts)| &facts.singled_out));
        for fault in faults {
            stretches.extend(node.stretches(|facts| facts.singled_out.contains(fault) && has_version(facts)));
        }
    }
    stretches
}

/// Checks that no node had been harmed by the version of `attempt` for so long that the operator must have known.
pub(super) fn contained(history: &History, attempt: &Attempt) -> Result<(), String> {
    if history.was_retried(attempt.version, Time::UNIX_EPOCH, attempt.admitted) {
        return Ok(());
    }
    for (name, node) in &history.nodes {
        let harms = node.stretches(|facts| facts.harmed_by.as_ref() == Some(attempt.version));
        let Some(&(since, _)) = harms.iter().find(|(start, end)| (start..end).contains(&&attempt.admitted)) else {
            continue;
        };
        let policies = history.policies_during(node, Time::UNIX_EPOCH, attempt.admitted);
        let governed = history.regroupings(since, attempt.admitted).into_iter().all(|time| {
            // A node under the generated policy may still be waiting for it to apply.
            history.policy_at(node, time).is_some_and(|own| !own.generated || policies.iter().all(|any| any.generated))
        });
        let tolerated = policies.iter().any(|policy| policy.tolerates_failures());
        if governed && !tolerated && since + patience(&policies) + history.lag < attempt.admitted {
            return Err(format!("although that version had been harming {name} since {}", since.format("%a %H:%M")));
        }
    }
    Ok(())
}

/// Checks that a rollback answers trouble that began soon after the node's return, or its first pods' arrival.
pub(super) fn rollback(history: &History, attempts: &[Attempt], attempt: &Attempt) -> Result<(), String> {
    let Some(update) = attempt.undoes(history, attempts) else { return Ok(()) };
    let asked_for = history.policies_during(attempt.node, attempt.admitted - history.lag, attempt.admitted);
    let asked_for = asked_for.iter().any(|policy| {
        policy.pin().as_ref() == Some(attempt.version)
            || policy.expedites(attempt.version, attempt.admitted - history.lag).is_some()
    });
    let has_other_cause =
        history.releases.get(update.version).is_some_and(|release| release.recalled || release.may_halt);
    if asked_for || has_other_cause || attempt.version > update.version {
        return Ok(());
    }
    let returned = update.returned.unwrap_or(attempt.admitted);
    let window = patience(&history.policies_during(attempt.node, update.admitted, attempt.admitted)) + history.lag;
    let replicas = attempt.node.stretches(|facts| facts.has_replicas);
    let first_pods =
        replicas.iter().find(|(_, end)| *end > returned).map_or(returned, |(start, _)| returned.max(*start));
    let was_troubled = |start, end| attempt.node.during(start, end).any(|facts| facts.troubled);
    if was_troubled(update.admitted, returned + window) || was_troubled(first_pods, first_pods + window) {
        return Ok(());
    }
    Err(format!("to roll back from {}, on which it was healthy for the first {window}", update.version))
}

/// The longest time that any of these policies gives a node to prove its health.
fn patience(policies: &[&Policy]) -> TimeDelta {
    let timeout = policies.iter().map(|policy| policy.health_timeout()).max().unwrap_or_default();
    timeout + policies.iter().map(|policy| policy.duration("/rollout/soak")).max().unwrap_or_default()
}
