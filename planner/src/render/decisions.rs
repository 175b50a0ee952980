//! The outputs of the earlier stages, as the render stage reads them for each node.

use crate::{
    eligibility::{FleetEligibility, TriggerUpdate},
    lifecycle::{Transition, Transitions},
    rollout::Rollouts,
    scheduler::Assignments,
    snapshot::{NodeView, Snapshot},
};

pub(crate) struct Decisions<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub rollouts: &'a Rollouts<'a>,
    pub eligibility: &'a FleetEligibility<'a>,
    pub transitions: &'a Transitions<'a>,
    pub assignments: Assignments<'a>,
}

impl<'a> Decisions<'a> {
    /// The transition of the node's stored slot, if it has one.
    pub(super) fn transition(&self, node: &NodeView) -> Option<&'a Transition<'a>> {
        if node.has_slot { self.transitions.get(node.name) } else { None }
    }

    /// What the node's checks in this pass mean for its trigger, if it was checked.
    pub(super) fn trigger_update(&self, node: &NodeView) -> Option<TriggerUpdate> {
        match self.transition(node) {
            Some(transition) => transition.effects.trigger,
            None => self.eligibility.of_idle(node)?.trigger,
        }
    }
}
