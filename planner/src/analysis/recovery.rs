//! Withdraws failures. A [`Reading`] of the thing that failed goes in, and the failure's [`Recovery`] comes out.
//!
//! A failure is withdrawn once the thing that failed has been healthy on the release for [`RECOVERY_TIME`], with no
//! restart. The start of that time is in the ledger, so it outlives controllers, relists and pods.

use models::{
    shadow::Cause,
    time::{Span, Time},
    version::Version,
};

use super::tally::{Tallies, Tally, analyzed_pods};
use crate::{
    ledger_draft::LedgerDraft,
    snapshot::{NodeView, Snapshot, last_restart, pod_problem},
    timed::{Timed, Timers},
};

const RECOVERY_TIME: Span = Span::minutes(15);

/// How the thing that failed is doing now.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    /// It is unhealthy, or there is nothing of it to look at.
    NotHealthy,
    Healthy {
        last_restart: Option<Time>,
    },
}

/// How far a failure is from being withdrawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovery {
    NotBegun,
    InProgress { since: Time, until: Time },
    Complete,
}

/// The recovery of the failure of `version` on `node`, given a new reading.
pub(crate) fn assess(
    draft: &LedgerDraft,
    version: &Version,
    node: &str,
    reading: Reading,
    now: Time,
) -> Timed<Recovery> {
    let Reading::Healthy { last_restart } = reading else { return Timed::lasting(Recovery::NotBegun) };
    let stored = draft.extensions.failure(version, node).and_then(|failure| failure.healthy_since);
    let since = stored.unwrap_or(now).max(last_restart.unwrap_or_default());
    let until = since + RECOVERY_TIME;
    if now < until {
        return Timed::until(until, Recovery::InProgress { since, until });
    }
    Timed::lasting(Recovery::Complete)
}

/// Stores the recovery of the failure of `version` on `node`. A complete recovery withdraws the failure.
pub(crate) fn record(draft: &mut LedgerDraft, version: &Version, node: &str, recovery: Recovery) {
    let extension = draft.release_extension_mut(version).failures.entry(node.into()).or_default();
    match recovery {
        Recovery::NotBegun => extension.healthy_since = None,
        Recovery::InProgress { since, .. } => extension.healthy_since = Some(since),
        Recovery::Complete => {
            draft.release_mut(version).failures.remove(node);
        }
    }
}

/// Follows the failures of workloads on one release.
pub(super) fn of_workloads(
    snapshot: &Snapshot,
    version: &Version,
    tallies: &Tallies,
    draft: &mut LedgerDraft,
    timers: &mut Timers,
) {
    let failures = draft.release_mut(version).failures.clone();
    for (name, blame) in failures {
        let Some(revision) = blame.revision else { continue };
        let reading = match tallies.get(&revision) {
            Some(tally) => timers.take(read_revision(snapshot, version, &name, revision, tally)),
            None => Reading::NotHealthy,
        };
        let recovery = timers.take(assess(draft, version, &name, reading, snapshot.now));
        record(draft, version, &name, recovery);
    }
}

/// Follows the nodes that were deleted while they were down after their reboot. The release has not killed a machine that
/// joins the cluster again on it.
pub(super) fn of_vanished_nodes(snapshot: &Snapshot, draft: &mut LedgerDraft, timers: &mut Timers) {
    let mut vanished = Vec::new();
    for (version, release) in &draft.extensions.releases {
        for name in &release.vanished {
            vanished.push((version.clone(), name.clone()));
        }
    }
    for (version, name) in vanished {
        let is_back = snapshot.node(&name).is_some_and(|node| node.runs(&version) && node.object.is_ready());
        let blame = draft.release_mut(&version).failures.get(&name);
        if blame.is_some_and(|blame| blame.failure.cause == Cause::Vanished) {
            let reading = if is_back { Reading::Healthy { last_restart: None } } else { Reading::NotHealthy };
            let recovery = timers.take(assess(draft, &version, &name, reading, snapshot.now));
            record(draft, &version, &name, recovery);
            if recovery != Recovery::Complete {
                continue;
            }
        }
        if is_back {
            draft.release_extension_mut(&version).vanished.remove(&name);
            let release = draft.release_mut(&version);
            release.vanished = release.vanished.saturating_sub(1);
        }
    }
}

/// Reads a revision by its pods on the node where it failed, or by those on all new nodes if it has none there.
fn read_revision(snapshot: &Snapshot, version: &Version, name: &str, revision: u32, tally: &Tally) -> Timed<Reading> {
    if tally.healthy_on_new <= tally.unhealthy_on_new.len() {
        return Timed::lasting(Reading::NotHealthy);
    }
    if let Some(node) = snapshot.node(name) {
        // A node that has left the release, as by a rollback, never recovered on it.
        let has_left = !node.runs(version) || !node.is_in_service();
        // A node that is down has lost its pods, and the release may be what brought it down.
        if has_left || !node.object.is_ready() {
            return Timed::lasting(Reading::NotHealthy);
        }
        if analyzed_pods(node).any(|pod| pod.group.revision == revision) {
            return read_pods(node, revision, snapshot.now);
        }
    }
    if tally.unhealthy_on_new.is_empty() {
        return Timed::lasting(Reading::Healthy { last_restart: tally.last_restart_on_new });
    }
    Timed::lasting(Reading::NotHealthy)
}

/// Reads the pods of one revision on one node.
fn read_pods(node: &NodeView, revision: u32, now: Time) -> Timed<Reading> {
    let mut timers = Timers::new(now);
    let mut latest = None;
    for pod in analyzed_pods(node).filter(|pod| pod.group.revision == revision) {
        if timers.take(pod_problem(node, pod, now)).is_some() {
            return timers.attach(Reading::NotHealthy);
        }
        latest = latest.max(last_restart(node, pod));
    }
    timers.attach(Reading::Healthy { last_restart: latest })
}
