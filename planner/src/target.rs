//! Which version a node is to get.

use models::{
    policy::{Expedite, Rules},
    shadow::{Order, Reason, Report},
    time,
    version::{Allow, Version},
};

use crate::{
    member::Member,
    pass::{Pass, Verdict},
    rollback,
};

/// The version that a node is to get.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub version: Version,
    pub urgency: Urgency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Away from a release that failed on this node. Only a pause and the limit hold it back.
    Rollback,
    /// Skips windows and gates.
    Expedited,
    Ordinary,
}

/// The node's target, or why it has none.
pub(crate) fn of(pass: &mut Pass, member: &Member) -> Result<Target, Verdict> {
    let (Some(report), Some(running)) = (member.report(), &member.running) else {
        return Err(Verdict::new(
            Reason::NoAgent,
            "no agent of this operator has reported from the node; see whether its pod runs, and tolerates the node's taints",
        ));
    };
    let rules = member.rules();
    if let Some(version) = rollback::target(pass, member) {
        return Ok(Target { version: version.clone(), urgency: Urgency::Rollback });
    }
    // An update that is under way outlasts a hiccup of the host; the agent says so if it does not.
    if let Some(error) = report.check_error.as_ref().filter(|_| member.admission().is_none()) {
        // The node keeps its place in the queue, and with it a trigger that has fired.
        let due = member.status().and_then(|status| Some(status.due.as_ref()?.version.clone()));
        return Err(Verdict { due, ..Verdict::new(Reason::CheckFailed, error) });
    }
    if report.checked_at.is_none() {
        return Err(Verdict::new(Reason::Queued, "the host has not checked for updates yet"));
    }

    let expedited = expedite(pass, rules).map(|expedite| Allow::Exactly(expedite.version.clone()));
    let allow = expedited.as_ref().unwrap_or(&rules.allow);
    let candidates = candidates(pass, report, running, allow, expedited.is_some() || rules.ignore_waves);
    let mut newest_wait = None;
    for version in candidates.into_iter().filter(|version| expedited.is_some() || !rules.skip.contains(version)) {
        if let Some(why) = stop(pass, member, &version) {
            // No older version is tried in its place: one bad release should not set off a second rollout.
            return Err(newest_wait.unwrap_or(Verdict::new(Reason::Halted, why).due(&version)));
        }
        match expedited.is_none().then(|| ripeness(pass, rules, &version)).flatten() {
            Some(wait) => newest_wait = newest_wait.or(Some(wait.due(&version))),
            None => {
                let urgency = if expedited.is_some() { Urgency::Expedited } else { Urgency::Ordinary };
                return Ok(Target { version, urgency });
            }
        }
    }
    Err(newest_wait.unwrap_or_else(|| nothing_offered(pass, member, report, running, allow)))
}

/// The order that puts `version` on the node's host.
pub(crate) fn order(pass: &mut Pass, member: &Member, attempt: String, version: &Version) -> Order {
    let report = member.report();
    let listed = report.is_some_and(|report| report.available.contains(version));
    let hurried = member.rules().ignore_waves
        || expedite(pass, member.rules()).is_some()
        || rollback::target(pass, member).is_some();
    let pin = report.is_some_and(|report| report.chosen.as_ref() != Some(version));
    Order { attempt, version: version.clone(), since: pass.now, pin, ignore_waves: pin && hurried && !listed }
}

pub(crate) fn expedite<'r>(pass: &mut Pass, rules: &'r Rules) -> Option<&'r Expedite> {
    rules.expedite.as_ref().filter(|expedite| !pass.is_past(expedite.until))
}

/// Why failures keep `version` from the node, if they do.
fn stop(pass: &Pass, member: &Member, version: &Version) -> Option<String> {
    if let Some(halt) = pass.ledger.halt(version) {
        return Some(format!("{version} is halted after a failure on {}", halt.message));
    }
    if let Some(node) = pass.rollbacks.get(version) {
        return Some(format!("{version} goes to no other node until {node} has rolled back from it"));
    }
    rollback::has_left(pass, member, version)
        .then(|| format!("{version} has failed on this node, which waits for a newer version"))
}

/// What the host could install and the policy allows, the most wanted first.
fn candidates(pass: &Pass, report: &Report, running: &Version, allow: &Allow, past_waves: bool) -> Vec<Version> {
    let mut versions: Vec<&Version> = match allow {
        _ if report.version_lock.is_some() => report.chosen.iter().collect(),
        Allow::Exactly(exact) => Vec::from_iter((past_waves || report.available.contains(exact)).then_some(exact)),
        Allow::Any | Allow::Range(_) => {
            let early = past_waves.then(|| pass.offered_to(&report.flavor)).into_iter().flatten();
            // The host's own choice is older than what runs if that has been recalled.
            report.available.iter().chain(early).filter(|version| *version > running).chain(&report.chosen).collect()
        }
    };
    versions.retain(|version| *version != running && allow.admits(version));
    versions.sort_unstable_by(|a, b| b.cmp(a));
    versions.dedup();
    versions.into_iter().cloned().collect()
}

/// Why it is too early for `version`, if it is.
fn ripeness(pass: &mut Pass, rules: &Rules, version: &Version) -> Option<Verdict> {
    if rules.min_age > time::Span::ZERO {
        let Some(ripe) = pass.ledger.releases.get(version).map(|release| release.first_seen + rules.min_age) else {
            return Some(Verdict::new(
                Reason::NotOffered,
                format!("no host has been offered {version}, so it has no age yet"),
            ));
        };
        if !pass.is_past(ripe) {
            return Some(Verdict::new(Reason::TooNew, format!("{version} is too new until {}", time::show(ripe))));
        }
    }
    let before = rules.after.iter().find(|policy| !pass.has_finished(policy, version))?;
    let message = match pass.world.policies.contains_key(before) {
        true => format!("policy {before} has not finished with {version}"),
        false => format!("policy {before}, which must finish with {version} first, does not exist"),
    };
    Some(Verdict::new(Reason::AwaitingPolicy, message))
}

fn nothing_offered(pass: &Pass, member: &Member, report: &Report, running: &Version, allow: &Allow) -> Verdict {
    let skip = &member.rules().skip;
    let wanted = match allow {
        Allow::Exactly(exact) => Some(exact).filter(|exact| *exact != running && !skip.contains(exact)),
        _ => pass.offered_to(&report.flavor).filter(|v| *v > running && allow.admits(v) && !skip.contains(v)).max(),
    };
    let checked = report.checked_at.map(time::show).unwrap_or_default();
    match (wanted, &report.version_lock, &report.chosen) {
        (Some(_), Some(lock), _) | (_, Some(lock), Some(_)) => {
            Verdict::new(Reason::LockedByHost, format!("the host's own version-lock is {lock}"))
        }
        (Some(wanted), None, _) => Verdict::new(
            Reason::NotOffered,
            format!(
                "{wanted} is not offered to this host: its release wave has not come, or it is not published (checked {checked})"
            ),
        ),
        (None, None, Some(chosen)) => Verdict::new(
            Reason::UpToDate,
            format!("runs {running}; the policy does not allow {chosen} (checked {checked})"),
        ),
        (None, _, None) => Verdict::new(Reason::UpToDate, format!("runs {running} (checked {checked})")),
    }
}
