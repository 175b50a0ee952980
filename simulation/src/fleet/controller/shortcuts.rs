//! Checks the shortcuts by which the controller avoids full passes. A full plan and its state go in, and each way in which a
//! shortcut would have decided otherwise comes out.

use models::time::Time;
use planner::{ClusterState, Plan, Write};

/// Compares the pass for the slots with the full plan.
pub(super) fn check_slots_pass(state: &ClusterState, full: &Plan, now: Time) -> Result<(), String> {
    let Some(partial) = planner::plan_slots(state, now) else { return Ok(()) };
    let slots = &state.ledger.ledger.slots;
    let expected = full.writes.iter().filter(|write| match write {
        Write::Ledger(..) | Write::PolicyStatus(..) => false,
        Write::CreateShadow(node)
        | Write::DeleteShadow(node)
        | Write::Spec(node, _)
        | Write::Status(node, _)
        | Write::Marks(node, _)
        | Write::NodeConditions(node, _)
        | Write::RequestReboot { node, .. }
        | Write::DeleteOperation(node)
        | Write::OperationStatus(node, _)
        | Write::OperationFinalizer(node, _) => slots.contains_key(node),
        _ => true,
    });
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
pub(super) fn check_workloads(state: &ClusterState, full: &Plan, now: Time) -> Result<(), String> {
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
