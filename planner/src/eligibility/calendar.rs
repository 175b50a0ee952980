//! A policy's schedule together with the fleet's freezes. A policy and a time go in, and a [`WindowState`] comes out.

use std::{cell::RefCell, collections::BTreeMap};

use models::{
    schedule::{Opening, Schedule},
    time::Time,
};

use super::trigger_clock::TriggerClocks;
use crate::{
    cluster::{ClusterState, Policy},
    timed::Timed,
};

/// Whether a node may be cordoned now. `opens` is absent if the schedule never opens again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WindowState {
    Open,
    Closed { opens: Option<Time> },
    Frozen { reason: String, ends: Time, opens: Option<Time> },
}

/// Answers questions about schedules. It remembers each answer, since thousands of nodes ask the same.
pub(super) struct Calendar<'a> {
    cluster: &'a ClusterState,
    pub now: Time,
    pub clocks: TriggerClocks<'a>,
    windows: Answers<'a, WindowState>,
    freezes: Answers<'a, WindowState>,
    firings: Answers<'a, Option<Time>>,
}

/// Answers by policy, and by the second after which firings count.
type Answers<'a, T> = RefCell<BTreeMap<(&'a str, i64), Timed<T>>>;

impl<'a> Calendar<'a> {
    pub fn new(cluster: &'a ClusterState, now: Time) -> Self {
        Self {
            cluster,
            now,
            clocks: TriggerClocks::new(cluster, now),
            windows: Answers::default(),
            freezes: Answers::default(),
            firings: Answers::default(),
        }
    }

    /// The state of the schedule for a node of `policy` that has been eligible since `eligible_since`.
    pub fn window(&self, policy: &'a Policy, eligible_since: Time) -> Timed<WindowState> {
        let since = self.clocks.firings_count_from(policy, eligible_since);
        remember(&self.windows, policy, since, || self.state_of(&self.schedule(policy), since))
    }

    /// The state of the schedule for an expedited node, which heeds freezes and no windows.
    pub fn freezes_only(&self, policy: &'a Policy) -> Timed<WindowState> {
        remember(&self.freezes, policy, self.now, || {
            let mut schedule = self.schedule(policy);
            schedule.windows.clear();
            self.state_of(&schedule, self.now)
        })
    }

    /// The first firing that counts for a node of `policy` that has been eligible since `eligible_since`.
    pub fn firing(&self, policy: &'a Policy, eligible_since: Time) -> Timed<Option<Time>> {
        let since = self.clocks.firings_count_from(policy, eligible_since);
        remember(&self.firings, policy, since, || match self.schedule(policy).next_firing(since, self.now) {
            Some(firing) if self.now < firing => Timed::until(firing, None),
            firing => Timed::lasting(firing),
        })
    }

    fn state_of(&self, schedule: &Schedule, firings_count_from: Time) -> Timed<WindowState> {
        match schedule.opening(firings_count_from, self.now) {
            Opening::Open { until } => Timed { value: WindowState::Open, wake_at: until },
            Opening::Closed { opens } => Timed { value: WindowState::Closed { opens }, wake_at: opens },
            Opening::Frozen { freeze, opens } => Timed::until(
                freeze.until,
                WindowState::Frozen { reason: freeze.reason.clone(), ends: freeze.until, opens },
            ),
        }
    }

    fn schedule(&self, policy: &Policy) -> Schedule {
        let mut schedule = policy.valid_rules().map(|rules| rules.schedule.clone()).unwrap_or_default();
        schedule.freezes.extend_from_slice(&self.cluster.fleet.freezes);
        schedule
    }
}

fn remember<'a, T: Clone>(
    answers: &Answers<'a, T>,
    policy: &'a Policy,
    since: Time,
    answer: impl FnOnce() -> Timed<T>,
) -> Timed<T> {
    let key = (policy.name.as_str(), since.timestamp());
    answers.borrow_mut().entry(key).or_insert_with(answer).clone()
}
