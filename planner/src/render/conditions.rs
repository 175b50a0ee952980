//! Encodes the conditions of shadows and policies. Facts and the stored conditions go in, and the next conditions come out.
//!
//! `snapshot/conditions.rs` decodes the times that this file stores in a shadow's conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use models::{
    promotion::FINISHED_PREFIX,
    shadow::Reason,
    time::{self, Time},
};

use crate::snapshot::{
    HeldBackBy, NodeConditions, POLICY_LOST,
    condition_names::{ELIGIBLE, GATE_CLOSED, HELD_BACK, ROLLBACK_WINDOW, UPDATE_OFFERED},
};

pub(super) const READY: &str = "Ready";
pub(super) const UP_TO_DATE: &str = "UpToDate";
pub(super) const DECOMMISSIONED: &str = "Decommissioned";
pub(super) const FIELDS_NOT_APPLIED: &str = "FieldsNotApplied";

/// The stored conditions that somebody else has written. The planner keeps them as they are.
pub(super) fn of_others(stored: &[Condition]) -> impl Iterator<Item = Condition> {
    let own = [
        READY,
        UP_TO_DATE,
        DECOMMISSIONED,
        FIELDS_NOT_APPLIED,
        POLICY_LOST,
        ELIGIBLE,
        HELD_BACK,
        ROLLBACK_WINDOW,
        UPDATE_OFFERED,
    ];
    let is_own = move |kind: &str| own.contains(&kind) || kind.starts_with(FINISHED_PREFIX);
    stored.iter().filter(move |condition| !is_own(&condition.type_)).cloned()
}

/// What the summary conditions of one object have in common.
pub(super) struct Summary<'s> {
    pub stored: &'s [Condition],
    pub reason: Reason,
    pub message: &'s str,
    pub generation: i64,
    pub now: Time,
}

impl Summary<'_> {
    pub fn condition(&self, kind: &str, is_true: bool) -> Condition {
        Condition {
            reason: format!("{:?}", self.reason),
            message: self.message.into(),
            observed_generation: Some(self.generation),
            ..of_type(self.stored, kind, is_true, self.now)
        }
    }
}

/// The condition of this type, with no reason yet. It keeps its stored transition time unless its status changes.
pub(super) fn of_type(stored: &[Condition], kind: &str, is_true: bool, now: Time) -> Condition {
    let status = if is_true { "True" } else { "False" };
    let unchanged = stored.iter().find(|old| old.type_ == kind && old.status == status);
    timestamp(kind, status, "", unchanged.map_or(now, |old| time::from_kubernetes(&old.last_transition_time)))
}

/// The conditions that store a node's times. Each time is a condition's `lastTransitionTime`.
pub(super) fn encode(node: &NodeConditions, now: Time) -> Vec<Condition> {
    let mut conditions = Vec::new();
    if let Some(since) = node.trigger.eligible_since {
        conditions.push(timestamp(ELIGIBLE, "True", "UpdateDue", since));
    }
    if let Some(held_back) = node.trigger.held_back {
        let reason = if held_back.by == HeldBackBy::Gate { GATE_CLOSED } else { "NotEligible" };
        conditions.push(timestamp(HELD_BACK, "True", reason, held_back.since));
    }
    if let Some(since) = node.policy_lost {
        conditions.push(timestamp(POLICY_LOST, "True", "NotSelected", since));
    }
    if node.has_users_default {
        conditions.push(timestamp(POLICY_LOST, "False", "OwnDefault", now));
    }
    if let Some(since) = node.rollback_window {
        conditions.push(timestamp(ROLLBACK_WINDOW, "True", "Returned", since));
    }
    if let Some(since) = node.update_offered {
        conditions.push(timestamp(UPDATE_OFFERED, "True", "NewerVersion", since));
    }
    conditions
}

/// Whether storing `wanted` and reading it back would give `stored`. Conditions keep only whole seconds.
pub(super) fn is_stored(wanted: &NodeConditions, stored: &NodeConditions) -> bool {
    wanted == stored || in_whole_seconds(*wanted) == in_whole_seconds(*stored)
}

/// Drops the fraction of a second, which a condition does not store.
pub(super) fn truncate(at: Time) -> Time {
    Time::from_timestamp(at.timestamp(), 0).unwrap_or(at)
}

pub(super) fn in_whole_seconds(mut node: NodeConditions) -> NodeConditions {
    node.trigger.eligible_since = node.trigger.eligible_since.map(truncate);
    if let Some(held_back) = &mut node.trigger.held_back {
        held_back.since = truncate(held_back.since);
    }
    node.policy_lost = node.policy_lost.map(truncate);
    node.rollback_window = node.rollback_window.map(truncate);
    node.update_offered = node.update_offered.map(truncate);
    node
}

fn timestamp(kind: &str, status: &str, reason: &str, since: Time) -> Condition {
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message: String::new(),
        observed_generation: None,
        last_transition_time: time::to_kubernetes(since),
    }
}
