//! What only Linux nodes need. The decisions go in. The writes that keep their automatic requests come out, and the words for
//! their statuses.

use models::{linux::RebootNeed, policy::Rules, shadow::Reason};

use super::{Decisions, blockers, status::NodeStatus, waits};
use crate::{
    cluster::{Operation, Policy},
    eligibility::{Blocker, Eligibility, Idle},
    plan::Write,
    scheduler::Assignment,
    snapshot::{NodeView, Snapshot, Work},
};

/// The write that gives a node the automatic request that it is due, or takes away one that it is not. A finished request is
/// deleted in one pass, and replaced in a later one.
pub(super) fn request_write(decisions: &Decisions, node: &NodeView) -> Option<Write> {
    let snapshot = decisions.snapshot;
    // The controller has the right to create and delete requests only then.
    if !snapshot.cluster.fleet.linux_enabled {
        return None;
    }
    let eligibility = decisions.eligibility.of_idle(node).map(|assessment| &assessment.eligibility);
    let due = match eligibility {
        Some(Eligibility::Idle(Idle::RebootDue(due))) => Some(due),
        _ => None,
    };
    let Some(operation) = node.operation else {
        return due.map(|due| Write::RequestReboot { node: node.name.into(), installed: due.installed.clone() });
    };
    let is_replaced =
        due.is_some() && operation.is_finished() && node.requested_work().is_none() && !operation.has_finalizer();
    let must_go = is_replaced || is_withdrawn(snapshot, node, operation);
    (must_go && !operation.deleting).then(|| Write::DeleteOperation(node.name.into()))
}

/// Whether an automatic request has lost its cause. The deletion is conditional, so either it or a commit wins.
fn is_withdrawn(snapshot: &Snapshot, node: &NodeView, operation: &Operation) -> bool {
    if !operation.is_automatic || node.commit().is_some() {
        return false;
    }
    let need = node.linux_report().map(|report| report.need());
    let is_no_longer_due = matches!(need, Some(RebootNeed::NotDue | RebootNeed::CheckFailed(_)));
    // A new request needs a new canary. A node that has its slot already is not drained twice for that.
    let needs_renewal = node.has_outdated_request() && !node.has_slot();
    snapshot.is_leaving_management(node) || (node.is_due_a_reboot() && is_no_longer_due) || needs_renewal
}

/// The status of an idle node that is due a reboot, which tells what its request waits for. It is `None` while the node is
/// being given a slot.
pub(super) fn waiting_status<'a>(decisions: &Decisions<'a>, node: &NodeView) -> Option<NodeStatus<'a>> {
    let clock = node.clock(decisions.snapshot.now);
    let assessment = decisions.eligibility.of_idle_operation(node).filter(|_| node.is_due_a_reboot());
    let wait = match assessment.map(|assessment| &assessment.eligibility) {
        _ if node.requested_work() == Some(Work::Maintenance) => {
            NodeStatus::new(Reason::Queued, "waiting for its maintenance, which goes first")
        }
        None
        | Some(Eligibility::Idle(_) | Eligibility::Blocked(_, Blocker::AgentHasNotAnswered { is_overdue: false })) => {
            NodeStatus::new(Reason::Queued, "its NodeOperation is being made")
        }
        Some(Eligibility::Blocked(_, blocker)) => blockers::status(blocker, clock),
        Some(Eligibility::Eligible(_)) => match decisions.assignments.by_node[node].as_ref()? {
            Assignment::Wait(wait) => waits::status(wait, clock),
            Assignment::Admit | Assignment::Prepare(_) => return None,
        },
    };
    Some(NodeStatus::new(wait.reason, format!("a reboot is due; {}", wait.message)))
}

/// Names the fields that a policy sets, and that need a version. Returns `None` if it sets none.
pub fn describe_fields_not_applied(policy: &Policy) -> Option<String> {
    let (rules, extensions, default) = (policy.valid_rules()?, &policy.extensions, Rules::default());
    let fields = [
        ("version.allow", rules.allow != default.allow),
        ("version.skip", rules.skip != default.skip),
        ("version.minAge", rules.min_age != default.min_age),
        ("version.after", rules.after != default.after),
        ("version.afterClusters", !extensions.after_clusters.is_empty()),
        ("version.afterSoak", !extensions.after_soak.duration().is_zero()),
        ("version.approval", extensions.needs_approval),
        ("version.deadline", extensions.deadline.is_some()),
        ("version.ignoreWaves", rules.ignore_waves),
        ("expedite", rules.expedite.is_some()),
        ("rollout.canary", rules.canary_nodes != default.canary_nodes || rules.canary_soak != default.canary_soak),
        ("rollout.growth", extensions.growth.is_some()),
        ("failure.action", rules.rollback),
        ("failure.maxFailedNodes", rules.max_failed_nodes != default.max_failed_nodes),
    ];
    let set: Vec<&str> = fields.into_iter().filter_map(|(field, is_set)| is_set.then_some(field)).collect();
    (!set.is_empty())
        .then(|| format!("these fields need a version, and do not apply to Linux nodes: {}", set.join(", ")))
}
