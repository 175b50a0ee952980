//! Stage 7: turns decisions into requests. The outputs of the earlier stages go in, and the [`Plan`] comes out.
//!
//! This is the only stage that encodes a shadow or an operation's status, words a status message, or builds a [`Write`].
//! The message of a *failure* is the exception. It is stored data, and is worded by the stage that finds the failure.

mod activities;
mod admission;
mod advice;
mod blockers;
mod conditions;
mod decisions;
mod decommission;
mod history;
mod idle;
mod ledger;
mod ledger_size;
mod leftovers;
mod linux;
mod node_conditions;
mod node_status;
mod operation;
mod placeholders;
mod policy_status;
mod promotion;
mod ranked_writes;
mod readings;
mod shadow_status;
mod silences;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod waits;

use std::collections::BTreeSet;

pub(crate) use advice::Adviser;
pub use advice::advice_to_manage;
pub(crate) use blockers::{describe_no_way_back, status as blocker_status};
pub use blockers::{describe_pause, describe_stop, halt_cause};
pub(crate) use decisions::Decisions;
pub use linux::describe_fields_not_applied;
use models::ledger::Leftovers;
pub use policy_status::without_ledger;
pub(crate) use waits::{describe_no_surge, describe_obstacle};

use self::{ranked_writes::RankedWrites, status::NodeStatus};
use crate::{
    eligibility::{TriggerRecords, TriggerUpdate},
    lifecycle::{NodeRelease, Transition},
    plan::{Plan, PodRef, SlotsPlan, Write},
    snapshot::PerNode,
    timed::{Timed, Timers},
};

/// The most statuses of idle nodes in one plan. They are written a few at a time anyway, and a copy of each in every pass
/// would be a quarter of the controller's memory.
pub(crate) const MOST_STATUSES: usize = 500;

/// The plan of a pass over the whole fleet.
pub(crate) fn render(decisions: &Decisions) -> Timed<Plan> {
    let snapshot = decisions.snapshot;
    let mut timers = Timers::new(snapshot.now);
    let statuses = node_statuses(decisions);
    let leftovers = decommission::leftovers(snapshot, &statuses);
    let policy_writes = timers.take(policy_writes(decisions, &statuses, leftovers.as_ref()));
    let mut writes = timers.take(writes_in_order(decisions, statuses, policy_writes));

    let gates = decisions.eligibility.gates.iter().map(|&gate| gate.clone()).collect();
    let triggers = decisions.eligibility.trigger_records(&policies_with_a_firing(decisions));
    let wake_at = triggers.renew_at;
    let clusters = decisions.eligibility.clusters.iter().map(|&cluster| cluster.clone()).collect();
    let silences = silences::wanted(decisions);

    let mut draft = decisions.assignments.draft.clone();
    promotion::record_approvals(snapshot, decisions.eligibility, &mut draft);
    readings::record(snapshot.cluster, decisions.eligibility, &mut draft.extensions);
    if let Some(write) = ledger::write(snapshot, draft, triggers, leftovers) {
        writes.insert(0, write);
    }
    let reads_workloads = snapshot.has_read_workloads();
    timers.attach(Plan { writes, gates, clusters, silences, wake_at, reads_workloads })
}

/// The result of a pass over the nodes that hold a slot. Returns `None` if the ledger has to change, since some of its
/// entries depend on every node.
pub(crate) fn render_slots(decisions: &Decisions) -> Timed<Option<SlotsPlan>> {
    let snapshot = decisions.snapshot;
    let Timed { value: writes, wake_at } = writes_in_order(decisions, node_statuses(decisions), Vec::new());
    let silences = silences::wanted(decisions);

    let stored = &snapshot.cluster.ledger;
    let schedules = stored.ledger.schedules.clone();
    let triggers = TriggerRecords { schedules, heartbeats: stored.extensions.triggers.clone(), renew_at: None };
    let draft = decisions.assignments.draft.clone();
    let ledger_write = ledger::write(snapshot, draft, triggers, stored.ledger.leftovers.clone());
    Timed { value: ledger_write.is_none().then_some(SlotsPlan { writes, silences, wake_at: None }), wake_at }
}

fn node_statuses<'a>(decisions: &Decisions<'a>) -> PerNode<Option<NodeStatus<'a>>> {
    PerNode::for_scope(decisions.snapshot, |node| node_status::of(decisions, node))
}

/// The writes to every object but the ledger, the most urgent first.
fn writes_in_order<'a>(
    decisions: &Decisions<'a>,
    statuses: PerNode<Option<NodeStatus<'a>>>,
    policy_writes: Vec<Write>,
) -> Timed<Vec<Write>> {
    let mut timers = Timers::new(decisions.snapshot.now);
    let operation_writes = operation::writes(decisions, &statuses);
    let node_writes = timers.take(node_writes(decisions, statuses));
    let condition_writes = condition_writes(decisions, &node_writes);

    let mut writes = operation_writes.urgent;
    writes.extend(node_writes);
    writes.extend(policy_writes);
    writes.extend(condition_writes.urgent);
    writes.extend(timers.take(leftovers::writes(decisions.snapshot)));
    // No node's update waits for a shadow's status or for a new shadow, and there may be thousands, so those go last.
    writes.sort_by_key(|write| matches!(write, Write::Status(..) | Write::CreateShadow(_)));
    writes.extend(operation_writes.other);
    writes.extend(condition_writes.other);
    timers.attach(writes)
}

