//! Runs a policy's hooks. An attempt and the hooks' Jobs go in. How far the hooks have come comes out, and the Job that is
//! to be created next.

use models::{
    names,
    text::fingerprint,
    time::{Span, Time},
};

use super::{
    inputs::Inputs,
    transition::{Effects, HookWait},
};
use crate::{cluster::HookRun, snapshot::Attempt, timed::Timed};

/// How long to wait before asking again for a Job that Kubernetes has refused.
const WAIT_AFTER_REFUSAL: Span = Span::seconds(10);
/// The most Jobs that one hook gets in one attempt.
const MOST_JOBS: u32 = 10;

#[derive(Clone, Copy)]
pub(super) enum HookStage {
    BeforeDrain,
    AfterReboot,
}

/// How far a list of hooks has come.
pub(super) enum HookProgress<'a> {
    /// The next hook has no pod yet.
    Starting(HookWait<'a>),
    Running(HookWait<'a>),
    /// A hook has had no pod by its deadline. That says nothing about the node.
    CannotRun(String),
    Failed(String),
    Done,
}

/// Runs the hooks of a stage, one after the other. The first has been due since `due_since`.
pub(super) fn run<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    stage: HookStage,
    mut due_since: Time,
    effects: &mut Effects<'a>,
) -> HookProgress<'a> {
    let hooks = match stage {
        HookStage::BeforeDrain => &attempt.node.rules().before_drain,
        HookStage::AfterReboot => attempt.node.after_reboot_hooks(),
    };
    for hook in hooks {
        let job = present_job(inputs, attempt, stage, hook);
        match inputs.snapshot.cluster.hooks.get(&job) {
            Some(HookRun::Succeeded { at }) => due_since = due_since.max(*at),
            Some(run) => return effects.timers.take(follow_job(inputs, attempt, hook, job, run)),
            None => return create_job(inputs, attempt, hook, job, due_since, effects),
        }
    }
    HookProgress::Done
}

/// Runs the `afterReboot` hooks of a node that has been healthy since `healthy_since`.
pub(super) fn run_after_reboot<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt<'a>,
    healthy_since: Time,
    effects: &mut Effects<'a>,
) -> HookProgress<'a> {
    run(inputs, attempt, HookStage::AfterReboot, healthy_since.max(attempt.rebooted_at()), effects)
}

/// Why one of the `afterReboot` hooks has failed, if one has. This starts no Job.
pub(super) fn failure_after_reboot(inputs: &Inputs, attempt: &Attempt, effects: &mut Effects) -> Option<String> {
    for hook in attempt.node.after_reboot_hooks() {
        let job = present_job(inputs, attempt, HookStage::AfterReboot, hook);
        if let Some(run) = inputs.snapshot.cluster.hooks.get(&job)
            && let HookProgress::Failed(message) = effects.timers.take(follow_job(inputs, attempt, hook, job, run))
        {
            return Some(message);
        }
    }
    None
}

fn follow_job<'a>(
    inputs: &Inputs,
    attempt: &Attempt,
    hook: &'a str,
    job: String,
    run: &HookRun,
) -> Timed<HookProgress<'a>> {
    let subject = format!("hook {hook} (Job {job})");
    let ended = match run {
        HookRun::Succeeded { .. } => HookProgress::Done,
        HookRun::Failed { why, had_pod: true } => HookProgress::Failed(format!("{subject} failed: {why}")),
        HookRun::Failed { why, had_pod: false } => HookProgress::CannotRun(format!("{subject} never had a pod: {why}")),
        HookRun::Running { since, allowed, has_pod } => {
            let timeout = attempt.node.health_timeout().max(*allowed);
            let deadline = *since + timeout;
            if inputs.now < deadline {
                let wait = HookWait { hook, job, refusal: None };
                let progress = if *has_pod { HookProgress::Running(wait) } else { HookProgress::Starting(wait) };
                return Timed::until(deadline, progress);
            }
            if *has_pod {
                HookProgress::Failed(format!("{subject} took more than {timeout}"))
            } else {
                HookProgress::CannotRun(format!("{subject} has had no pod for {timeout}"))
            }
        }
    };
    Timed::lasting(ended)
}

fn create_job<'a>(
    inputs: &Inputs<'a>,
    attempt: &Attempt,
    hook: &'a str,
    job: String,
    due_since: Time,
    effects: &mut Effects<'a>,
) -> HookProgress<'a> {
    let Some(refusal) = inputs.snapshot.cluster.refused_hooks.get(&job) else {
        effects.start_hook = Some((hook, job.clone()));
        return HookProgress::Starting(HookWait { hook, job, refusal: None });
    };

    let retry_at = refusal.at + WAIT_AFTER_REFUSAL;
    if retry_at <= inputs.now {
        effects.start_hook = Some((hook, job.clone()));
    } else {
        effects.timers.wake_at(retry_at);
    }
    let deadline = due_since + attempt.node.health_timeout();
    if deadline <= inputs.now {
        return HookProgress::CannotRun(format!("cannot create Job {job} for hook {hook}: {}", refusal.why));
    }
    effects.timers.wake_at(deadline);
    HookProgress::Starting(HookWait { hook, job, refusal: Some(&refusal.why) })
}

/// The name of a hook's Job. A Job that fails before it has a pod is followed by another, up to [`MOST_JOBS`].
fn present_job(inputs: &Inputs, attempt: &Attempt, stage: HookStage, hook: &str) -> String {
    let stage = match stage {
        HookStage::BeforeDrain => "before",
        HookStage::AfterReboot => "after",
    };
    let mut job = job_name(attempt, stage, hook);
    for number in 2..=MOST_JOBS {
        let never_ran = matches!(inputs.snapshot.cluster.hooks.get(&job), Some(HookRun::Failed { had_pod: false, .. }));
        if !never_ran {
            break;
        }
        job = job_name(attempt, &format!("{stage} {number}"), hook);
    }
    job
}

/// The name is the same after a restart of the controller, so that a hook runs once for each attempt.
fn job_name(attempt: &Attempt, stage: &str, hook: &str) -> String {
    let run = fingerprint(&[stage, attempt.node.name, &attempt.admission.order.attempt]) as u32;
    format!("{}-{run:08x}", names::shorten(hook, 54))
}
