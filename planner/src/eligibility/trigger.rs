//! For which nodes the firing of a trigger counts. What holds a node back goes in, and its [`TriggerState`] comes out.
//!
//! A firing counts for the nodes that were eligible at that moment, for as long as they only wait their turn. It lapses
//! for a node that anything else holds back for over an hour.

use models::{time::Time, version::Version};

use super::{calendar::Calendar, trigger_clock::MAX_HELD_BACK};
use crate::{
    cluster::Policy,
    snapshot::{HeldBack, HeldBackBy, NodeView, PerNode, Snapshot, TriggerState},
    timed::{Timed, Timers},
};

/// The stored trigger state of each node, without the firings that have lapsed.
pub(super) struct Triggers {
    states: PerNode<TriggerState>,
}

/// A node's trigger state after its checks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TriggerUpdate {
    pub state: TriggerState,
    /// Whether a firing counts for the node now.
    pub has_fired: bool,
}

impl Triggers {
    pub fn new<'a>(snapshot: &Snapshot<'a>, calendar: &Calendar<'a>) -> Timed<Self> {
        let mut timers = Timers::new(snapshot.now);
        let states = PerNode::from_fn(&snapshot.nodes, |node| match policy_with_trigger(calendar, node) {
            Some(policy) => timers.take(without_lapsed_firing(calendar, policy, node.conditions.trigger)),
            None => TriggerState::default(),
        });
        timers.attach(Self { states })
    }

    pub fn state(&self, node: &NodeView) -> TriggerState {
        self.states[node]
    }

    /// Since when firings count for a node that is due `version`. They count afresh for each version and policy.
    pub fn eligible_since(&self, node: &NodeView, version: Option<&Version>) -> Option<Time> {
        let since = self.states[node].eligible_since?;
        let is_same_policy = node.is_in(node.status()?.policy.as_ref()?);
        let is_same_version = version.is_some() && node.due() == version;
        (is_same_policy && is_same_version).then_some(since)
    }

    /// The first firing that counts for a node that is due `version`.
    pub fn firing<'a>(
        &self,
        calendar: &Calendar<'a>,
        node: &NodeView<'a>,
        version: Option<&Version>,
    ) -> Timed<Option<Time>> {
        match (policy_with_trigger(calendar, node), self.eligible_since(node, version)) {
            (Some(policy), Some(since)) => calendar.firing(policy, since),
            _ => Timed::lasting(None),
        }
    }

    /// The next state of a node that is due `version`. `held_back_by` is what stops the node, apart from its turn and
    /// its window.
    pub fn update<'a>(
        &self,
        calendar: &Calendar<'a>,
        node: &NodeView<'a>,
        version: Option<&Version>,
        held_back_by: Option<HeldBackBy>,
    ) -> Timed<Option<TriggerUpdate>> {
        let Some(policy) = policy_with_trigger(calendar, node) else { return Timed::lasting(None) };
        let mut timers = Timers::new(calendar.now);
        let firing = timers.take(self.firing(calendar, node, version));
        let mut state = TriggerState::default();

        // A node that a firing counts for stays eligible while it is held back, until the firing lapses.
        if firing.is_some() || held_back_by != Some(HeldBackBy::NotEligible) {
            state.eligible_since = Some(self.eligible_since(node, version).unwrap_or(calendar.now));
        }
        if let Some(firing) = firing
            && let Some(held_back_by) = held_back_by
        {
            let held_back = match self.states[node].held_back {
                Some(earlier) => HeldBack { since: earlier.since, by: held_back_by.max(earlier.by) },
                None => HeldBack { since: calendar.clocks.held_back_since(policy, firing), by: held_back_by },
            };
            timers.wake_at(held_back.since + MAX_HELD_BACK);
            state.held_back = Some(held_back);
        }
        timers.attach(Some(TriggerUpdate { state, has_fired: firing.is_some() }))
    }
}

/// The state of a node after its firing has lapsed, if it has been held back for too long.
fn without_lapsed_firing<'a>(calendar: &Calendar<'a>, policy: &'a Policy, stored: TriggerState) -> Timed<TriggerState> {
    let now = calendar.now;
    let Some(held_back) = stored.held_back.filter(|held_back| held_back.since + MAX_HELD_BACK <= now) else {
        return Timed::lasting(stored);
    };
    if held_back.by == HeldBackBy::NotEligible {
        return Timed::lasting(TriggerState::default());
    }
    // A node behind a gate stays eligible, so a later firing that came while the gate was closed gets an hour of its own.
    let eligible_since = now - MAX_HELD_BACK.duration();
    let Timed { value: later_firing, wake_at } = calendar.firing(policy, eligible_since);
    let held_back = later_firing.map(|since| HeldBack { since, by: HeldBackBy::Gate });
    Timed { value: TriggerState { eligible_since: Some(eligible_since), held_back }, wake_at }
}

fn policy_with_trigger<'a>(calendar: &Calendar, node: &NodeView<'a>) -> Option<&'a Policy> {
    node.policy.filter(|policy| calendar.clocks.has_trigger(policy))
}
