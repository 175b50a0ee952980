//! Stage 4: which work is a node due, and does anything block it? A [`NodeView`] and the [`Rollouts`] go in, and the
//! node's [`Eligibility`] comes out: idle, blocked or eligible.
//!
//! This stage looks at one node at a time. Whether an eligible node must wait for other nodes is the scheduler's question.
//!
//! Every idle node is assessed here: once for its update, and once more if it has a NodeOperation.
//! The lifecycle stage asks again for an admitted node, at each [`Checkpoint`] up to its
//! commit. The table in `checks.rs` says which blockers stop a node at which checkpoint.

mod availability;
mod backoff;
mod blocker;
mod calendar;
mod checks;
mod context;
mod gates;
mod linux;
mod operation;
mod permission;
mod promotion;
mod schedule;
mod target;
#[cfg(test)]
mod tests;
mod trigger;
mod trigger_clock;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use blocker::{Blocker, ClusterWait, Eligibility, Idle, Target, Urgency};
pub(crate) use calendar::WindowState;
pub(crate) use checks::{Assessment, Checkpoint};
use models::{policy::ClusterSpec, shadow::Order, time::Time};
pub(crate) use trigger::TriggerUpdate;
pub(crate) use trigger_clock::TriggerRecords;

use self::context::Context;
use crate::{
    analysis::Analysis,
    cluster::{Gate, Policy},
    rollout::Rollouts,
    snapshot::{NodeView, PerNode, Snapshot, TriggerState, Work, download_failure},
    timed::{Timed, Timers},
};

/// The eligibility of the whole fleet.
pub(crate) struct FleetEligibility<'a> {
    context: Context<'a>,
    idle_nodes: PerNode<Timed<Option<Assessment<'a>>>>,
    /// The assessments of the idle nodes' operations, by the node's index.
    operations: BTreeMap<usize, Assessment<'a>>,
    /// The gates that some node has reached, and that the controller must therefore read.
    pub gates: Vec<&'a Gate>,
    /// The policies in other clusters that some node's version depends on. The controller must read these too.
    pub clusters: BTreeSet<&'a ClusterSpec>,
}

/// Assesses every node that holds no slot.
pub(crate) fn assess<'a>(
    snapshot: &'a Snapshot<'a>,
    analysis: &'a Analysis<'a>,
    rollouts: &'a Rollouts<'a>,
) -> Timed<FleetEligibility<'a>> {
    let mut timers = Timers::new(snapshot.now);
    let context = timers.take(Context::new(snapshot, analysis, rollouts));
    let mut idle_nodes = PerNode::with_defaults(&snapshot.nodes);
    let mut gates = Vec::new();
    let mut operations = BTreeMap::new();
    for node in snapshot.nodes_in_scope().filter(|node| node.is_idle()) {
        if node.requested_work().is_some() {
            let assessment = timers.take(checks::of_operation(&context, node, Checkpoint::Admission));
            gates::add_those_to_read(&mut gates, node, &assessment.eligibility);
            operations.insert(node.index, assessment);
        }
        let Some(shadow) = node.shadow.filter(|_| node.object.managed) else { continue };
        let mut own_timers = Timers::new(snapshot.now);
        own_timers.take(context.triggers.state(node));
        let mut assessment = own_timers.take(checks::of_update(&context, node, Checkpoint::Admission));
        gates::add_those_to_read(&mut gates, node, &assessment.eligibility);
        if let Some(order) = &shadow.spec.download
            && let Some(failure) = own_timers.take(download_failure(node, order, snapshot.now))
        {
            assessment.eligibility = backoff::after_failed_download(node, order, failure, assessment.eligibility);
        }
        idle_nodes[node] = timers.keep(own_timers.attach(Some(assessment)));
    }
    let clusters = clusters_to_read(snapshot, &idle_nodes);
    timers.attach(FleetEligibility { context, idle_nodes, operations, gates, clusters })
}

