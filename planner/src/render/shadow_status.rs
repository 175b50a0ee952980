//! The controller's part of a shadow's status. A [`NodeStatus`] and the stored status go in, and the status to write comes
//! out, unless nothing changes.

use std::borrow::Cow;

use models::{
    names,
    shadow::{BottlerocketShadowStatus, Due},
    time::Time,
    version,
};

use super::{
    Decisions,
    conditions::{self, READY, Summary, UP_TO_DATE},
    history,
    status::NodeStatus,
};
use crate::{
    cluster::Shadow,
    snapshot::{NodeConditions, NodeView},
};

/// The status is copied only when it changes, since nearly all of thousands stay the same in each pass.
pub(super) fn if_changed(
    decisions: &Decisions,
    node: &NodeView,
    wanted: NodeStatus,
) -> Option<BottlerocketShadowStatus> {
    let now = decisions.snapshot.now;
    let shadow = node.shadow?;
    let mut status = match &shadow.status {
        Some(stored) => Cow::Borrowed(stored),
        None => Cow::Owned(BottlerocketShadowStatus::running(&node.running.clone().unwrap_or(version::UNKNOWN))),
    };

    if let Some(attempt) = history::unrecorded_attempt(node, shadow, now) {
        history::record(status.to_mut(), attempt);
    }
    history::follow_workload_failure(&decisions.assignments.draft, node, &mut status);

    if status.due.as_ref().map(|due| &due.version) != wanted.due {
        status.to_mut().due = wanted.due.map(|version| Due { version: version.clone(), since: now });
    }
    if status.step != wanted.step {
        status.to_mut().step = wanted.step;
        status.to_mut().step_since = wanted.step.map(|_| now);
    }
    set_reason(decisions, node, shadow, &wanted, &mut status);
    let policy = node.policy.map(|policy| &policy.name);
    if status.policy.as_ref() != policy {
        status.to_mut().policy = policy.cloned();
    }
    if status.message.as_ref() != Some(&wanted.message) {
        status.to_mut().message = Some(wanted.message);
    }

    match status {
        Cow::Owned(changed) => Some(changed),
        Cow::Borrowed(_) => None,
    }
}

/// Sets the reason, and the conditions that repeat it or store the node's times.
fn set_reason(
    decisions: &Decisions,
    node: &NodeView,
    shadow: &Shadow,
    wanted: &NodeStatus,
    status: &mut Cow<BottlerocketShadowStatus>,
) {
    let now = decisions.snapshot.now;
    let reason = wanted.reason;
    let is_ready = !reason.needs_attention();
    let is_up_to_date = wanted.is_up_to_date(node);
    let times = node_conditions(decisions, node);

    let is_stored_at = |index: usize, kind: &str, is_true: bool| {
        status.conditions.get(index).is_some_and(|stored| {
            stored.type_ == kind
                && (stored.status == "True") == is_true
                && stored.observed_generation == Some(shadow.generation)
        })
    };
    let is_unchanged = status.reason == Some(reason)
        && is_stored_at(0, READY, is_ready)
        && is_stored_at(1, UP_TO_DATE, is_up_to_date)
        && conditions::is_stored(&times, &node.conditions);
    if is_unchanged {
        return;
    }

    let summary = Summary { stored: &status.conditions, reason, message: "", generation: shadow.generation, now };
    let mut next = vec![summary.condition(READY, is_ready), summary.condition(UP_TO_DATE, is_up_to_date)];
    next.extend(conditions::encode(&times, now));
    next.extend(conditions::of_others(&status.conditions));
    status.to_mut().reason = Some(reason);
    status.to_mut().conditions = next;
}

/// The times that the node's conditions are to store.
fn node_conditions(decisions: &Decisions, node: &NodeView) -> NodeConditions {
    NodeConditions {
        trigger: match decisions.trigger_update(node) {
            Some(update) => update.state,
            None => decisions.eligibility.trigger_state(node),
        },
        policy_lost: node.policy_lost,
        has_users_default: node.policy.is_some_and(|policy| !policy.generated && policy.name == names::DEFAULT_POLICY),
        rollback_window: decisions.rollouts.rollbacks.window_opened_at(node),
        update_offered: update_offered(node, decisions.snapshot.now),
    }
}

fn update_offered(node: &NodeView, now: Time) -> Option<Time> {
    // The condition of a node that is being updated goes with the last write of that update, and costs none of its own.
    if node.has_slot() && !node.has_operation_slot() {
        return node.conditions.update_offered;
    }
    let newest = node.report()?.available.first()?;
    if newest <= node.running.as_ref()? {
        return None;
    }
    // Release 2.0 stored only since when the node has been due a version.
    let due_since = node.status()?.due.as_ref().map(|due| due.since);
    Some(node.conditions.update_offered.or(due_since).unwrap_or(now))
}
