//! The end of a failure: it is withdrawn once the thing that failed has been healthy on the release, with no restart, for
//! [`RECOVERY`]. The clock is in the ledger, so it outlives controllers, relists and pods.

use models::{
    shadow::Cause,
    time::{Span, Time},
    version::Version,
};

use super::tally::{Tallies, Tally, is_in_service, judged_pods};
use crate::{pass::Pass, pod_health};

const RECOVERY: Span = Span::minutes(15);

/// How the thing that failed is doing now.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    /// It is unhealthy, or there is nothing of it to look at.
    NotHealthy,
    Healthy {
        last_restart: Option<Time>,
    },
}

/// Moves the clock of the failure of `version` on `node`. If the failure is to stand for a while longer although its
/// subject is healthy, this returns until when.
pub(crate) fn note(pass: &mut Pass, version: &Version, node: &str, reading: Reading) -> Option<Time> {
    let now = pass.now;
    let failure = pass.extensions.releases.entry(version.clone()).or_default().failures.entry(node.into()).or_default();
    let Reading::Healthy { last_restart } = reading else {
        failure.healthy_since = None;
        return None;
    };
    let since = failure.healthy_since.unwrap_or(now).max(last_restart.unwrap_or_default());
    failure.healthy_since = Some(since);
    if !pass.is_past(since + RECOVERY) {
        return Some(since + RECOVERY);
    }
    pass.release(version).failures.remove(node);
    None
}

/// Follows the failures of workloads on one release.
pub(super) fn of_workloads(pass: &mut Pass, version: &Version, tallies: &Tallies) {
    let failures = pass.release(version).failures.iter();
    let failures = Vec::from_iter(failures.filter_map(|(node, blame)| Some((node.clone(), blame.revision?))));
    for (node, revision) in failures {
        let reading = match tallies.get(&revision) {
            Some(tally) => read_revision(pass, version, &node, revision, tally),
            None => Reading::NotHealthy,
        };
        note(pass, version, &node, reading);
    }
}

/// Follows the machines whose Node was deleted during their reboot. One that joins again on the release was not killed
/// by it.
pub(crate) fn of_vanished_nodes(pass: &mut Pass) {
    let releases = pass.extensions.releases.iter();
    let vanished = releases
        .flat_map(|(version, release)| release.vanished.iter().map(move |node| (version.clone(), node.clone())));
    for (version, node) in Vec::from_iter(vanished) {
        let is_back =
            pass.member(&node).is_some_and(|member| member.runs(&version) && member.node.ready_since.is_some());
        let has_failure = |pass: &mut Pass| {
            pass.release(&version).failures.get(&node).is_some_and(|blame| blame.failure.cause == Cause::Vanished)
        };
        if has_failure(pass) {
            note(
                pass,
                &version,
                &node,
                if is_back { Reading::Healthy { last_restart: None } } else { Reading::NotHealthy },
            );
        }
        if is_back && !has_failure(pass) {
            pass.extensions.releases.entry(version.clone()).or_default().vanished.remove(&node);
            let release = pass.release(&version);
            release.vanished = release.vanished.saturating_sub(1);
        }
    }
}

/// Reads a revision by its pods on the node where it failed, or by those on all updated nodes if it has none there.
fn read_revision(pass: &mut Pass, version: &Version, node: &str, revision: u32, tally: &Tally) -> Reading {
    let member = pass.member(node);
    // A node that has left the release, as by a rollback, never recovered on it.
    let has_left = member.is_some_and(|member| !(member.runs(version) && is_in_service(member)));
    // A node that is down has shed its pods, and may have been brought down by the release.
    let is_down = member.is_some_and(|member| member.node.ready_since.is_none());
    if has_left || is_down || tally.healthy_on_new <= tally.unhealthy_on_new.len() {
        return Reading::NotHealthy;
    }
    let own = Vec::from_iter(member.into_iter().flat_map(judged_pods).filter(|pod| pod.group.revision == revision));
    match member.filter(|_| !own.is_empty()) {
        Some(member) if own.iter().all(|pod| pod_health::trouble(pass, member, pod).is_none()) => {
            Reading::Healthy { last_restart: own.iter().filter_map(|pod| pod_health::last_restart(member, pod)).max() }
        }
        None if tally.unhealthy_on_new.is_empty() => Reading::Healthy { last_restart: tally.last_restart_on_new },
        _ => Reading::NotHealthy,
    }
}
