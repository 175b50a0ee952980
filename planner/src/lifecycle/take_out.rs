//! The phases from the admission to the reboot. An attempt goes in, and its next step comes out, or why it ends early.

use models::{
    shadow::{Cause, Commit, Failure, Step},
    time::Span,
};

use super::{
    authors, cancel_hooks, health,
    hooks::{self, HookProgress, Hooks},
    inputs::Inputs,
    keep_available, machine, operation, replacement,
    transition::{Abort, Activity, Decision, Effects, Next},
};
use crate::{
    eligibility::{Checkpoint, Eligibility, Idle, Urgency},
    snapshot::{Attempt, Origin, Work, download_failure},
};

/// The apiserver keeps the deadlines of a drain, and the agent reports them. The agent gets this much longer to do so.
const DRAIN_REPORT_MARGIN: Span = Span::seconds(30);

/// `Preparing`: waits until the image, the Machine, the analysis, the `beforeDrain` hooks and the workloads are
/// ready for the drain.
pub(super) fn prepare<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    effects: &mut Effects<'a>,
) -> Result<Decision<'a>, Abort<'a>> {
    let node = attempt.node;
    let order = &attempt.admission.order;
    if let Some(failure) = effects.timers.take(download_failure(node, order, inputs.now)) {
        return Err(failure.into());
    }
    let urgency = check_still_wanted(inputs, attempt, effects)?;

    let is_machine_protected = machine::set_protection(inputs, attempt.slot, true, effects);
    if attempt.progress().is_none_or(|progress| progress.step != Step::Downloaded) {
        return Ok(Decision::stay(attempt.work().version().map_or(Activity::AwaitingAgent, Activity::CheckingImage)));
    }
    if !is_machine_protected {
        let deadline = order.since + node.health_timeout();
        if deadline <= inputs.now {
            return Err(Failure::new(Cause::HostFailed, "its Machine could not be protected from remediation").into());
        }
        effects.timers.wake_at(deadline);
        return Ok(Decision::stay(Activity::ProtectingMachine));
    }

    if urgency != Urgency::Rollback {
        if let Some(regression) = inputs.analysis.inconclusive(attempt.version()) {
            keep_available::check_deadline(inputs, attempt, effects)?;
            return Ok(Decision::stay(Activity::AwaitingAnalysis(regression)));
        }
        if attempt.origin() != Origin::Repair
            && let Some(pod) = effects.timers.take(health::starting_daemon(node, inputs.now))
        {
            return Ok(Decision::stay(Activity::AwaitingDaemon(pod)));
        }
    }

    if !cancel_hooks::record(inputs, attempt, effects) {
        return Ok(Decision::default());
    }
    match hooks::run(inputs, Hooks::before_drain(attempt), order.since, effects) {
        HookProgress::Starting(wait) | HookProgress::Running(wait) => Ok(Decision::stay(Activity::RunningHook(wait))),
        HookProgress::CannotRun(message) | HookProgress::Failed(message) => {
            Err(Failure::new(Cause::HookFailed, message).into())
        }
        HookProgress::Done => {
            if let Some(wait) = keep_available::prepare(inputs, attempt, longest_drain(attempt), effects)? {
                return Ok(Decision::stay(wait));
            }
            let baseline = effects.timers.take(health::baseline(inputs, attempt));
            Ok(Decision::enter(Next::Drain(baseline), Activity::Draining))
        }
    }
}

/// `Draining`: follows the drain, which the apiserver carries out, and cancels it if the work is no longer wanted.
pub(super) fn drain<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    effects: &mut Effects<'a>,
) -> Result<Decision<'a>, Abort<'a>> {
    // A node that was taken over from Brupop 1.4 reboots with no commit.
    if attempt.is_back() {
        return Ok(Decision::enter(Next::Verify, Activity::Back));
    }
    check_agent(attempt)?;
    check_still_wanted(inputs, attempt, effects)?;
    keep_available::check_replacements(inputs, attempt)?;

    let deadline = attempt.state_since() + longest_drain(attempt) + DRAIN_REPORT_MARGIN;
    if deadline <= inputs.now {
        return Err(Failure::new(Cause::AgentSilent, "the agent stopped answering during the drain").into());
    }
    effects.timers.wake_at(deadline);

    let mut activity = Activity::Draining;
    if let Some(progress) = attempt.progress()
        && let Some(detail) = &progress.detail
    {
        activity = Activity::DrainStep(progress.step, detail);
        if progress.step == Step::Blocked
            && let Some(wait) = replacement::awaited(inputs, attempt)
        {
            activity = wait;
        }
    }
    Ok(Decision::enter(Next::KeepDraining, wait_for_host(attempt).unwrap_or(activity)))
}

/// `Rebooting`: waits for the node to come up again, after an update on the new version.
pub(super) fn reboot<'a>(
    inputs: &Inputs,
    attempt: &Attempt<'a>,
    commit: &Commit,
    effects: &mut Effects,
) -> Result<Decision<'a>, Abort<'a>> {
    if attempt.is_back() {
        return Ok(Decision::enter(Next::Verify, Activity::Back));
    }
    check_agent(attempt)?;
    if let Some(failure) = booted_third_version(attempt) {
        return Err(failure.into());
    }

    let deadline = commit.at + attempt.node.health_timeout();
    if inputs.now < deadline {
        effects.timers.wake_at(deadline);
        return Ok(Decision::stay(wait_for_host(attempt).unwrap_or(Activity::Rebooting { deadline })));
    }
    if attempt.never_went_down() {
        return Err(Failure::new(Cause::HostFailed, "the host did not reboot").into());
    }
    Err(not_back(attempt).into())
}

