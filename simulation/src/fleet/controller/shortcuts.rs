//! Checks the shortcuts by which the controller avoids full passes. The controller's plans and their state go in, and the
//! first way in which a full pass would have decided otherwise comes out.

use models::time::{Span, Time};
use planner::{ClusterState, Plan, SlotsPlan, Write};

pub(super) fn check(state: &ClusterState, plan: &Plan, for_slots: Option<SlotsPlan>, now: Time) -> Result<(), String> {
    let full = planner::plan(state, now);
    if *plan != full {
        return Err(format!("the incremental plan is {plan:?}, and the full one {full:?}"));
    }
    if let Some(partial) = for_slots {
        check_slots_pass(state, &full, &partial)?;
        check_slots_deadline(state, &partial, now)?;
    }
    check_workloads(state, &full, now)
}

/// The writes of a full plan that a pass for the slots makes too.
fn writes_for_slots<'p>(state: &ClusterState, full: &'p Plan) -> impl Iterator<Item = &'p Write> {
    full.writes.iter().filter(|write| match write.node() {
        Some(node) => state.ledger.ledger.slots.contains_key(node),
        None => !matches!(write, Write::Ledger(..) | Write::PolicyStatus(..)),
    })
}

/// A pass for the slots that has nothing to write must not sleep through a write that a full pass would make.
fn check_slots_deadline(state: &ClusterState, partial: &SlotsPlan, now: Time) -> Result<(), String> {
    let Some(wake_at) = partial.wake_at.filter(|_| partial.writes.is_empty()) else { return Ok(()) };
    // The controller polls gates and other clusters afresh in the meantime.
    if !state.gates.is_empty() || !state.clusters.is_empty() {
        return Ok(());
    }
    let later = planner::plan(state, now.max(wake_at - Span::millis(1).duration()));
    match writes_for_slots(state, &later).next() {
        Some(write) => Err(format!("the pass for the slots sleeps until {wake_at}, and misses {write:?}")),
        None => Ok(()),
    }
}

/// Compares the pass for the slots with the full plan.
fn check_slots_pass(state: &ClusterState, full: &Plan, partial: &SlotsPlan) -> Result<(), String> {
    let slots = &state.ledger.ledger.slots;
    let expected = writes_for_slots(state, full);
    if !partial.writes.iter().eq(expected) {
        return Err(format!("the pass for the slots writes {:?}, and the full pass {:?}", partial.writes, full.writes));
    }
    if partial.silences != full.silences {
        return Err(format!(
            "the pass for the slots wants {:?}, and the full pass {:?}",
            partial.silences, full.silences
        ));
    }
    for write in &full.writes {
        if let Write::Ledger(ledger, _) = write
            && slots.iter().any(|(node, slot)| ledger.slots.get(node) != Some(slot))
        {
            return Err("the full pass frees or changes a slot, and the pass for the slots does not ask for it".into());
        }
    }
    Ok(())
}

/// Plans again without any workload. A plan that says that it reads none must stay the same. One that says that it does
/// must still say so, or the first pod to appear would be missed.
fn check_workloads(state: &ClusterState, full: &Plan, now: Time) -> Result<(), String> {
    // The pods of a surge are planned for whether or not the plan reads workloads.
    if state.pods.has_detached_pod() {
        return Ok(());
    }
    let mut empty = state.clone();
    empty.pods = Default::default();
    empty.pdbs.clear();
    empty.deployments.clear();
    empty.daemon_sets.clear();
    empty.volumes = Default::default();

    let without = planner::plan(&empty, now);
    if (!full.reads_workloads || !without.reads_workloads) && without != *full {
        return Err(format!("the plan is {full:?}, and without any workload {without:?}"));
    }
    Ok(())
}
