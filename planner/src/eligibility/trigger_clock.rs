//! From when the firings of each policy's triggers count. The ledger's records go in, and the next records come out.
//!
//! A trigger is a window with no duration. Its firing stays valid while nodes wait their turn, but not through a long time
//! with no controller. So the controller stores a heartbeat while a firing counts for some node.

use std::collections::{BTreeMap, BTreeSet};

use models::{
    ledger::ScheduleSeen,
    time::{Span, Time},
};

use crate::cluster::{ClusterState, Policy};

/// A firing lapses for a node that is held back for this long, and for all nodes if no controller runs for this long.
pub(super) const MAX_HELD_BACK: Span = Span::minutes(60);
/// How often the heartbeat is renewed.
const HEARTBEAT_INTERVAL: Span = Span::minutes(10);

/// A clock for each policy that has a trigger.
pub(super) struct TriggerClocks<'a> {
    now: Time,
    by_policy: BTreeMap<&'a str, Clock>,
}

struct Clock {
    /// The policy's windows, and since when it has had them.
    seen: ScheduleSeen,
    /// Firings up to this time do not count.
    counts_from: Time,
    /// The last heartbeat, unless it is too old to keep a firing valid.
    heartbeat: Option<Time>,
}

/// What the ledger stores about triggers, by policy.
#[derive(Default)]
pub(crate) struct TriggerRecords {
    pub schedules: BTreeMap<String, ScheduleSeen>,
    pub heartbeats: BTreeMap<String, Time>,
    /// When a heartbeat is next to be renewed.
    pub renew_at: Option<Time>,
}

impl<'a> TriggerClocks<'a> {
    pub fn new(cluster: &'a ClusterState, now: Time) -> Self {
        let stored = &cluster.ledger;
        let oldest_valid = now - MAX_HELD_BACK.duration();
        let mut by_policy = BTreeMap::new();
        for (name, policy) in &cluster.policies {
            if !policy.valid_rules().is_some_and(|rules| rules.schedule.has_trigger()) {
                continue;
            }
            // Edited windows count from now, so that an edit does not fire a trigger that lies in the past.
            let unedited = stored.ledger.schedules.get(name).filter(|seen| seen.fingerprint == policy.windows);
            let seen = unedited.cloned().unwrap_or(ScheduleSeen { fingerprint: policy.windows, since: now });
            let heartbeat = stored.extensions.triggers.get(name).copied().filter(|at| *at > oldest_valid);
            let counts_from = if heartbeat.is_some() { seen.since } else { seen.since.max(oldest_valid) };
            by_policy.insert(name.as_str(), Clock { seen, counts_from, heartbeat });
        }
        Self { now, by_policy }
    }

    pub fn has_trigger(&self, policy: &Policy) -> bool {
        self.by_policy.contains_key(policy.name.as_str())
    }

    /// The time after which a firing must lie to count for a node that has been eligible since `eligible_since`.
    pub fn firings_count_from(&self, policy: &Policy, eligible_since: Time) -> Time {
        match self.by_policy.get(policy.name.as_str()) {
            Some(clock) => clock.counts_from.max(eligible_since),
            None => self.now,
        }
    }

    /// The earliest time at which something that is first seen now may have begun to hold a node back after `firing`.
    /// After a time with no controller, it may have begun at any moment of that time.
    pub fn held_back_since(&self, policy: &Policy, firing: Time) -> Time {
        match self.by_policy.get(policy.name.as_str()).and_then(|clock| clock.heartbeat) {
            Some(heartbeat) if self.now <= heartbeat + HEARTBEAT_INTERVAL => self.now,
            Some(heartbeat) => heartbeat.max(firing),
            None => firing,
        }
    }

    /// Renews the heartbeats of the `awaited` policies, whose firing counts for some node.
    ///
    /// Any other heartbeat is left to run out and is not removed, because a node that has a slot but no admission yet is
    /// not assessed, and still needs its firing.
    pub fn records(&self, awaited: &BTreeSet<&str>) -> TriggerRecords {
        let mut records = TriggerRecords::default();
        for (&policy, clock) in &self.by_policy {
            let mut seen = clock.seen.clone();
            let mut heartbeat = clock.heartbeat;
            if awaited.contains(policy) {
                let fresh = heartbeat.filter(|at| self.now < *at + HEARTBEAT_INTERVAL).unwrap_or(self.now);
                let renew_at = fresh + HEARTBEAT_INTERVAL;
                records.renew_at = Some(records.renew_at.map_or(renew_at, |other| other.min(renew_at)));
                heartbeat = Some(fresh);
                // The heartbeat must not revive the firings that had lapsed before it.
                seen.since = clock.counts_from;
            }
            records.schedules.insert(policy.into(), seen);
            if let Some(heartbeat) = heartbeat {
                records.heartbeats.insert(policy.into(), heartbeat);
            }
        }
        records
    }
}
