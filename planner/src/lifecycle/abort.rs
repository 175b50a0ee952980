//! The phases after an attempt has failed or was cancelled. The attempt goes in. Its node is released, kept out of service,
//! repaired with another version, or found to have recovered.

use models::{
    marks::Mark,
    shadow::{Cause, Failure, Step},
};

use super::{
    authors, early_uncordon, health,
    hooks::{self, HookProgress},
    inputs::Inputs,
    machine, operation, take_out,
    transition::{Abort, Activity, Decision, Effects, KeptOut, Next},
};
use crate::{
    eligibility::{Checkpoint, Eligibility},
    snapshot::{Attempt, Origin},
};

/// Ends an attempt early.
pub(super) fn begin<'a>(attempt: &Attempt, why: Abort<'a>) -> Decision<'a> {
    // With no commit, no image is activated. A commit that is on its way loses to this write, since both go to the shadow.
    let is_host_untouched = attempt.commit().is_none() && attempt.origin() == Origin::Scheduled && !attempt.is_back();
    let next = if is_host_untouched { Next::AbortAndRelease(why.clone()) } else { Next::Abort(why.clone()) };
    Decision::enter(next, Activity::Aborting(why))
}

/// `Aborting`: keeps the node out of service for as long as its host may yet reboot, and then releases it.
pub(super) fn wait_for_revert<'a>(
    inputs: &Inputs,
    attempt: &Attempt<'a>,
    failure: &'a Failure,
    effects: &mut Effects<'a>,
) -> Result<Decision<'a>, Abort<'a>> {
    effects.timers.wake_at(attempt.revert_deadline());
    if !attempt.may_still_reboot(inputs.now) {
        return Ok(release_once_recorded(attempt, failure));
    }
    // A host that seemed not to reboot has gone down after all.
    if failure.cause == Cause::HostFailed && attempt.commit().is_some() && !attempt.never_went_down() {
        return Err(take_out::not_back(attempt).into());
    }
    // While the agent cannot deactivate the image, its detail says why.
    let progress = attempt.progress().filter(|progress| progress.step == Step::Rebooting);
    let detail = progress.and_then(|progress| progress.detail.clone());
    let problem = detail.unwrap_or_else(|| "the agent has not confirmed that the host will stay up".into());
    Ok(keep_out(inputs, attempt, failure, problem, false, effects))
}

/// `Unhealthy`: keeps the node out of service until it recovers, or until there is another version for it.
pub(super) fn keep_out_or_repair<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    failure: &'a Failure,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    effects.timers.wake_at(attempt.revert_deadline());
    // A host that seemed not to reboot has done so unseen, as during an outage of the control plane, and has not come up
    // on the new version. That counts against the release.
    let was_asked_to_reboot = attempt.progress().is_some_and(|progress| progress.reboot_asked_at.is_some());
    if failure.cause == Cause::HostFailed && was_asked_to_reboot && attempt.has_rebooted() && !attempt.is_back() {
        return begin(attempt, take_out::left_version(attempt).into());
    }
    let problem = remaining_problem(inputs, attempt, failure, effects);
    if !attempt.node.is_recorded(&attempt.admission.order) {
        return Decision::stay(Activity::Aborting(failure.clone().into()));
    }
    if let Some(decision) = operation::drain_again(inputs, attempt, failure, effects) {
        return decision;
    }
    let Some(problem) = problem else {
        if attempt.is_back() {
            return Decision::enter(Next::Recover, Activity::Recovered);
        }
        return release_once_recorded(attempt, failure);
    };

    // An update is no repair for what a reboot or maintenance has broken.
    if !attempt.work().is_update() {
        return keep_out_unless_needed(inputs, attempt, failure, problem, effects);
    }
    let assessment = effects.timers.take(inputs.eligibility.at(attempt.node, Checkpoint::Repair));
    effects.trigger = assessment.trigger;
    let due = assessment.eligibility.due();
    if let Eligibility::Eligible(target) = assessment.eligibility
        && attempt.is_reverted()
    {
        let order = inputs.eligibility.order(attempt.node, attempt.shadow.next_attempt(), target.work);
        let allowed_by = authors::of(&inputs.rollouts.draft, attempt.node, target);
        authors::note(&mut effects.extension, attempt.slot, &order.attempt, allowed_by);
        return Decision {
            due,
            ..Decision::enter(Next::Repair(order), Activity::Repairing(target.work.stored_version()))
        };
    }

    Decision { due, ..keep_out_unless_needed(inputs, attempt, failure, problem, effects) }
}

