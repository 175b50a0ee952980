//! A slot with no admission. Its node goes in, and the claim on the Node comes out, and then the admission.

use models::{
    marks::{Mark, Marks},
    shadow::{Cause, Failure},
    time::Span,
};

use super::{
    inputs::Inputs,
    transition::{Activity, Decision, Effects, NewAdmission, Next},
};
use crate::snapshot::Holder;

/// Claims the Node in one pass, and admits it in a later one.
///
/// The node is admitted even if its work is no longer wanted, and is cancelled afterwards. Only the admission's write
/// keeps a controller that is behind from admitting it later.
pub(super) fn claim_and_admit<'a>(inputs: &Inputs, holder: Holder, effects: &mut Effects) -> Decision<'a> {
    if is_claimed_by_another(holder) {
        let failure = Failure::new(Cause::HandedBack, "the marks of an earlier update are in the way");
        return Decision { next: Some(Next::Refuse(new_admission(inputs, holder), failure)), ..Decision::default() };
    }
    // The render stage gives an operation its finalizer meanwhile. Without it, a deletion would take the admission along.
    let operation = holder.node.operation.filter(|_| !holder.work().is_update());
    let lacks_finalizer = operation.is_some_and(|operation| !operation.has_finalizer() && !operation.deleting);
    let claimed = with_claim(inputs, holder);
    if claimed != *holder.marks {
        effects.marks = Some(claimed);
        return Decision::default();
    }
    if lacks_finalizer {
        return Decision::default();
    }
    let admission = new_admission(inputs, holder);
    let next = if holder.is_updated_by_old_controller() { Next::TakeOver(admission) } else { Next::Admit(admission) };
    Decision { next: Some(next), ..Decision::default() }
}

/// Asks the agent to revert an update whose admission is lost, if its drain had begun. The host may be about to reboot,
/// so the cordon cannot simply be lifted. Returns `None` if there is nothing to revert.
pub(super) fn revert_lost_update<'a>(inputs: &Inputs, holder: Holder) -> Option<Decision<'a>> {
    let record = &holder.marks.record;
    let drain = record.drain.as_ref()?;
    if is_claimed_by_another(holder) || holder.node.admission().is_some() || record.returned_at.is_some() {
        return None;
    }
    let mut admission = new_admission(inputs, holder);
    admission.order.attempt = drain.attempt.clone();
    let failure = Failure::new(Cause::HandedBack, "the shadow was deleted or reset during the update");
    Some(Decision::enter(Next::RevertLost(admission, failure), Activity::RevertingLostUpdate))
}

fn is_claimed_by_another(holder: Holder) -> bool {
    holder.marks.record.claim.as_ref().is_some_and(|claim| *claim != holder.slot.id)
}

/// The Node's marks with the slot's claim, and with the protection from autoscalers and from medik8s.
fn with_claim(inputs: &Inputs, holder: Holder) -> Marks {
    let mut marks = holder.marks.clone();
    marks.record.claim = Some(holder.slot.id.clone());
    marks.record.protected_until = None;
    for mark in Mark::PROTECTION {
        marks.add(mark);
    }
    marks.exclude_from_remediation();
    if inputs.rollouts.rollbacks.target(holder.node).is_some() {
        marks.add(Mark::Steering);
    }
    if holder.shadow.spec.may_have_brupops_cordon() {
        marks.inherit(Mark::Cordon);
        // Brupop 1.4 sets the label only when it is told to wait for load balancers. Otherwise the label is the user's.
        if holder.node.rules().drain.load_balancer_wait > Span::ZERO {
            marks.inherit(Mark::LoadBalancerExclusion);
        }
    }
    marks
}

fn new_admission(inputs: &Inputs, holder: Holder) -> NewAdmission {
    let last_cause = holder.node.last_failure().map(|failure| failure.cause);
    NewAdmission {
        order: inputs.eligibility.order(holder.node, holder.slot.id.clone(), holder.work()),
        try_blockers: matches!(last_cause, Some(Cause::Deferred | Cause::Blocked)),
    }
}
