//! Plans without visiting every node. The cluster's state and its changes go in, and the plan of a full pass comes out.
//!
//! A node is *settled* once a pass has found it idle, with nothing to write for it. It stays so until one of its own objects
//! changes, its next deadline comes, or something changes that all nodes share (`shared`).
//!
//! Settled nodes that no stage can tell apart form a *class* (`class`). A pass sees the other nodes, which are *active*,
//! and a representative of each class. The pass is accepted only if every representative comes out as it went in. Otherwise
//! more nodes become active, and the pass runs again.

mod class;
mod review;
mod settled;
mod shared;
#[cfg(test)]
mod tests;

use models::time::{Span, Time};

use self::{review::Review, settled::SettledNodes, shared::SharedInputs};
use crate::{
    analysis::RecordedPods,
    cluster::{ClusterState, Pod},
    pipeline,
    plan::{Plan, SlotsPlan},
    render,
    scheduler::BlockedGroups,
    snapshot::Scope,
    timed::Timed,
};

/// The first pass after this long visits every node. A message shows the year of a date only while that is far away, and no
/// deadline marks the change.
const RESYNC_PERIOD: Span = Span::minutes(60);
/// When a queue moves up, this many of its settled nodes become active.
const FIRST_ACTIVATION: usize = 16;
/// If they are too few, each further try takes this many times as many.
const ACTIVATION_GROWTH: usize = 16;

/// Makes the same plans as [`plan`](crate::plan), at a cost that follows what has changed. It takes the changes out of the
/// [`ClusterState`], so one state can serve only one planner.
#[derive(Default)]
pub struct Planner {
    settled: SettledNodes,
    /// What all settled nodes depend on. It is absent before the first pass.
    inputs: Option<SharedInputs>,
    blocked_groups: BlockedGroups,
    /// The pods that the ledger named at the last pass.
    recorded_pods: RecordedPods,
    last_pass_at: Time,
    resync_at: Time,
    visited: usize,
}

impl Planner {
    /// Decides what to do now.
    pub fn plan(&mut self, cluster: &mut ClusterState, now: Time) -> Plan {
        self.catch_up(cluster, now);
        self.visited = 0;
        let mut activation = FIRST_ACTIVATION;
        loop {
            let selection = self.settled.selection();
            let Timed { value: (plan, review), wake_at } =
                pipeline::decide(cluster, now, selection, Scope::Fleet, |decisions| {
                    self.visited += decisions.snapshot.nodes.len();
                    let Timed { value: plan, wake_at } = render::render(decisions);
                    let review = Review::of(decisions, &plan, &self.settled, &self.recorded_pods);
                    Timed { value: (plan, review), wake_at }
                });
            if !self.activate_outdated(cluster, &review, activation) {
                self.settled.update(review.settling, review.active);
                return pipeline::with_deadline(Timed { value: plan, wake_at });
            }
            activation = activation.saturating_mul(ACTIVATION_GROWTH);
        }
    }

    /// Decides what to do now for the nodes that hold a slot, just as [`Planner::plan`] would. It does not assess, queue or
    /// describe the other nodes.
    ///
    /// Returns `None` if the ledger has to change, which takes a whole plan.
    pub fn plan_slots(&mut self, cluster: &mut ClusterState, now: Time) -> Option<SlotsPlan> {
        self.catch_up(cluster, now);
        let selection = self.settled.selection();
        let Timed { value: plan, wake_at } =
            pipeline::decide(cluster, now, selection, Scope::Slots, render::render_slots);
        Some(SlotsPlan { wake_at, ..plan? })
    }

    /// How many nodes the last [`Planner::plan`] has visited. A node counts again in each pass that was repeated.
    pub fn visited(&self) -> usize {
        self.visited
    }

    /// Makes the nodes active that the changes since the last pass, or the time, may concern.
    fn catch_up(&mut self, cluster: &mut ClusterState, now: Time) {
        let is_recent = self.last_pass_at <= now && now < self.resync_at;
        self.last_pass_at = now;
        let changed = cluster.take_changed_nodes();
        let recorded_before = std::mem::replace(&mut self.recorded_pods, RecordedPods::of(&cluster.ledger.ledger));
        let has_same_inputs = self.inputs.as_ref().is_some_and(|inputs| inputs.are_unchanged_in(cluster, now));
        let Some(changed) = changed.filter(|_| is_recent && has_same_inputs) else {
            self.settled = SettledNodes::default();
            self.inputs = Some(SharedInputs::of(cluster, now));
            self.resync_at = now + RESYNC_PERIOD;
            return;
        };
        for node in changed.iter().chain(cluster.ledger.ledger.slots.keys()) {
            self.settled.activate(node);
        }
        self.settled.activate_expired(now);
        let newly_excused = &self.recorded_pods.excused - &recorded_before.excused;
        if !newly_excused.is_empty() {
            self.activate_nodes_with(cluster, |pod| newly_excused.contains(&pod.identity));
        }
    }

    /// Makes the nodes active that a pass should not have left out, and returns whether there were any.
    fn activate_outdated(&mut self, cluster: &ClusterState, review: &Review, activation: usize) -> bool {
        let settled_before = self.settled.len();
        if review.needs_every_node {
            self.settled = SettledNodes::default();
        }
        for class in &review.changed_classes {
            self.settled.activate_first(*class, activation);
        }
        let changed_groups = review.blocked_groups.difference(&self.blocked_groups);
        self.blocked_groups = review.blocked_groups.clone();
        if !changed_groups.is_empty() && self.settled.len() > 0 {
            self.activate_nodes_with(cluster, |pod| changed_groups.has(pod));
        }
        self.settled.len() < settled_before
    }

    fn activate_nodes_with(&mut self, cluster: &ClusterState, is_wanted: impl Fn(&Pod) -> bool) {
        for node in cluster.pods.nodes_with(is_wanted) {
            self.settled.activate(node);
        }
    }
}
