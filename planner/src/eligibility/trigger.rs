//! For which nodes the firing of a trigger counts. What holds a node back goes in, and its [`TriggerState`] comes out.
//!
//! A firing counts for the nodes that were eligible at that moment, for as long as they only wait their turn. It lapses
//! for a node that anything else holds back for over an hour.

use std::collections::BTreeMap;

use models::time::Time;

use super::{calendar::Calendar, trigger_clock::MAX_HELD_BACK};
use crate::{
    cluster::Policy,
    snapshot::{HeldBack, HeldBackBy, NodeView, PerNode, Snapshot, TriggerState, Work},
    timed::{Timed, Timers},
};

/// The stored trigger state of each node, without the firings that have lapsed.
pub(super) struct Triggers {
    /// The states for the nodes' updates.
    states: PerNode<Timed<TriggerState>>,
    /// The states for requested reboots, by the node's index. A firing that counts for a reboot lets no update through.
    reboot_states: BTreeMap<usize, TriggerState>,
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
        let states = PerNode::for_scope(snapshot, |node| match policy_with_trigger(calendar, node) {
            Some(policy) => timers.keep(without_lapsed_firing(calendar, policy, node.conditions.trigger)),
            None => Timed::default(),
        });
        let mut reboot_states = BTreeMap::new();
        for node in snapshot.nodes_in_scope().filter(|node| node.is_due_a_reboot()) {
            if let Some(policy) = policy_with_trigger(calendar, node) {
                reboot_states
                    .insert(node.index, timers.take(without_lapsed_firing(calendar, policy, node.reboot_trigger())));
            }
        }
        timers.attach(Self { states, reboot_states })
    }

    pub fn state(&self, node: &NodeView) -> Timed<TriggerState> {
        self.states[node].clone()
    }

    fn state_for(&self, node: &NodeView, work: Option<Work>) -> TriggerState {
        match work {
            None | Some(Work::Update(_)) => self.states[node].value,
            Some(Work::Reboot | Work::Maintenance) => self.reboot_states.get(&node.index).copied().unwrap_or_default(),
        }
    }

    /// Since when firings count for a node that is due `work`. They count afresh for each version, request and policy.
    pub fn eligible_since(&self, node: &NodeView, work: Option<Work>) -> Option<Time> {
        let since = self.state_for(node, work).eligible_since?;
        let stored_policy = match work? {
            Work::Update(version) => node.status()?.policy.as_ref().filter(|_| node.due() == Some(version)),
            Work::Reboot | Work::Maintenance => node.operation?.status.policy.as_ref(),
        };
        node.is_in(stored_policy?).then_some(since)
    }

    /// The first firing that counts for a node that is due `work`.
    pub fn firing<'a>(&self, calendar: &Calendar<'a>, node: &NodeView<'a>, work: Option<Work>) -> Timed<Option<Time>> {
        match (policy_with_trigger(calendar, node), self.eligible_since(node, work)) {
            (Some(policy), Some(since)) => calendar.firing(policy, since),
            _ => Timed::lasting(None),
        }
    }

    /// The next state of a node that is due `work`. `held_back_by` is what stops the node, apart from its turn and
    /// its window.
    pub fn update<'a>(
        &self,
        calendar: &Calendar<'a>,
        node: &NodeView<'a>,
        work: Option<Work>,
        held_back_by: Option<HeldBackBy>,
    ) -> Timed<Option<TriggerUpdate>> {
        let Some(policy) = policy_with_trigger(calendar, node) else { return Timed::lasting(None) };
        let mut timers = Timers::new(calendar.now);
        let firing = timers.take(self.firing(calendar, node, work));
        let mut state = TriggerState::default();

        // A node that a firing counts for stays eligible while it is held back, until the firing lapses.
        if firing.is_some() || held_back_by != Some(HeldBackBy::NotEligible) {
            state.eligible_since = Some(self.eligible_since(node, work).unwrap_or(calendar.now));
        }
        if let Some(firing) = firing
            && let Some(held_back_by) = held_back_by
        {
            let held_back = match self.state_for(node, work).held_back {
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
