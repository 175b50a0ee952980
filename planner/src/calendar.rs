//! A policy's schedule together with the fleet's freezes.

use std::collections::BTreeMap;

use models::{
    schedule::{Opening, Schedule},
    time::Time,
};

use crate::{cluster::Policy, pass::Pass};

/// What lies between now and the next time that an update may start.
#[derive(Clone, Debug)]
pub(crate) enum Gap {
    None,
    Closed { opens: Option<Time> },
    Frozen { reason: String, opens: Option<Time> },
}

/// The answers already given in this pass, by policy and the second from which firings count.
#[derive(Default)]
pub(crate) struct Calendar<'w> {
    /// These also depend on whether the update is expedited.
    gaps: BTreeMap<(&'w str, i64, bool), Gap>,
    firings: BTreeMap<(&'w str, i64), Option<Time>>,
}

impl<'w> Pass<'w> {
    /// The gap for a node of `policy` that has been eligible since `since`. An expedited one heeds freezes only.
    pub fn opening(&mut self, policy: &'w Policy, since: Time, expedited: bool) -> Gap {
        let since = self.firings_count_from(policy, since);
        let key = (policy.name.as_str(), since.timestamp(), expedited);
        if let Some(gap) = self.calendar.gaps.get(&key) {
            return gap.clone();
        }
        let mut schedule = self.schedule(policy);
        schedule.windows.retain(|_| !expedited);
        let (gap, changes) = match schedule.opening(since, self.now) {
            Opening::Open { until } => (Gap::None, until),
            Opening::Closed { opens } => (Gap::Closed { opens }, opens),
            Opening::Frozen { freeze, opens } => {
                (Gap::Frozen { reason: freeze.reason.clone(), opens }, Some(freeze.until))
            }
        };
        if let Some(time) = changes {
            self.wake_at(time);
        }
        self.calendar.gaps.insert(key, gap.clone());
        gap
    }

    /// The first firing that counts for a node of `policy` that has been eligible since `since`.
    pub fn firing(&mut self, policy: &'w Policy, since: Time) -> Option<Time> {
        let since = self.firings_count_from(policy, since);
        let key = (policy.name.as_str(), since.timestamp());
        if let Some(firing) = self.calendar.firings.get(&key) {
            return *firing;
        }
        let next = self.schedule(policy).next_firing(since, self.now);
        let firing = next.filter(|firing| self.is_past(*firing));
        self.calendar.firings.insert(key, firing);
        firing
    }

    fn schedule(&self, policy: &Policy) -> Schedule {
        let mut schedule = policy.rules.as_ref().map_or_else(|_| Schedule::default(), |rules| rules.schedule.clone());
        schedule.freezes.extend_from_slice(&self.world.fleet.freezes);
        schedule
    }
}
