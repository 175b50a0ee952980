//! The Jobs that a policy runs around an update.

use models::{
    names,
    shadow::Step,
    text::fingerprint,
    time::{Span, Time},
};

use super::Flight;
use crate::{Write, cluster::HookRun, pass::Verdict};

/// How long to wait before asking again for a Job that Kubernetes has refused.
const AFTER_REFUSAL: Span = Span::seconds(10);
/// How many Jobs one hook gets in one attempt.
const MOST_JOBS: u32 = 10;

/// How far a list of hooks has come.
pub(super) enum Hooks {
    /// The next one has no pod yet.
    Starting(Verdict),
    Running(Verdict),
    /// One has had no pod by its deadline, which says nothing about the node.
    CannotRun(String),
    Failed(String),
    Done,
}

impl Flight<'_, '_> {
    /// Runs the hooks one after the other. The first has been due since `since`.
    pub(super) fn run_hooks(&mut self, stage: &str, hooks: &[String], mut since: Time) -> Hooks {
        for hook in hooks {
            let job = self.present_job(stage, hook);
            match self.pass.world.hooks.get(&job) {
                Some(HookRun::Succeeded { at }) => since = since.max(*at),
                Some(run) => return self.follow_job(hook, &job, run),
                None => return self.create_job(hook, job, since),
            }
        }
        Hooks::Done
    }

    /// Why one of the hooks has failed, if one has. It starts none.
    pub(super) fn failed_hook(&mut self, stage: &str, hooks: &[String]) -> Option<String> {
        hooks.iter().find_map(|hook| {
            let job = self.present_job(stage, hook);
            match self.follow_job(hook, &job, self.pass.world.hooks.get(&job)?) {
                Hooks::Failed(message) => Some(message),
                _ => None,
            }
        })
    }

    fn follow_job(&mut self, hook: &str, job: &str, run: &HookRun) -> Hooks {
        match run {
            HookRun::Succeeded { .. } => Hooks::Done,
            HookRun::Failed { why, had_pod: true } => Hooks::Failed(format!("hook {hook} (Job {job}) failed: {why}")),
            HookRun::Failed { why, .. } => Hooks::CannotRun(format!("hook {hook} (Job {job}) never had a pod: {why}")),
            HookRun::Running { since, allowed, has_pod } => {
                let allowed = self.member.health_timeout().max(*allowed);
                match (self.pass.is_past(*since + allowed), has_pod) {
                    (false, true) => Hooks::Running(running(hook, job)),
                    (false, false) => Hooks::Starting(running(hook, job)),
                    (true, true) => Hooks::Failed(format!("hook {hook} (Job {job}) took more than {allowed}")),
                    (true, false) => Hooks::CannotRun(format!("hook {hook} (Job {job}) has had no pod for {allowed}")),
                }
            }
        }
    }

    fn create_job(&mut self, hook: &str, job: String, since: Time) -> Hooks {
        let refusal = self.pass.world.refused_hooks.get(&job);
        if refusal.is_none_or(|refusal| self.pass.is_past(refusal.at + AFTER_REFUSAL)) {
            self.pass.write(Write::StartHook {
                job: job.clone(),
                cron_job: hook.into(),
                node: self.member.name.into(),
            });
        }
        let Some(refusal) = refusal else { return Hooks::Starting(running(hook, &job)) };
        let message = format!("cannot create Job {job} for hook {hook}: {}", refusal.why);
        match self.pass.is_past(since + self.member.health_timeout()) {
            true => Hooks::CannotRun(message),
            false => Hooks::Starting(Verdict::updating(Step::RunningHook, message)),
        }
    }

    /// The name of a hook's Job. One that fails before it has a pod is followed by another, a few times.
    fn present_job(&self, stage: &str, hook: &str) -> String {
        let never_ran =
            |job: &String| matches!(self.pass.world.hooks.get(job), Some(HookRun::Failed { had_pod: false, .. }));
        let mut job = self.job_name(stage, hook);
        for number in 2..=MOST_JOBS {
            if !never_ran(&job) {
                break;
            }
            job = self.job_name(&format!("{stage} {number}"), hook);
        }
        job
    }

    /// The same after a crash, so that a hook runs once for each attempt.
    fn job_name(&self, stage: &str, hook: &str) -> String {
        let run = fingerprint(&[stage, self.member.name, &self.admission.order.attempt]) as u32;
        format!("{}-{run:08x}", names::shorten(hook, 54))
    }
}

fn running(hook: &str, job: &str) -> Verdict {
    Verdict::updating(Step::RunningHook, format!("running hook {hook} as Job {job}"))
}