/// Keeps an unhealthy node out of service, except for pods that have nowhere else to go.
fn keep_out_unless_needed<'a>(
    inputs: &Inputs,
    attempt: &Attempt<'a>,
    failure: &'a Failure,
    problem: String,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    let uncordon_at = early_uncordon::due_at(inputs, attempt);
    if let Some(uncordon_at) = uncordon_at {
        effects.timers.wake_at(uncordon_at);
    }
    let is_uncordoned = uncordon_at.is_some_and(|at| at <= inputs.now);
    keep_out(inputs, attempt, failure, problem, is_uncordoned, effects)
}

/// The failure must be in the shadow's history before the admission ends, or a restart of the controller could lose it.
fn release_once_recorded<'a>(attempt: &Attempt, failure: &Failure) -> Decision<'a> {
    let activity = Activity::Aborting(failure.clone().into());
    if attempt.node.is_recorded(&attempt.admission.order) {
        Decision::enter(Next::Release, activity)
    } else {
        Decision::stay(activity)
    }
}

/// What is still wrong with the node, or with its `afterReboot` hooks.
fn remaining_problem<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    failure: &Failure,
    effects: &mut Effects<'a>,
) -> Option<String> {
    let healthy = match effects.timers.take(health::check(inputs, attempt)) {
        Ok(healthy) => healthy,
        Err(shortfall) => return Some(shortfall.message),
    };
    if !attempt.is_back() {
        return None;
    }
    if failure.cause != Cause::HookFailed {
        return hooks::failure_after_reboot(inputs, attempt, effects);
    }
    // A hook that could not run is still asked for, and the node goes on once the hook has a pod.
    match hooks::run_after_reboot(inputs, attempt, healthy.since, effects) {
        HookProgress::CannotRun(message) => Some(message),
        HookProgress::Starting(_) => Some(failure.message.clone()),
        HookProgress::Running(_) | HookProgress::Failed(_) | HookProgress::Done => None,
    }
}

/// Keeps the node's slot and its cordon. With `is_uncordoned` it takes pods all the same, as they have nowhere else to go.
fn keep_out<'a>(
    inputs: &Inputs,
    attempt: &Attempt<'a>,
    failure: &'a Failure,
    problem: String,
    is_uncordoned: bool,
    effects: &mut Effects<'a>,
) -> Decision<'a> {
    let needs_a_person = matches!(failure.cause, Cause::Unhealthy | Cause::HookFailed)
        || attempt.origin() == Origin::Repair
        || attempt.revert_deadline() <= inputs.now;

    let mut marks = attempt.marks.clone();
    // Autoscalers and MachineHealthChecks may replace a node that the operator cannot mend.
    if needs_a_person {
        machine::set_protection(inputs, attempt.slot, false, effects);
        marks.allow_remediation();
        for mark in Mark::PROTECTION {
            marks.remove(mark);
        }
    }
    let had_returned = marks.record.returned_at.take().is_some();
    if is_uncordoned {
        marks.remove(Mark::Cordon);
    } else if had_returned || attempt.has_lifted_cordon() {
        // Only a cordon that the operator lifted is put back. A person who uncordons the node is not overruled.
        marks.add(Mark::Cordon);
    }
    effects.set_marks(attempt, marks);
    Decision::stay(Activity::KeptOut(KeptOut { failure, problem, is_uncordoned, needs_a_person }))
}
