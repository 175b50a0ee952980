//! The writes to NodeOperations. The decisions go in, and each operation's finalizer or status comes out, if it changes.
//! So does the creation or the deletion of an automatic request.

mod summary;

use std::collections::BTreeSet;

use models::{
    operation::{NodeOperationStatus, OperationPhase, READY, SeenRequest},
    time::Time,
};

use self::summary::{Subject, Summary};
use super::{Decisions, admission, conditions, linux, ranked_writes::RankedWrites, status::NodeStatus};
use crate::{
    plan::Write,
    snapshot::{NodeConditions, PerNode, Scope},
};

pub(super) fn writes<'a>(decisions: &Decisions<'a>, statuses: &PerNode<Option<NodeStatus<'a>>>) -> RankedWrites {
    let mut writes = RankedWrites::default();
    let mut written = BTreeSet::new();
    for node in decisions.snapshot.nodes_in_scope() {
        if let Some(write) = linux::request_write(decisions, node)
            && writes.has_room(node.has_slot())
        {
            writes.push(write, node.has_slot());
            written.insert(node.name);
        }
    }

    for (name, operation) in decisions.snapshot.cluster.readable_operations() {
        let is_out_of_scope =
            decisions.snapshot.scope == Scope::Slots && !decisions.transitions.contains_key(name.as_str());
        if is_out_of_scope || written.contains(name.as_str()) {
            continue;
        }
        let transition = decisions.transitions.get(name.as_str()).filter(|step| operation.owns(&step.slot.id));
        let is_active = transition.is_some() || operation.status.admission.is_some();
        let is_urgent = is_active || operation.deleting;
        if !writes.has_room(is_urgent) {
            continue;
        }
        let node = decisions.snapshot.node(name);
        let subject =
            Subject { operation, node, transition, node_status: node.and_then(|node| statuses[node].as_ref()) };

        // Kubernetes lets nobody add a finalizer to an object that is being deleted.
        let write = if is_active != operation.has_finalizer() && !(is_active && operation.deleting) {
            Write::OperationFinalizer(name.clone(), is_active)
        } else {
            let status = status(decisions, &subject);
            if status == operation.status {
                continue;
            }
            Write::OperationStatus(name.clone(), status.into())
        };
        writes.push(write, is_urgent);
    }
    writes
}

fn status(decisions: &Decisions, subject: &Subject) -> NodeOperationStatus {
    let now = decisions.snapshot.now;
    let operation = subject.operation;
    let mut status = operation.status.clone();
    set_admission(subject, &mut status, now);

    // An attempt belongs to the request that it was admitted for, so an edit of the spec waits for its end.
    let is_free = subject.transition.is_none() && status.admission.is_none();
    if is_free && operation.requested_at().is_none() {
        status.request = Some(SeenRequest::new(&operation.spec, now, status.attempts));
        // What the status said was about the request before. Its `Ready` must not pass for this one's.
        status.finished_at = None;
        status.phase = None;
        status.reason = None;
        status.message = None;
        status.conditions.retain(|condition| condition.type_ != READY);
    }

    let Some(Summary { phase, reason, message }) = summary::of(decisions, subject, &status) else {
        // The summary stays, but a client that waits for the spec's generation must see that it is current.
        for condition in status.conditions.iter_mut().filter(|condition| is_free && condition.type_ == READY) {
            condition.observed_generation = Some(operation.generation);
        }
        return status;
    };
    let is_finished = matches!(phase, OperationPhase::Succeeded | OperationPhase::Failed);
    status.finished_at = is_finished.then(|| status.finished_at.unwrap_or(now));
    status.policy = subject.node.and_then(|node| node.policy).map(|policy| policy.name.clone());

    let stored = &operation.status.conditions;
    let is_ready = matches!(phase, OperationPhase::InMaintenance | OperationPhase::Succeeded);
    let mut ready = conditions::of_type(stored, READY, is_ready, now);
    ready.reason = reason.clone();
    ready.observed_generation = Some(operation.generation);
    let trigger = subject.node.and_then(|node| decisions.operation_trigger_update(node));
    let times =
        NodeConditions { trigger: trigger.map(|update| update.state).unwrap_or_default(), ..Default::default() };
    status.conditions = vec![ready];
    status.conditions.extend(conditions::encode(&conditions::in_whole_seconds(times), now));
    status.conditions.extend(conditions::of_others(stored));

    status.phase = Some(phase);
    status.reason = Some(reason);
    status.message = Some(message);
    status
}

/// Stores the admission as the transition leaves it, or removes one that no slot will use again.
fn set_admission(subject: &Subject, status: &mut NodeOperationStatus, now: Time) {
    let Some(transition) = subject.transition else {
        // A node that is found in the middle of its attempt is about to get its slot back.
        let admission = subject.node.and_then(|node| status.admission_of(&node.object.uid));
        if admission.is_none_or(|admission| admission.ended) {
            status.admission = None;
            status.step_since = None;
            status.commit = None;
        }
        return;
    };
    let Some(node) = subject.node else { return };
    let Some((_, admission)) = admission::after_transition(node, transition, now) else { return };

    let state_before = status.state();
    if status.admission.as_ref().is_none_or(|stored| stored.order.attempt != admission.order.attempt) {
        status.attempts = status.attempts.saturating_add(1);
    }
    status.admission = Some(admission.into());
    if status.state() != state_before {
        status.step_since = Some(now);
    }
}
