//! Picks the decision that a node's status tells of. The node goes in, and its [`NodeStatus`] comes out.

use models::shadow::{Reason, Step};

use super::{Decisions, activities, blockers, linux, status::NodeStatus, waits};
use crate::{
    eligibility::{Eligibility, Idle},
    scheduler::Assignment,
    snapshot::{NodeView, Work},
};

/// Returns `None` for a node that is between two states, or is not managed. Its stored status then stays as it is.
pub(super) fn of<'a>(decisions: &Decisions<'a>, node: &NodeView) -> Option<NodeStatus<'a>> {
    let clock = node.clock(decisions.snapshot.now);
    if let Some(transition) = decisions.transition(node) {
        let status = activities::status(transition.decision.activity.as_ref()?, transition.work(), clock);
        return Some(NodeStatus { due: transition.decision.due, ..status });
    }

    let eligibility = &decisions.eligibility.of_idle(node)?.eligibility;
    let next_work = decisions.eligibility.next_work(node).map(|target| target.work);
    let status = match eligibility {
        Eligibility::Idle(Idle::RebootDue(_)) => linux::waiting_status(decisions, node)?,
        Eligibility::Idle(idle) => blockers::idle_status(idle, clock),
        Eligibility::Blocked(_, blocker) => blockers::status(blocker, clock),
        Eligibility::Eligible(_) if !next_work.is_some_and(Work::is_update) => {
            NodeStatus::new(Reason::Queued, format!("waiting for its {}, which goes first", next_work?.noun()))
        }
        Eligibility::Eligible(target) => match decisions.assignments.by_node[node].as_ref()? {
            Assignment::Admit => return None,
            Assignment::Prepare(_) => NodeStatus {
                step: Some(Step::Downloading),
                ..NodeStatus::new(Reason::Downloading, format!("downloading {}", target.work.stored_version()))
            },
            Assignment::Wait(wait) => waits::status(wait, clock),
        },
    };
    Some(NodeStatus { due: eligibility.due(), ..status })
}
