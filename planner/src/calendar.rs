//! A policy's schedule together with the fleet's freezes.

use std::collections::BTreeMap;

use models::{
    ledger::ScheduleSeen,
    schedule::{Opening, Schedule},
    time::Time,
};

use crate::{pass::Pass, world::Policy};

/// What lies between now and the next time that an update may start.
#[derive(Clone, Debug)]
pub(crate) enum Gap {
    None,
    Closed { opens: Option<Time> },
    Frozen { reason: String, opens: Option<Time> },
}

/// Answers already given in this pass, by policy, the second from which a node has waited, and urgency.
pub(crate) type Gaps<'w> = BTreeMap<(&'w str, i64, bool), Gap>;

/// Records since when each policy has had its triggers, so that an edit does not fire one that lies in the past.
pub(crate) fn note_schedules(pass: &mut Pass) {
    let triggered = pass.world.policies.values().filter(|p| p.rules.as_ref().is_ok_and(|r| r.schedule.has_trigger()));
    let seen = triggered.map(|policy| {
        let known = pass.ledger.schedules.get(&policy.name).filter(|seen| seen.fingerprint == policy.windows);
        (policy.name.clone(), known.cloned().unwrap_or(ScheduleSeen { fingerprint: policy.windows, since: pass.now }))
    });
    pass.ledger.schedules = seen.collect();
}

impl<'w> Pass<'w> {
    /// The gap for a node of `policy`. An expedited one heeds freezes only.
    pub fn opening(&mut self, policy: &'w Policy, waiting_since: Time, expedited: bool) -> Gap {
        // Without a trigger the answer is the same for every node.
        let since = self.ledger.schedules.get(&policy.name).map_or(self.now, |seen| seen.since.max(waiting_since));
        let key = (policy.name.as_str(), since.timestamp(), expedited);
        if let Some(gap) = self.gaps.get(&key) {
            return gap.clone();
        }
        let mut schedule = policy.rules.as_ref().map_or_else(|_| Schedule::default(), |rules| rules.schedule.clone());
        schedule.freezes.extend_from_slice(&self.world.fleet.freezes);
        schedule.windows.retain(|_| !expedited);
        let (gap, changes) = match schedule.opening(since, self.now) {
            Opening::Open { until } => (Gap::None, until),
            Opening::Closed { opens } => (Gap::Closed { opens }, opens),
            Opening::Frozen { freeze, opens } => {
                (Gap::Frozen { reason: freeze.reason.clone(), opens }, Some(freeze.until))
            }
        };
        changes.map(|time| self.is_past(time));
        self.gaps.insert(key, gap.clone());
        gap
    }
}
