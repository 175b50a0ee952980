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
    AfterCancel,
}

/// One list of hooks, with the attempt that it runs for.
#[derive(Clone, Copy)]
pub(super) struct Hooks<'a> {
    pub stage: HookStage,
    pub names: &'a [String],
    pub node: &'a str,
    pub attempt: &'a str,
    /// How long a hook may take, unless its Job's own deadline is later.
    pub timeout: Span,
}

impl<'a> Hooks<'a> {
    pub fn before_drain(attempt: &Attempt<'a>) -> Self {
        Self {
            stage: HookStage::BeforeDrain,
            names: &attempt.node.rules().before_drain,
            node: attempt.node.name,
            attempt: &attempt.admission.order.attempt,
            timeout: attempt.node.health_timeout(),
        }
    }

    fn after_reboot(attempt: &Attempt<'a>) -> Self {
        Self { stage: HookStage::AfterReboot, names: attempt.node.after_reboot_hooks(), ..Self::before_drain(attempt) }
    }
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

/// Runs hooks one after the other. The first has been due since `due_since`.
pub(super) fn run<'a>(
    inputs: &Inputs<'a>,
    hooks: Hooks<'a>,
    mut due_since: Time,
    effects: &mut Effects<'a>,
) -> HookProgress<'a> {
    for hook in hooks.names {
        let job = present_job(inputs, hooks, hook);
        match inputs.snapshot.cluster.hooks.get(&job) {
            Some(HookRun::Succeeded { at }) => due_since = due_since.max(*at),
            Some(run) => return effects.timers.take(follow_job(inputs, hooks, hook, job, run)),
            None => return create_job(inputs, hooks, hook, job, due_since, effects),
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
    run(inputs, Hooks::after_reboot(attempt), healthy_since.max(attempt.rebooted_at()), effects)
}

/// Why one of the `afterReboot` hooks has failed, if one has. This starts no Job.
pub(super) fn failure_after_reboot(inputs: &Inputs, attempt: &Attempt, effects: &mut Effects) -> Option<String> {
    for progress in existing_jobs(inputs, Hooks::after_reboot(attempt), effects) {
        if let HookProgress::Failed(message) = progress {
            return Some(message);
        }
    }
    None
}

/// The progress of each hook that has a Job. This starts none.
pub(super) fn existing_jobs<'a>(inputs: &Inputs, hooks: Hooks<'a>, effects: &mut Effects) -> Vec<HookProgress<'a>> {
    let mut all = Vec::new();
    for hook in hooks.names {
        let job = present_job(inputs, hooks, hook);
        if let Some(run) = inputs.snapshot.cluster.hooks.get(&job) {
            all.push(effects.timers.take(follow_job(inputs, hooks, hook, job, run)));
        }
    }
    all
}

fn follow_job<'a>(inputs: &Inputs, hooks: Hooks, hook: &'a str, job: String, run: &HookRun) -> Timed<HookProgress<'a>> {
    let subject = format!("hook {hook} (Job {job})");
    let ended = match run {
        HookRun::Succeeded { .. } => HookProgress::Done,
        HookRun::Failed { why, had_pod: true } => HookProgress::Failed(format!("{subject} failed: {why}")),
        HookRun::Failed { why, had_pod: false } => HookProgress::CannotRun(format!("{subject} never had a pod: {why}")),
        HookRun::Running { since, allowed, has_pod } => {
            let timeout = hooks.timeout.max(*allowed);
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
    hooks: Hooks,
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
    let deadline = due_since + hooks.timeout;
    if deadline <= inputs.now {
        return HookProgress::CannotRun(format!("cannot create Job {job} for hook {hook}: {}", refusal.why));
    }
    effects.timers.wake_at(deadline);
    HookProgress::Starting(HookWait { hook, job, refusal: Some(&refusal.why) })
}

/// The name of a hook's Job. A Job that fails before it has a pod is followed by another, up to [`MOST_JOBS`].
fn present_job(inputs: &Inputs, hooks: Hooks, hook: &str) -> String {
    let stage = match hooks.stage {
        HookStage::BeforeDrain => "before",
        HookStage::AfterReboot => "after",
        HookStage::AfterCancel => "cancel",
    };
    let mut job = job_name(hooks, stage, hook);
    for number in 2..=MOST_JOBS {
        let never_ran = matches!(inputs.snapshot.cluster.hooks.get(&job), Some(HookRun::Failed { had_pod: false, .. }));
        if !never_ran {
            break;
        }
        job = job_name(hooks, &format!("{stage} {number}"), hook);
    }
    job
}

/// The name is the same after a restart of the controller, so that a hook runs once for each attempt.
fn job_name(hooks: Hooks, stage: &str, hook: &str) -> String {
    let run = fingerprint(&[stage, hooks.node, hooks.attempt]) as u32;
    format!("{}-{run:08x}", names::shorten(hook, 54))
}
