//! The phases after the reboot. An attempt goes in. Its node is uncordoned once it is healthy, and succeeds once its
//! workloads are back and its soak is over.

use models::{
    marks::Mark,
    shadow::{Cause, Failure},
    time::{Span, Time},
};

use super::{
    early_uncordon,
    health::{self, Healthy, Shortfall},
    hooks::{self, HookProgress},
    inputs::Inputs,
    transition::{Abort, Activity, Decision, Effects, Next},
};
use crate::{
    analysis::recovery::{self, Reading, Recovery},
    snapshot::{Attempt, Work},
    timed::Timed,
};

/// After this many relapses, the next one fails the node without the usual time to get over it.
const MOST_RELAPSES: u32 = 3;

/// `Verifying`: waits for the health check and the `afterReboot` hooks, and then returns the node to service.
pub(super) fn verify<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    effects: &mut Effects<'a>,
) -> Result<Decision<'a>, Abort<'a>> {
    let healthy = match effects.timers.take(health::check(inputs, attempt)) {
        Ok(healthy) => healthy,
        Err(shortfall) => {
            early_uncordon::uncordon_if_due(inputs, attempt, effects);
            let deadline = first_health_deadline(inputs, attempt);
            return wait_for_health(inputs, attempt, shortfall, deadline, effects);
        }
    };
    clear_relapse(effects);

    match hooks::run_after_reboot(inputs, attempt, healthy.since, effects) {
        HookProgress::Starting(wait) | HookProgress::Running(wait) => {
            early_uncordon::uncordon_if_due(inputs, attempt, effects);
            Ok(Decision::stay(Activity::RunningHook(wait)))
        }
        HookProgress::CannotRun(message) => Err(Failure::new(Cause::HookFailed, message).into()),
        HookProgress::Failed(message) => Err(Failure::new(Cause::Unhealthy, message).into()),
        HookProgress::Done => {
            return_to_service(inputs, attempt, effects);
            Ok(Decision::stay(Activity::ReturningToService))
        }
    }
}

/// `Soaking`: keeps the slot until the evicted workloads are back, and the node has stayed healthy for its soak.
pub(super) fn soak<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    returned_at: Time,
    effects: &mut Effects<'a>,
) -> Result<Decision<'a>, Abort<'a>> {
    // The `afterReboot` hooks have passed, so nothing is left to undo.
    effects.extension.cancel_hooks = None;
    let healthy = match effects.timers.take(health::check(inputs, attempt)) {
        Ok(healthy) => healthy,
        Err(shortfall) => {
            let deadline = record_relapse(inputs, attempt, &shortfall, returned_at, effects);
            return wait_for_health(inputs, attempt, shortfall, deadline, effects);
        }
    };
    clear_relapse(effects);

    let reading = recovery_reading(inputs, attempt, &healthy);
    let recovery = track_recovery(inputs, attempt, reading, effects);
    // Skip the workload wait and the soak for a node that the operator is leaving: they only protect the next drain.
    if inputs.snapshot.is_leaving_management(attempt.node) {
        return Ok(Decision::enter(Next::Succeed, Activity::Succeeded));
    }
    if let Some(activity) = effects.timers.take(awaited_workload(inputs, attempt, returned_at)) {
        return Ok(Decision::stay(activity));
    }
    if let Some(Recovery::InProgress { until, .. }) = recovery {
        return Ok(Decision::stay(Activity::Recovering { until }));
    }
    let soak = attempt.node.soak();
    let until = healthy.since.max(returned_at) + soak;
    if soak > Span::ZERO && inputs.now < until {
        effects.timers.wake_at(until);
        return Ok(Decision::stay(Activity::Soaking { until }));
    }
    if let Some(until) = effects.extension.load_balancer_rejoin.map(|wait| returned_at + wait)
        && inputs.now < until
    {
        effects.timers.wake_at(until);
        return Ok(Decision::stay(Activity::Rejoining { until }));
    }
    // The failure must be withdrawn before the slot is freed, since only the slot has the baseline for its recovery.
    if recovery == Some(Recovery::Complete) {
        return Ok(Decision::stay(Activity::WithdrawingFailure));
    }
    Ok(Decision::enter(Next::Succeed, Activity::Succeeded))
}

/// By when a node must first be healthy after its reboot.
fn first_health_deadline(inputs: &Inputs, attempt: &Attempt) -> Time {
    let timeout = attempt.node.health_timeout();
    if early_uncordon::due_at(inputs, attempt).is_some() || attempt.has_lifted_cordon() {
        // A node that is uncordoned early gets the whole timeout, from the latest time at which that can happen.
        return attempt.rebooted_at() + timeout.half() + timeout;
    }
    // Maintenance may have taken days, so its time counts from its end.
    let commit = attempt.commit().filter(|_| attempt.work() != Work::Maintenance);
    commit.map_or(attempt.state_since(), |commit| commit.at) + timeout
}