fn policy_writes(
    decisions: &Decisions,
    statuses: &PerNode<Option<NodeStatus>>,
    leftovers: Option<&Leftovers>,
) -> Timed<Vec<Write>> {
    let mut timers = Timers::new(decisions.snapshot.now);
    let mut writes = Vec::new();
    for policy in decisions.snapshot.cluster.policies.values() {
        let status = timers.take(policy_status::of(decisions, policy, statuses, leftovers));
        if policy.status.as_ref() != Some(&status) {
            writes.push(Write::PolicyStatus(policy.name.clone(), status.into()));
        }
    }
    timers.attach(writes)
}

/// The writes to the nodes' shadows, marks, pods and Jobs. Those of shadows' specs come first.
fn node_writes(decisions: &Decisions, mut statuses: PerNode<Option<NodeStatus>>) -> Timed<Vec<Write>> {
    let snapshot = decisions.snapshot;
    let mut timers = Timers::new(snapshot.now);
    let mut spec_writes = Vec::new();
    let mut other_writes = Vec::new();
    let mut gets_new_spec = PerNode::with_defaults(&snapshot.nodes);
    for (name, transition) in decisions.transitions {
        other_writes.extend(effect_writes(name, transition));
    }
    for node in snapshot.nodes_in_scope() {
        let wanted = match decisions.transition(node) {
            Some(transition) => spec::after_transition(node, transition, snapshot.now),
            None => idle::spec(decisions, node),
        };
        if let Some(wanted) = wanted
            && node.shadow.is_some_and(|shadow| shadow.spec != wanted)
        {
            gets_new_spec[node] = true;
            spec_writes.push(Write::Spec(node.name.into(), wanted.into()));
        }
        if let Some(write) = idle::create_or_delete_shadow(snapshot, node) {
            other_writes.push(write);
        }
        if let Some(marks) = timers.take(idle::marks(decisions, node)) {
            other_writes.push(Write::Marks(node.name.into(), marks.into()));
        }
    }

    let mut written = 0;
    for node in snapshot.nodes_in_scope() {
        // An object gets one write in a pass. The spec goes first, and a later status tells what came of it.
        if gets_new_spec[node] || (written >= MOST_STATUSES && !node.is_busy()) {
            continue;
        }
        if let Some(status) = statuses[node].take()
            && let Some(changed) = shadow_status::if_changed(decisions, node, status)
        {
            written += 1;
            other_writes.push(Write::Status(node.name.into(), changed.into()));
        }
    }

    let mut writes = spec_writes;
    writes.extend(other_writes);
    timers.attach(writes)
}

/// The writes to the Nodes' conditions. A Node whose marks change in this pass gets its conditions in the next.
fn condition_writes(decisions: &Decisions, node_writes: &[Write]) -> RankedWrites {
    let mut writes = RankedWrites::default();
    for node in decisions.snapshot.nodes_in_scope() {
        let wanted = node_conditions::wanted(decisions, node);
        if wanted == node.object.conditions || !writes.has_room(node.has_slot()) {
            continue;
        }
        let changes_marks = |write: &Write| matches!(write, Write::Marks(name, _) | Write::ReleaseNode { node: name, .. } if name == node.name);
        if !node_writes.iter().any(changes_marks) {
            writes.push(Write::NodeConditions(node.name.into(), wanted), node.has_slot());
        }
    }
    writes
}

/// The writes of a transition to the Machine, the Node, its pods and Jobs.
fn effect_writes(node: &str, transition: &Transition) -> Vec<Write> {
    let Transition { slot, effects, .. } = transition;
    let mut writes = Vec::new();
    if let Some((machine, is_protected)) = effects.machine {
        writes.push(Write::SkipRemediation(machine.clone(), is_protected));
    }
    if let Some((hook, job)) = &effects.start_hook {
        writes.push(Write::StartHook { job: job.clone(), cron_job: (*hook).into(), node: node.into() });
    }
    for wanted in &effects.create_placeholders {
        writes.push(Write::CreatePlaceholders(placeholders::spec(node, wanted).into()));
    }
    writes.extend(effects.delete_placeholders.iter().map(|&job| Write::DeletePlaceholders(job.clone())));
    writes.extend(effects.detach.iter().map(|pod| Write::DetachPod(PodRef::new(pod, node))));
    if let Some(marks) = &effects.marks {
        writes.push(Write::Marks(node.into(), marks.clone().into()));
    }
    if effects.confirm_operation_gone {
        writes.push(Write::ConfirmOperationGone { node: node.into(), slot: slot.id.clone() });
    }
    match &effects.release {
        Some(NodeRelease::WriteMarks(marks)) => {
            writes.push(Write::ReleaseNode { node: node.into(), marks: marks.clone(), slot: slot.id.clone() });
        }
        Some(NodeRelease::ConfirmGone) => {
            writes.push(Write::ConfirmGone { node: node.into(), uid: slot.node_uid.clone(), slot: slot.id.clone() });
        }
        None => {}
    }
    writes
}

/// The policies whose trigger has fired for some node that has yet to be cordoned.
fn policies_with_a_firing<'a>(decisions: &Decisions<'a>) -> BTreeSet<&'a str> {
    let nodes = decisions.snapshot.nodes.iter();
    let has_fired = |update: Option<TriggerUpdate>| update.is_some_and(|update| update.has_fired);
    let fired = nodes.filter(|node| {
        has_fired(decisions.trigger_update(node)) || has_fired(decisions.operation_trigger_update(node))
    });
    fired.map(|node| node.policy_name()).collect()
}
