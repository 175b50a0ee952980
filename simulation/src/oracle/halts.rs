//! The oracles `good release` and `halt stands`: a release is halted only for a cause, and stays halted until that
//! cause is over or somebody retries the release. A history goes in, and a violation for each wrong halt comes out.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use semver::Version;

use super::{
    history::{History, Node, Release, RollbackRequest},
    timeline::{Period, Time},
    violation::Violation,
};

/// An unrelated fault that is over sooner than this is no cause for a halt.
const MIN_FAULT_DURATION: TimeDelta = TimeDelta::seconds(30);

/// A running controller records a request within this time, even if some of its writes are lost.
const MAX_REQUEST_DELAY: TimeDelta = TimeDelta::minutes(1);

/// Checks why each halt began, and why it ended.
pub(super) fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (version, release) in &history.releases {
        for request in &release.rollbacks {
            violations.extend(check_request(history, version, release, request));
        }
        for halt in release.halted.periods(|halted| *halted) {
            if !may_begin(history, version, release, halt) {
                let message = format!("{version} has no defect, and was halted");
                violations.push(Violation { at: halt.start, oracle: "good release", message });
            }
            let has_ended = halt.end < Time::MAX_UTC;
            if has_ended && !may_end(history, version, release, halt) {
                let is_bad = *release.bad.at(halt.end);
                let when = if is_bad { "while it still had its defect" } else { "too soon after its recovery" };
                let message = format!("the halt of {version} ended {when}, with no retry");
                violations.push(Violation { at: halt.end, oracle: "halt stands", message });
            }
        }
    }
    violations
}

/// Checks that a request for a rollback halts its release, and that nothing but a retry ends that halt.
fn check_request(
    history: &History,
    version: &Version,
    release: &Release,
    request: &RollbackRequest,
) -> Option<Violation> {
    let mut running = history.controller_down.periods(|is_down| !is_down).into_iter();
    let running_long_enough = running.find(|period| period.start.max(request.at) + MAX_REQUEST_DELAY < period.end);
    let seen_by = running_long_enough.map_or(request.at, |period| period.start.max(request.at)) + MAX_REQUEST_DELAY;

    let halts = release.halted.periods(|halted| *halted);
    let halt = halts.iter().find(|halt| halt.contains(seen_by));
    let unhalted_at = halt.map_or(seen_by, |halt| halt.end);
    let is_excused =
        unhalted_at == Time::MAX_UTC || history.was_retried(version, request.at, unhalted_at + history.lag);
    let message = format!("{version} is not halted, although somebody asked to roll back from it");
    (!is_excused).then_some(Violation { at: unhalted_at, oracle: "halt stands", message })
}

fn may_begin(history: &History, version: &Version, release: &Release, halt: Period) -> bool {
    if release.may_halt || release.bad.was_ever_true(Time::UNIX_EPOCH, halt.start) {
        return true;
    }
    if release.rollbacks.iter().any(|request| request.at <= halt.start) {
        return true;
    }
    let faults = unrelated_faults(history, version);
    faults.iter().any(|fault| fault.start <= halt.start && fault.end - fault.start >= MIN_FAULT_DURATION)
}

fn may_end(history: &History, version: &Version, release: &Release, halt: Period) -> bool {
    if release.may_halt || history.was_retried(version, halt.start - history.lag, halt.end + history.lag) {
        return true;
    }
    let must_be_healthy_by = (halt.end - history.recovery + history.lag).min(halt.end);
    let was_bad = release.bad.was_ever_true(Time::UNIX_EPOCH, halt.start);
    let was_fixed_in_time = !*release.bad.at(must_be_healthy_by);
    if was_bad && was_fixed_in_time {
        return true;
    }
    // The cause of the halt may have been an unrelated fault, which must then have been over for just as long.
    let faults = unrelated_faults(history, version);
    faults.iter().any(|fault| fault.start <= halt.start && fault.end <= must_be_healthy_by)
}

/// The period of each unrelated fault that affected a node with `version`, and no node with another version.
fn unrelated_faults(history: &History, version: &Version) -> Vec<Period> {
    let has_version = |facts: &Node| facts.runs(version) || facts.is_admitted_to(version);
    let mut periods = Vec::new();
    for node in history.nodes.values() {
        let faults: BTreeSet<_> = node.entries().iter().flat_map(|entry| &entry.value.unrelated_faults).collect();
        for fault in faults {
            periods.extend(node.periods(|facts| facts.unrelated_faults.contains(fault) && has_version(facts)));
        }
    }
    periods
}