/// Waits for an unhealthy node until `deadline`, and then fails it.
fn wait_for_health<'a>(
    inputs: &Inputs,
    attempt: &Attempt<'a>,
    shortfall: Shortfall,
    deadline: Time,
    effects: &mut Effects<'a>,
) -> Result<Decision<'a>, Abort<'a>> {
    track_recovery(inputs, attempt, Reading::NotHealthy, effects);
    let deadline = deadline.max(shortfall.grace_until.unwrap_or(deadline));
    if deadline <= inputs.now {
        return Err(Failure::new(Cause::Unhealthy, shortfall.message).into());
    }
    effects.timers.wake_at(deadline);
    Ok(Decision::stay(Activity::AwaitingHealth(shortfall.message)))
}

/// Records that a node which is back in service is unhealthy again. Returns the time at which that fails the node.
fn record_relapse(
    inputs: &Inputs,
    attempt: &Attempt,
    shortfall: &Shortfall,
    returned_at: Time,
    effects: &mut Effects,
) -> Time {
    let timeout = attempt.node.health_timeout();
    let rollback_window_end = returned_at + attempt.node.soak() + timeout;
    let extension = &mut effects.extension;
    if extension.unhealthy_since.is_none() {
        *extension.relapses.get_or_insert(0) += 1;
    }
    let since = *extension.unhealthy_since.get_or_insert(shortfall.since.unwrap_or(inputs.now).max(returned_at));
    extension.failed_late = since > rollback_window_end && !inputs.has_stored_failure(attempt);

    // Each relapse starts the soak again, so without this bound a flapping node would hold its slot for ever.
    if extension.relapses > Some(MOST_RELAPSES) {
        return rollback_window_end;
    }
    rollback_window_end.max(since + timeout)
}

fn clear_relapse(effects: &mut Effects) {
    effects.extension.down = false;
    effects.extension.unhealthy_since = None;
    effects.extension.failed_late = false;
}

fn return_to_service(inputs: &Inputs, attempt: &Attempt, effects: &mut Effects) {
    let mut marks = attempt.marks.clone();
    for mark in Mark::OUT_OF_SERVICE {
        marks.remove(mark);
    }
    marks.remove(Mark::Steering);
    marks.record.returned_at = Some(inputs.now);
    effects.set_marks(attempt, marks);
}

/// Whether a healthy node shows that the release is good. It does not if a pod or a hook that it had when it failed has
/// merely been taken away.
fn recovery_reading(inputs: &Inputs, attempt: &Attempt, healthy: &Healthy) -> Reading {
    let failure = inputs.rollouts.draft.extensions.failure(attempt.version(), attempt.node.name);
    let present_hooks = attempt.node.after_reboot_hooks();
    let has_all_hooks = failure.is_none_or(|failure| failure.hooks.iter().all(|hook| present_hooks.contains(hook)));
    if healthy.has_all_pods && has_all_hooks {
        Reading::Healthy { last_restart: healthy.last_restart }
    } else {
        Reading::NotHealthy
    }
}

/// Moves on the recovery of the node's own failure on this version. Returns `None` if it has no such failure.
fn track_recovery<'a>(
    inputs: &Inputs,
    attempt: &Attempt<'a>,
    reading: Reading,
    effects: &mut Effects<'a>,
) -> Option<Recovery> {
    if !inputs.has_stored_failure(attempt) {
        return None;
    }
    let draft = &inputs.rollouts.draft;
    let assessed = recovery::assess(draft, attempt.version(), attempt.node.name, reading, inputs.now);
    let recovery = effects.timers.take(assessed);
    effects.recovery = Some((attempt.version(), recovery));
    Some(recovery)
}

/// The workload that is not yet as ready as before the drain, while it is worth waiting for.
fn awaited_workload<'a>(inputs: &Inputs<'a>, attempt: &Attempt<'a>, returned_at: Time) -> Timed<Option<Activity<'a>>> {
    let version = attempt.version();
    // This wait needs no deadline of its own, because the analysis has one.
    if let Some(regression) = inputs.analysis.inconclusive_on(version, attempt.node.name) {
        return Timed::lasting(Some(Activity::AwaitingOwnPod(regression)));
    }
    // There is no next drain to protect while the release is halted.
    if inputs.rollouts.draft.ledger.halt(version).is_some() {
        return Timed::lasting(None);
    }

    let timeout = attempt.node.health_timeout();
    for (name, &ready_before) in &attempt.admission.baseline.workloads {
        let workload = inputs.snapshot.workloads().get(name);
        // Only pods that are starting or unschedulable are waited for. Pods that crash are left to the analysis, and a
        // workload that was scaled down has no pod to come.
        let starting_deadline = workload.starting_since.map(|since| since.min(returned_at) + timeout);
        let scheduling_deadline = workload.has_unschedulable.then(|| returned_at + timeout);
        let Some(deadline) = starting_deadline.max(scheduling_deadline) else { continue };
        if workload.ready < ready_before && inputs.now < deadline {
            // The regression is named too, since with every slot taken no queued node would name it.
            let regression = inputs.analysis.inconclusive(version);
            return Timed::until(deadline, Some(Activity::AwaitingWorkload { name, ready: ready_before, regression }));
        }
    }
    Timed::lasting(None)
}
