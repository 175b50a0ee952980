//! Whose fault is it that a pod is unhealthy? The pods of the fleet go in, and doubts and failures come out.
//!
//! Pods are compared by revision. A revision is in doubt when it was healthy on other versions, and at least half of its
//! pods on updated nodes are unhealthy. A doubt stops admissions, and becomes a failure if it lasts. A revision that
//! fails on other versions too has an [`outage`], and is no evidence. Only [`recovery`] or a retry ends a failure.

mod baseline;
mod outage;
pub(crate) mod recovery;
mod tally;

use std::collections::BTreeMap;

pub(crate) use baseline::take_notes;
use models::{
    ledger::{Blame, Watch},
    shadow::{Cause, Failure},
    time::Time,
    version::Version,
};

use self::{
    outage::Excuse,
    tally::{Tally, Unhealthy},
};
use crate::{pass::Pass, releases, rollback};

/// What is open about one release.
#[derive(Default)]
pub(crate) struct Health {
    /// The nodes in doubt, and why.
    pub doubts: Vec<(String, String)>,
    /// The revisions that are unhealthy on most nodes with other versions.
    pub broken_everywhere: Vec<u32>,
    /// For each revision that is coming out of an outage, the time until which its pods cannot fail.
    pub grace: BTreeMap<u32, Time>,
}

/// Opens doubts, records failures and withdraws them, for every release that is being watched.
pub(crate) fn judge(pass: &mut Pass) {
    let releases = Vec::from_iter(pass.ledger.releases.iter().map(|(v, release)| (v.clone(), release.watch.clone())));
    for (version, watch) in releases {
        let has_slot = pass.ledger.slots.values().any(|slot| slot.version == version);
        let health = match watch {
            Some(mut watch) if has_slot || pass.members.iter().any(|member| member.runs(&version)) => {
                let health = judge_release(pass, &version, &mut watch);
                pass.release(&version).watch = Some(watch);
                health
            }
            None if has_slot => outages_only(pass, &version),
            _ => continue,
        };
        pass.health.insert(version, health);
    }
}

/// The version that a node rolls back to is not watched. An outage on other versions still excuses that node's pods.
fn outages_only(pass: &mut Pass, version: &Version) -> Health {
    let mut watch = Watch::default();
    let tallies = tally::by_revision(pass, version, &mut watch);
    let excuses = outage::excuses(pass, version, &mut watch, &tallies);
    let is_broken = |revision: &u32| tallies.get(revision).is_some_and(Tally::is_mostly_unhealthy_on_old);
    Health { broken_everywhere: excuses.into_keys().filter(is_broken).collect(), ..Health::default() }
}

fn judge_release(pass: &mut Pass, version: &Version, watch: &mut Watch) -> Health {
    let tallies = tally::by_revision(pass, version, watch);
    recovery::of_workloads(pass, version, &tallies);
    let excuses = outage::excuses(pass, version, watch, &tallies);

    let mut health = Health::default();
    let mut suspects = Vec::from_iter(tallies.iter().filter(|(_, tally)| tally.has_unhealthy_pod()));
    suspects.sort_unstable_by_key(|(revision, _)| **revision);
    for (revision, tally) in suspects {
        let grace = match excuses.get(revision) {
            Some(Excuse::Outage) => {
                if tally.is_mostly_unhealthy_on_old() {
                    health.broken_everywhere.push(*revision);
                }
                continue;
            }
            Some(Excuse::Recovering { until }) => Some(*until),
            None => None,
        };
        if is_in_doubt(*revision, tally, watch) {
            for unhealthy in &tally.unhealthy_on_new {
                health.doubts.extend(assess(pass, version, unhealthy, grace));
            }
        }
    }
    for (revision, excuse) in excuses {
        if let Excuse::Recovering { until } = excuse {
            health.grace.insert(revision, until);
        }
    }
    health
}

fn is_in_doubt(revision: u32, tally: &Tally, watch: &Watch) -> bool {
    let was_healthy = tally.healthy_on_old > 0 || watch.well.contains(&revision);
    was_healthy && tally.unhealthy_on_new.len() >= tally.healthy_on_new && !watch.overruled.contains(&revision)
}

/// Records a failure if the pod's trouble has lasted, and otherwise returns a doubt about its node.
fn assess(pass: &mut Pass, version: &Version, unhealthy: &Unhealthy, grace: Option<Time>) -> Option<(String, String)> {
    let Unhealthy { member, pod, trouble } = unhealthy;
    if pass.release(version).failures.contains_key(member.name) {
        return None;
    }
    let message =
        format!("pod {} {} on {}, but was well before {version}", pod.path(), trouble.complaint(), member.name);
    if !trouble.fails_at.is_some_and(|deadline| pass.is_past(deadline.max(grace.unwrap_or(deadline)))) {
        return Some((member.name.into(), message));
    }
    let blame = Blame {
        failure: Failure::new(Cause::WorkloadsFailed, &message),
        policy: member.policy.map(|policy| policy.name.clone()).unwrap_or_default(),
        revision: Some(pod.group.revision),
    };
    let early = rollback::is_in_window(member, trouble.since);
    releases::record_failure(pass, version, member.name, blame, early);
    None
}

impl Pass<'_> {
    /// Why nothing new may get `version` for now, if there is such a reason.
    pub fn doubt(&self, version: &Version) -> Option<&str> {
        self.health.get(version)?.doubts.first().map(|(_, message)| message.as_str())
    }

    /// The doubt about `version` on one node, if there is one.
    pub fn doubt_on(&self, version: &Version, node: &str) -> Option<&str> {
        let mut doubts = self.health.get(version)?.doubts.iter();
        doubts.find(|(doubted, _)| doubted == node).map(|(_, message)| message.as_str())
    }
}
