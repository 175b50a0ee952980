//! An attempt that has failed: the node is handed back, kept out of service, repaired, or found to have recovered.

use models::{
    marks::Mark,
    shadow::{Cause, Failure, Reason, State, Step},
};

use super::{Flight, hooks::Hooks, mark_machine};
use crate::{
    pass::Verdict,
    queue, status,
    target::{self, Target},
};

impl Flight<'_, '_> {
    pub(super) fn give_up(&mut self, failure: Failure) -> Verdict {
        // With no commit nothing is activated, and this very write keeps one from being made.
        let ended =
            self.commit().is_none() && !self.admission.inherited && !self.admission.repair && !self.has_arrived();
        let state = if ended && !failure.cause.is_setback() { State::Idle } else { State::ErrorReset };
        let verdict = Verdict::updating(Step::Undone, &failure.message);
        self.go(state, |next| (next.failure, next.ended) = (Some(failure), ended));
        verdict
    }

    /// Keeps a failed node out of service for as long as it may yet reboot, or is not well.
    pub(super) fn undo(&mut self, failure: &Failure) -> Verdict {
        let undone = self.progress().is_some_and(|progress| progress.step == Step::Undone);
        let overdue = self.pass.is_past(self.since() + self.member.health_timeout());
        let may_reboot = match self.commit() {
            Some(_) => !self.has_rebooted(),
            None => self.admission.inherited && !overdue,
        };
        if may_reboot && !undone {
            if failure.cause == Cause::HostFailed && self.commit().is_some() && !self.never_went_down() {
                return self.give_up(self.not_back());
            }
            // While the agent cannot deactivate the image, its detail says so and why.
            let detail = self.progress().filter(|progress| progress.step == Step::Rebooting);
            let detail = detail.and_then(|progress| progress.detail.as_deref());
            let trouble = detail.unwrap_or("the agent has not confirmed that the host will stay up");
            return self.keep_out(failure, trouble, false);
        }

        let letting_go = self.pass.is_letting_go(self.member);
        let touched = self.has_rebooted() || self.has_arrived() || self.admission.repair;
        let trouble = if touched && !letting_go { self.trouble(failure) } else { None };
        if !status::is_recorded(self.member, &self.admission.order) {
            return Verdict::updating(Step::Undone, &failure.message);
        }
        match trouble {
            Some(trouble) => self.repair_or_keep_out(failure, &trouble, undone),
            None if self.has_arrived() && !letting_go => {
                self.go(State::MonitoringUpdate, |next| next.failure = None);
                Verdict::updating(Step::Rebooted, "recovered")
            }
            None => {
                self.go(State::ErrorReset, |next| next.ended = true);
                Verdict::updating(Step::Undone, &failure.message)
            }
        }
    }

    /// What is still wrong with the node, or with its `afterReboot` hooks.
    fn trouble(&mut self, failure: &Failure) -> Option<String> {
        let healthy = match self.health() {
            Ok(healthy) => healthy,
            Err(shortfall) => return Some(shortfall.message),
        };
        if !self.has_arrived() {
            return None;
        }
        if failure.cause != Cause::HookFailed {
            return self.failed_hook("after", self.member.after_reboot());
        }
        // A hook that could not run is still asked for, and the node goes on once it has a pod.
        match self.run_after_reboot_hooks(healthy.since) {
            Hooks::CannotRun(message) => Some(message),
            Hooks::Starting(_) => Some(failure.message.clone()),
            Hooks::Running(_) | Hooks::Failed(_) | Hooks::Done => None,
        }
    }

    fn repair_or_keep_out(&mut self, failure: &Failure, trouble: &str, undone: bool) -> Verdict {
        let due = match queue::repair_standing(self.pass, self.member) {
            Ok(target) if undone => return self.repair(&target),
            Ok(target) => Some(target.version),
            Err(verdict) => verdict.due,
        };
        let is_needed = self.is_needed_from().is_some_and(|from| self.pass.is_past(from));
        Verdict { due, ..self.keep_out(failure, trouble, is_needed) }
    }

    /// With `is_needed`, the node takes pods all the same, because they have nowhere else to go.
    fn keep_out(&mut self, failure: &Failure, trouble: &str, is_needed: bool) -> Verdict {
        let state = if is_needed { "is uncordoned for pods that have nowhere else to go" } else { "stays cordoned" };
        let message = match failure.message == trouble {
            true => format!("{state}: {trouble}"),
            false => format!("{}; {state}: {trouble}", failure.message),
        };
        let needs_a_person = matches!(failure.cause, Cause::Unhealthy | Cause::HookFailed)
            || self.admission.repair
            || self.pass.is_past(self.since() + self.member.health_timeout());
        // Autoscalers and health checks may replace such a node.
        if needs_a_person {
            mark_machine(self.pass, self.slot, false);
        }
        let was_lifted = self.has_lifted_its_cordon();
        self.edit_own_marks(|marks| {
            if needs_a_person {
                Mark::PROTECTION.into_iter().for_each(|mark| marks.remove(mark));
            }
            let was_in_service = marks.record.returned_at.take().is_some();
            // A person who uncordons the node is not fought.
            if is_needed {
                marks.remove(Mark::Cordon);
            } else if was_lifted || was_in_service {
                marks.add(Mark::Cordon);
            }
        });
        if needs_a_person { Verdict::new(Reason::Unhealthy, message) } else { Verdict::updating(Step::Undone, message) }
    }

    /// Starts a rollback or a newer version in the slot that the node already holds.
    fn repair(&mut self, target: &Target) -> Verdict {
        let order = target::order(self.pass, self.member, self.shadow.next_attempt(), &target.version);
        let from_version = self.member.running.clone();
        self.go(State::StagedAndPerformedUpdate, |next| {
            (next.order, next.from_version, next.failure) = (order, from_version, None);
            (next.repair, next.try_blockers, next.inherited) = (true, true, false);
            (next.draining_since, next.rebooted_at) = (None, None);
        });
        Verdict::updating(Step::Downloading, format!("repairing with {}", target.version)).due(&target.version)
    }
}