/// What the agent of a Linux node waits for before it goes on with a reboot. The agent keeps the deadline of that wait.
fn wait_for_host<'a>(attempt: &Attempt<'a>) -> Option<Activity<'a>> {
    let is_going_down = attempt.progress().is_some_and(|progress| progress.reboot_asked_at.is_some());
    let obstacle = attempt.node.host_fault().or(attempt.node.host_obstacle())?;
    (attempt.work() == Work::Reboot && !is_going_down).then_some(Activity::DrainStep(Step::Draining, obstacle))
}

/// The failure of a node that has rebooted, and runs another version than the new one.
pub(super) fn left_version(attempt: &Attempt) -> Failure {
    booted_third_version(attempt)
        .unwrap_or_else(|| Failure::new(Cause::FellBack, format!("the host did not stay on {}", attempt.version())))
}

/// The failure of a node that went down for its reboot, and has not come back.
pub(super) fn not_back(attempt: &Attempt) -> Failure {
    let timeout = attempt.node.health_timeout();
    Failure::new(Cause::Unhealthy, format!("the node was not back within {timeout} of its reboot"))
}

/// Fails an attempt that the agent has reported as failed.
fn check_agent(attempt: &Attempt) -> Result<(), Failure> {
    match attempt.progress().and_then(|progress| progress.failure.as_ref()) {
        Some(failure) => Err(failure.clone()),
        None => Ok(()),
    }
}

/// Cancels an attempt that has not committed, if it would not be allowed now. Otherwise this returns its urgency.
fn check_still_wanted<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    effects: &mut Effects,
) -> Result<Urgency, Abort<'a>> {
    if attempt.origin() == Origin::TakenOver {
        check_taken_over(inputs, attempt, effects)?;
        return Ok(Urgency::Ordinary);
    }

    let checkpoint = if attempt.has_cordoned() { Checkpoint::Commit } else { Checkpoint::Cordon };
    let work = attempt.work();
    let assessment = effects.timers.take(match work {
        Work::Update(_) => inputs.eligibility.at(attempt.node, checkpoint),
        Work::Reboot | Work::Maintenance => inputs.eligibility.operation_at(attempt.node, checkpoint),
    });
    let has_work = !matches!(assessment.eligibility, Eligibility::Idle(_));
    if has_work && !work.is_update() && !operation::still_asks_for(attempt.node, work) {
        return Err(Abort::NotDue(Idle::RequestWithdrawn));
    }
    let target = match assessment.eligibility {
        Eligibility::Idle(idle) => return Err(Abort::NotDue(idle)),
        Eligibility::Blocked(_, blocker) => return Err(Abort::Blocked(blocker)),
        Eligibility::Eligible(target) => target,
    };
    if let Some(version) = target.work.version().filter(|_| target.work != work) {
        return Err(Failure::new(Cause::Superseded, format!("it is to get {version} instead")).into());
    }
    effects.extension.serves_reboot = work.is_update() && attempt.node.is_due_a_reboot();
    effects.trigger = assessment.trigger;
    let allowed_by = authors::of(&inputs.rollouts.draft, attempt.node, target);
    authors::note(&mut effects.extension, attempt.slot, &attempt.admission.order.attempt, allowed_by);
    if checkpoint == Checkpoint::Cordon && attempt.node.is_cordoned_by_another() && work != Work::Maintenance {
        return Err(Failure::new(Cause::HandedBack, "somebody else has cordoned it").into());
    }
    Ok(target.urgency)
}

/// No policy chose the version of an update that was taken over, and its agent may not report offers yet. So only a
/// prohibition or a halt cancels it.
fn check_taken_over<'a>(inputs: &Inputs<'a>, attempt: &Attempt<'a>, effects: &mut Effects) -> Result<(), Abort<'a>> {
    if let Some(blocker) = effects.timers.take(inputs.eligibility.prohibition(attempt.node)) {
        return Err(Abort::Blocked(blocker));
    }
    if let Some(halt) = inputs.rollouts.draft.ledger.halt(attempt.version()) {
        return Err(Failure::new(Cause::HandedBack, &halt.message).into());
    }
    Ok(())
}

/// The failure of a host that has rebooted into neither its old version nor the new one.
fn booted_third_version(attempt: &Attempt) -> Option<Failure> {
    let booted = attempt.node.object.version.as_ref()?;
    let old = attempt.admission.from_version.as_ref()?;
    let is_third = attempt.has_rebooted() && booted != old && booted != attempt.version();
    is_third.then(|| Failure::booted_another(booted, attempt.version()))
}

/// The sum of all the deadlines of the node's drain.
fn longest_drain(attempt: &Attempt) -> Span {
    let rules = &attempt.admission.drain;
    let evictions = rules.blocked_timeout + rules.timeout + attempt.admission.baseline.longest_grace;
    // The drain waits for volumes before the cordon, and again after the evictions.
    let volumes = rules.volume_detach_timeout.times(2);
    rules.load_balancer_wait + rules.wait_for_jobs + evictions + volumes
}
