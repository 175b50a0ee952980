//! The steps up to the cordon. The state of a node that this drain has not cordoned goes in, and an action comes out.
//!
//! The checks come first, so that a drain which cannot succeed fails while the node is still in service.

use models::{
    marks::Mark,
    shadow::{Cause, Failure, Step},
    time::{Span, Time},
};

use super::{dry_run, refusals, volumes};
use crate::drain::{DrainAction, DrainState, RefusedBy, message::Message};

/// Runs the checks, takes the node out of its load balancers, and cordons it.
pub(super) fn check_and_cordon(state: &DrainState, now: Time) -> DrainAction {
    let permit = &state.permit;
    if permit.cordon_by.is_some_and(|cordon_by| cordon_by < now) {
        return DrainAction::Fail(Message::PermitExpired.failure(Cause::HandedBack));
    }
    if let Some(wait) = wait_for_load_balancers(state, now) {
        return wait;
    }
    if let Some(failure) = stuck_pod_failure(state, now) {
        return DrainAction::Fail(failure);
    }
    if let Some(action) = volumes::check_before_cordon(state, now) {
        return action;
    }

    let Some(blocked_pods) = dry_run::blocked_pods(state) else { return dry_run::request(state) };
    if !permit.try_blocked_pods {
        // The controller watches PodDisruptionBudgets, so it admitted the node knowing of them. It learns of any other
        // refusal only from this failure.
        for (&index, refusal) in &blocked_pods {
            if refusal.by != RefusedBy::Pdb {
                return DrainAction::Fail(refusals::failure_of_pod(Cause::Deferred, &state.pods[index], refusal));
            }
        }
    }

    if permit.rules.load_balancer_wait > Span::ZERO && state.record().excluded_at.is_none() {
        return leave_load_balancers(state, now);
    }
    cordon(state, blocked_pods.is_empty(), now)
}

fn leave_load_balancers(state: &DrainState, now: Time) -> DrainAction {
    let mut record = state.record();
    record.excluded_at = Some(now);
    let mut marks = state.marks_with(record);
    marks.add(Mark::LoadBalancerExclusion);
    DrainAction::WriteMarks(marks)
}

/// The wait, if the node was excluded from load balancers less than `drain.loadBalancerWait` ago.
fn wait_for_load_balancers(state: &DrainState, now: Time) -> Option<DrainAction> {
    let excluded_at = state.record().excluded_at?;
    let until = excluded_at + state.permit.rules.load_balancer_wait;
    if until <= now {
        return None;
    }
    let detail = Message::LeavingLoadBalancers(state.permit.rules.load_balancer_wait).to_string();
    Some(DrainAction::Wait { step: Step::LeavingLoadBalancers, detail, until, awaited: Vec::new() })
}

/// The failure for a pod that should have stopped long ago. Evicting other pods would not make it stop.
fn stuck_pod_failure(state: &DrainState, now: Time) -> Option<Failure> {
    // The drain of Brupop 1.4's agent cannot be cancelled: that agent would only ask again.
    let is_legacy_agent = state.permit.granted_at.is_none();
    if is_legacy_agent {
        return None;
    }
    for pod in &state.pods {
        if let Some(stops_by) = pod.stops_by
            && stops_by + state.permit.rules.blocked_timeout <= now
        {
            return Some(Message::StuckTerminating { pod: &pod.namespaced_name() }.failure(Cause::Blocked));
        }
    }
    None
}

fn cordon(state: &DrainState, has_no_blocked_pods: bool, now: Time) -> DrainAction {
    let mut record = state.record();
    record.cordoned_at = Some(now);
    let ignoring_cordon = state.pods.iter().filter(|pod| pod.ignores_cordon);
    record.evict_once = ignoring_cordon.map(|pod| pod.uid.clone()).collect();
    // With no Jobs to wait for, the same write starts the evictions, and the dry run's result is still fresh.
    if state.permit.rules.wait_for_jobs == Span::ZERO {
        record.evicting_since = Some(now);
        record.unblocked = has_no_blocked_pods;
    }
    let mut marks = state.marks_with(record);
    marks.add(Mark::Cordon);
    DrainAction::WriteMarks(marks)
}