fn clusters_to_read<'a>(
    snapshot: &Snapshot<'a>,
    idle_nodes: &PerNode<Timed<Option<Assessment>>>,
) -> BTreeSet<&'a ClusterSpec> {
    let has_work = |node: &NodeView| {
        node.has_slot()
            || idle_nodes[node].value.as_ref().is_some_and(|assessment| assessment.eligibility.due().is_some())
    };
    let mut clusters = BTreeSet::new();
    for policy in snapshot.cluster.policies.values() {
        let awaited = &policy.extensions.after_clusters;
        if !awaited.is_empty() && snapshot.nodes_in(&policy.name).any(has_work) {
            clusters.extend(awaited);
        }
    }
    clusters
}

impl<'a> FleetEligibility<'a> {
    /// The assessment of a node's update, if the node is managed and idle.
    pub fn of_idle(&self, node: &NodeView) -> Option<&Assessment<'a>> {
        self.idle_nodes[node].value.as_ref()
    }

    /// When that assessment may change, although nothing in the cluster has.
    pub fn expires_at(&self, node: &NodeView) -> Option<Time> {
        self.idle_nodes[node].wake_at
    }

    /// The assessment of the work that a node's operation asks for, if the node is idle.
    pub fn of_idle_operation(&self, node: &NodeView) -> Option<&Assessment<'a>> {
        self.operations.get(&node.index)
    }

    /// The work for which an idle node may queue.
    pub fn next_work(&self, node: &NodeView) -> Option<Target<'a>> {
        let target_of = |assessment: Option<&Assessment<'a>>| match assessment?.eligibility {
            Eligibility::Eligible(target) => Some(target),
            Eligibility::Idle(_) | Eligibility::Blocked(..) => None,
        };
        match (target_of(self.of_idle(node)), target_of(self.of_idle_operation(node))) {
            (Some(update), Some(operation)) => Some(operation::first_of(&self.context, node, update, operation)),
            (update, operation) => update.or(operation),
        }
    }

    /// Assesses a node's operation at a checkpoint.
    pub fn operation_at(&self, node: &NodeView<'a>, checkpoint: Checkpoint) -> Timed<Assessment<'a>> {
        checks::of_operation(&self.context, node, checkpoint)
    }

    /// Assesses a node's update at a checkpoint.
    pub fn at(&self, node: &'a NodeView<'a>, checkpoint: Checkpoint) -> Timed<Assessment<'a>> {
        checks::of_update(&self.context, node, checkpoint)
    }

    /// What forbids any update of the node, whatever the version: a missing policy, a pause, a hold or the like.
    pub fn prohibition(&self, node: &NodeView<'a>) -> Timed<Option<Blocker<'a>>> {
        let snapshot = self.context.snapshot;
        let mut timers = Timers::new(snapshot.now);
        let blocker = permission::check_policy(snapshot, node, &mut timers);
        let blocker = blocker.or_else(|| permission::check_vetoes(snapshot, node, &mut timers));
        timers.attach(blocker)
    }

    /// The first gate that is closed to a node, whether or not anything else blocks it.
    pub fn closed_gate(&self, node: &NodeView<'a>, target: Target<'a>) -> Option<Blocker<'a>> {
        gates::check(&self.context, node, target, &mut Timers::new(self.context.snapshot.now))
    }

    /// The order for the node's agent.
    pub fn order(&self, node: &NodeView, attempt: String, work: Work) -> Order {
        target::order(&self.context, node, attempt, work)
    }

    /// Whether the schedule of a policy is open for a node that becomes eligible now.
    pub fn window(&self, policy: &'a Policy) -> Timed<WindowState> {
        self.context.calendar.window(policy, self.context.snapshot.now)
    }

    /// The node's trigger state, for a pass in which it was not assessed.
    pub fn trigger_state(&self, node: &NodeView) -> TriggerState {
        self.context.triggers.state(node).value
    }

    /// What the ledger is to store about triggers. `awaited` names the policies whose firing counts for some node.
    pub fn trigger_records(&self, awaited: &BTreeSet<&str>) -> TriggerRecords {
        self.context.calendar.clocks.records(awaited)
    }
}
