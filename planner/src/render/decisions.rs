//! The outputs of the earlier stages, as the render stage reads them for each node.

use crate::{
    eligibility::{FleetEligibility, TriggerUpdate},
    lifecycle::{Transition, Transitions},
    rollout::Rollouts,
    scheduler::Assignments,
    snapshot::{NodeView, Snapshot, TriggerState},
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
        if node.has_slot() { self.transitions.get(node.name) } else { None }
    }

    /// What the node's checks in this pass mean for its trigger, if it was checked.
    pub(super) fn trigger_update(&self, node: &NodeView) -> Option<TriggerUpdate> {
        match self.transition(node) {
            Some(transition) if transition.work().is_update() => transition.effects.trigger,
            // An operation may keep the node for days, so no earlier firing counts for its update afterwards.
            Some(_) => Some(TriggerUpdate { state: TriggerState::default(), has_fired: false }),
            None => self.eligibility.of_idle(node)?.trigger,
        }
    }

    /// The same for the node's operation.
    pub(super) fn operation_trigger_update(&self, node: &NodeView) -> Option<TriggerUpdate> {
        match self.transition(node) {
            Some(transition) if transition.work().is_update() => None,
            // The firing that has got the node its slot must still count when the node is cordoned.
            Some(transition) => {
                transition.effects.trigger.or(Some(TriggerUpdate { state: node.reboot_trigger(), has_fired: false }))
            }
            None => self.eligibility.of_idle_operation(node)?.trigger,
        }
    }
}
