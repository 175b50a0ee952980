//! The Jobs that a policy runs around an update.

use models::{names, shadow::Step, text::fingerprint};

use super::Flight;
use crate::{Write, pass::Verdict, world::HookRun};

pub(super) enum Hooks {
    Running(Verdict),
    Failed(String),
    Done,
}

impl Flight<'_, '_> {
    /// Runs the hooks one after the other.
    pub(super) fn run_hooks(&mut self, stage: &str, hooks: &[String]) -> Hooks {
        if let Some(message) = self.failed_hook(stage, hooks) {
            return Hooks::Failed(message);
        }
        for hook in hooks {
            let job = self.job_name(stage, hook);
            let verdict = Verdict::updating(Step::RunningHook, format!("running hook {hook} as Job {job}"));
            match self.pass.world.hooks.get(&job) {
                Some(HookRun::Succeeded) => continue,
                Some(_) => {}
                None => {
                    self.pass.write(Write::StartHook { job, cron_job: hook.clone(), node: self.member.name.into() })
                }
            }
            return Hooks::Running(verdict);
        }
        Hooks::Done
    }

    pub(super) fn failed_hook(&mut self, stage: &str, hooks: &[String]) -> Option<String> {
        hooks.iter().find_map(|hook| {
            let job = self.job_name(stage, hook);
            match self.pass.world.hooks.get(&job)? {
                HookRun::Succeeded => None,
                HookRun::Failed(why) => Some(format!("hook {hook} (Job {job}) failed: {why}")),
                HookRun::Running { since, allowed } => {
                    let allowed = self.member.rules().health_timeout.max(*allowed);
                    self.pass
                        .is_past(*since + allowed)
                        .then(|| format!("hook {hook} (Job {job}) took more than {allowed}"))
                }
            }
        })
    }

    /// The same after a crash, so that a hook runs once for each attempt.
    fn job_name(&self, stage: &str, hook: &str) -> String {
        let run = fingerprint(&[stage, self.member.name, &self.admission.order.attempt]) as u32;
        format!("{}-{run:08x}", names::shorten(hook, 54))
    }
}
