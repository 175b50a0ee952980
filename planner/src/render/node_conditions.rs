//! The conditions by which a Node tells other tools of its maintenance. The node goes in, and the conditions that it is to
//! have come out.
//!
//! They follow what is stored, and no decision waits for them. So they come off on every path, a crash included.

use models::node_conditions::{MaintenanceConditions, Stage};

use super::Decisions;
use crate::snapshot::{NodeView, Work};

pub(super) fn wanted(decisions: &Decisions, node: &NodeView) -> MaintenanceConditions {
    match stage(decisions, node) {
        Some((stage, work)) => node.object.conditions.at(stage, work.operation()),
        None => node.object.conditions.without_ours(),
    }
}

fn stage<'a>(decisions: &Decisions, node: &NodeView<'a>) -> Option<(Stage, Work<'a>)> {
    // Tools that spare a node in maintenance must be free to replace one that the operator cannot mend.
    if decisions.transition(node).is_some_and(|transition| transition.needs_a_person()) {
        return None;
    }
    let planned = node.requested_work().filter(|_| !decisions.snapshot.is_leaving_management(node));
    stage_out_of_service(node).or(planned.map(|work| (Stage::Planned, work)))
}

fn stage_out_of_service<'a>(node: &NodeView<'a>) -> Option<(Stage, Work<'a>)> {
    let admission = node.admission().filter(|admission| !admission.ended)?;
    let record = &node.marks()?.record;
    let drain = record.drain.as_ref().filter(|drain| drain.cordoned_at.is_some() && record.returned_at.is_none())?;
    let stage = if !node.is_cordoned() || drain.attempt != admission.order.attempt {
        Stage::InProgress
    } else if node.commit().is_some() {
        Stage::Drained
    } else {
        Stage::Draining
    };
    Some((stage, Work::of_attempt(&admission.id, &admission.order.version)))
}
