//! Which version a node is to get. The host's report and the policy go in. A [`Target`] comes out, or the reason why the
//! node has none.

use models::{
    policy::{Expedite, Rules},
    shadow::{Order, Report},
    time::Time,
    version::{Allow, Version},
};

use super::{Blocker, Eligibility, Idle, Target, Urgency, context::Context, promotion};
use crate::{
    analysis::rollback,
    snapshot::{NodeView, Work},
    timed::Timers,
};

/// Which versions the policy wants at this time.
#[derive(Clone, Copy)]
enum Wanted<'a> {
    /// The policy is pinned to this version, or expedites it.
    Exactly(&'a Version),
    /// The newest version that `version.allow` admits.
    Newest(&'a Allow),
}

impl Wanted<'_> {
    fn admits(self, version: &Version) -> bool {
        match self {
            Self::Exactly(exact) => exact == version,
            Self::Newest(allow) => allow.admits(version),
        }
    }
}

/// Selects the node's version. `Eligible` here means only that there is one which the node may get.
pub(super) fn select<'a>(context: &Context<'a>, node: &'a NodeView<'a>, timers: &mut Timers) -> Eligibility<'a> {
    let (Some(report), Some(running)) = (node.report(), &node.running) else {
        let runs_another_os = !node.object.boot_id.is_empty() && node.object.version.is_none();
        let blocker = if runs_another_os { Blocker::NotBottlerocket } else { Blocker::NoAgent };
        return Eligibility::Blocked(None, blocker);
    };
    if let Some(version) = context.rollouts.rollbacks.target(node) {
        return Eligibility::Eligible(Target { work: Work::Update(version), urgency: Urgency::Rollback });
    }
    // One failed check does not cancel an admitted node. Its agent fails the attempt if the host does not recover.
    if let Some(error) = &report.check_error
        && node.admission().is_none()
    {
        // The flavor is in the host's first answer.
        let blocker =
            if report.flavor.is_empty() { Blocker::HostNeverReached(error) } else { Blocker::CheckFailed(error) };
        // The node stays due the same version, and so keeps its place in the queue and a trigger that has fired.
        return Eligibility::Blocked(node.due(), blocker);
    }
    let Some(checked_at) = report.checked_at else { return Eligibility::Blocked(None, Blocker::NotChecked) };

    let rules = node.rules();
    let expedite = active_expedite(rules, context.snapshot.now);
    let wanted = match (expedite, &rules.allow) {
        (Some(expedite), _) => {
            timers.wake_at(expedite.until);
            Wanted::Exactly(&expedite.version)
        }
        (None, Allow::Exactly(exact)) => Wanted::Exactly(exact),
        (None, allow) => Wanted::Newest(allow),
    };
    let ignores_waves = expedite.is_some() || rules.ignore_waves;

    // While the newest version is too new, an older one may go ahead. If none does, the node mostly waits for the newest.
    let mut wait = None;
    for version in candidates(context, report, running, wanted, ignores_waves) {
        if expedite.is_none() && rules.skip.contains(version) {
            continue;
        }
        if let Some(blocker) = check_failures(context, node, version) {
            // No older version is tried in place of a bad one, or one bad release would set off a second rollout.
            return wait.unwrap_or(Eligibility::Blocked(Some(version), blocker));
        }
        if expedite.is_some() {
            return Eligibility::Eligible(Target { work: Work::Update(version), urgency: Urgency::Expedited });
        }
        let Some(blocker) = promotion::check(context, node, version, timers) else {
            return Eligibility::Eligible(Target { work: Work::Update(version), urgency: Urgency::Ordinary });
        };
        if wait.as_ref().is_none_or(|newer| promotion::outranks(node, version, &blocker, newer)) {
            wait = Some(Eligibility::Blocked(Some(version), blocker));
        }
    }
    if let Some(why) = rollback::why_stuck(&context.rollouts.draft, node) {
        return wait.unwrap_or(Eligibility::Blocked(None, Blocker::CannotRollBack(why)));
    }
    wait.unwrap_or_else(|| Eligibility::Idle(why_idle(context, rules, report, running, wanted, checked_at)))
}

/// The order for the node's agent.
pub(super) fn order(context: &Context, node: &NodeView, attempt: String, work: Work) -> Order {
    let now = context.snapshot.now;
    let Some(version) = work.version() else {
        return Order { attempt, version: work.stored_version().clone(), since: now, pin: false, ignore_waves: false };
    };
    let rules = node.rules();
    let report = node.report();
    // A host downloads the version that it chooses itself, unless the agent pins it to another.
    let pin = report.is_some_and(|report| report.chosen.as_ref() != Some(version));
    let is_listed = report.is_some_and(|report| report.available.contains(version));
    let may_ignore_waves = rules.ignore_waves
        || active_expedite(rules, now).is_some()
        || context.rollouts.rollbacks.target(node).is_some();
    Order { attempt, version: version.clone(), since: now, pin, ignore_waves: pin && may_ignore_waves && !is_listed }
}

/// The policy's `expedite`, until it lapses.
pub(super) fn active_expedite(rules: &Rules, now: Time) -> Option<&Expedite> {
    rules.expedite.as_ref().filter(|expedite| now < expedite.until)
}

/// The versions that the host could install and the policy wants, the newest first.
fn candidates<'a>(
    context: &Context<'a>,
    report: &'a Report,
    running: &Version,
    wanted: Wanted<'a>,
    ignores_waves: bool,
) -> Vec<&'a Version> {
    let mut versions = Vec::new();
    if report.version_lock.is_some() {
        versions.extend(&report.chosen);
    } else if let Wanted::Exactly(exact) = wanted {
        if ignores_waves || report.available.contains(exact) {
            versions.push(exact);
        }
    } else {
        versions.extend(report.available.iter().filter(|version| *version > running));
        if ignores_waves {
            versions.extend(context.snapshot.offers.to_flavor(&report.flavor).filter(|version| *version > running));
        }
        // The host's own choice counts even if it is older. It is when the running version has been recalled.
        versions.extend(&report.chosen);
    }
    versions.retain(|version| *version != running && wanted.admits(version));
    versions.sort_unstable_by(|one, other| other.cmp(one));
    versions.dedup();
    versions
}

/// Blocks a version that has failed, on this node or on others.
fn check_failures<'a>(context: &Context<'a>, node: &NodeView, version: &'a Version) -> Option<Blocker<'a>> {
    let rollouts = context.rollouts;
    if let Some(release) = rollouts.draft.release(version)
        && release.halt.is_some()
    {
        return Some(Blocker::Halted { version, release });
    }
    if let Some(node) = rollouts.rollbacks.node_leaving(version) {
        return Some(Blocker::RollbackPending { version, node });
    }
    if rollback::has_left(&rollouts.draft, node, version) {
        return Some(Blocker::FailedOnThisNode(version));
    }
    None
}

/// Why a node has no candidate version.
fn why_idle<'a>(
    context: &Context<'a>,
    rules: &Rules,
    report: &'a Report,
    running: &'a Version,
    wanted: Wanted<'a>,
    checked_at: Time,
) -> Idle<'a> {
    let is_skipped = |version: &Version| rules.skip.contains(version);
    let missed = match wanted {
        Wanted::Exactly(exact) => Some(exact).filter(|exact| *exact != running && !is_skipped(exact)),
        Wanted::Newest(allow) => {
            let offered_to_others = context.snapshot.offers.to_flavor(&report.flavor);
            offered_to_others
                .filter(|version| *version > running && allow.admits(version) && !is_skipped(version))
                .max()
        }
    };
    if let Some(lock) = &report.version_lock
        && (missed.is_some() || report.chosen.is_some())
    {
        return Idle::LockedByHost(lock);
    }
    match missed {
        Some(wanted) => Idle::NotOffered { wanted, checked_at },
        None => Idle::UpToDate { running, not_allowed: report.chosen.as_ref(), checked_at },
    }
}
