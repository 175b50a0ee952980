//! One attempt after its commit: the order and the host go in, and the next step towards the reboot, or back, comes out.
//!
//! Nothing is downloaded here, so a node that fell back cannot be rebooted again.

use models::{
    shadow::{Cause, Failure, Order, Step},
    text::one_line,
    time::{Span, Time},
};

use super::{
    Action, Agent, Orders, Timing,
    install::{REFRESH_TRIES, SWITCH_TRIES},
};
use crate::host::{Command, Host, HostError, Status};

const FRESH_INTENT: Span = Span::seconds(10);
/// Every command of the host needs its repository. A drained node waits this long for it, so that the drain is not wasted.
const REPOSITORY_PATIENCE: Span = Span::minutes(1);

impl Agent {
    pub(super) fn reboot(
        &mut self,
        orders: &Orders,
        order: &Order,
        host: &Host,
        status: &Status,
        timing: Timing,
        now: Time,
    ) -> Result<Action, Failure> {
        let interrupted = |message| Err(Failure::new(Cause::Interrupted, message));
        if self.has_rebooted(orders, status) {
            return Err(self.wrong_boot(orders, order, host));
        }
        if let Some(until) =
            self.reboot_asked_at().map(|asked| asked + timing.reboot_retry).filter(|until| now < *until)
        {
            return Ok(Action::Wait(until));
        }
        if orders.uncordoned.as_ref() == Some(&order.attempt) {
            return interrupted("somebody uncordoned the node before its reboot");
        }
        if self.facts.report.downloaded.as_ref() != Some(&order.version) {
            return interrupted("the downloaded image is gone from the host");
        }
        if self.commands.has_failed_for(REPOSITORY_PATIENCE) && status.activated().is_none() {
            return Err(self.host_failure());
        }
        if let Some(action) = self.change_settings(orders, Some(order), host, now) {
            return Ok(action);
        }
        if self.needs_last_check(host) {
            return Ok(Action::Run(Command::Refresh));
        }
        if status.activated().is_none() {
            return self.activate(status);
        }
        // The report goes out before the request, so a restarted agent knows that the host may be going down. If it
        // was long on its way it is renewed, since the wait for the shutdown is reckoned from the time in it.
        let noted = self.attempt.as_mut().is_some_and(|attempt| std::mem::replace(&mut attempt.about_to_reboot, true));
        if let Some(progress) = self.set_step(Step::Rebooting) {
            progress.reboot_asked_at =
                progress.reboot_asked_at.filter(|at| noted && now < *at + FRESH_INTENT).or(Some(now));
        }
        Ok(self.commands.paced(Action::Reboot, now))
    }

    /// Whether the agent has yet to make sure that the release was not recalled during the drain.
    pub(super) fn needs_last_check(&self, host: &Host) -> bool {
        let is_activated = host.status.as_ref().is_some_and(|status| status.activated().is_some());
        !is_activated && self.attempt.as_ref().is_some_and(|attempt| !attempt.still_offered)
    }

    /// Takes in the result of that check.
    pub(super) fn checked_after_commit(&mut self, status: &Status, order: &Order, now: Time) {
        // An attempt that has arrived, or has been given up, goes back to ordinary checks.
        let is_over = self.progress().is_some_and(|progress| matches!(progress.step, Step::Rebooted | Step::Undone));
        let Some(attempt) = self.attempt.as_mut().filter(|attempt| !attempt.still_offered && !is_over) else { return };
        attempt.still_offered = status.available_updates.contains(&order.version);
        if attempt.still_offered {
            return;
        }
        attempt.checks_in_vain = attempt.checks_in_vain.saturating_add(1);
        // The host may not have applied `ignore-waves` yet.
        if order.ignore_waves && attempt.checks_in_vain < REFRESH_TRIES {
            return self.commands.pause(now);
        }
        self.fail(Failure::new(Cause::Superseded, format!("{} was recalled during the drain", order.version)));
    }

    fn activate(&mut self, status: &Status) -> Result<Action, Failure> {
        let blames_partition = status.most_recent_command.as_ref().is_some_and(|last| last.blames_partition());
        let may_pass = self.commands.failures() > 0 && !blames_partition;
        if may_pass || self.commands.tries(Command::Activate) < SWITCH_TRIES {
            if let Some(attempt) = &mut self.attempt {
                attempt.may_have_activated = true;
            }
            return Ok(Action::Run(Command::Activate));
        }
        // Only a new download sets the partition's flags right.
        self.facts.report.downloaded = None;
        Err(self.host_failure())
    }

    fn host_failure(&self) -> Failure {
        Failure::new(Cause::HostFailed, self.commands.last_error().unwrap_or("the image does not stay activated"))
    }

    /// Why a host that has rebooted does not run the version.
    fn wrong_boot(&self, orders: &Orders, order: &Order, host: &Host) -> Failure {
        let (version, running) = (&order.version, &host.os.version_id);
        let before = orders.admission().and_then(|admission| admission.from_version.as_ref());
        if before.is_some_and(|before| before != running) {
            return Failure::booted_another(running, version);
        }
        match self.reboot_asked_at() {
            Some(_) => {
                Failure::new(Cause::FellBack, format!("{version} did not boot, and the host fell back to {running}"))
            }
            None => Failure::new(Cause::Interrupted, "the host restarted before the image was activated"),
        }
    }

    /// Makes sure that the host neither goes down nor would boot our image, and then says so.
    pub(super) fn undo(
        &mut self,
        orders: &Orders,
        inherited: bool,
        status: &Status,
        timing: Timing,
        now: Time,
    ) -> Option<Action> {
        if self.step() == Some(Step::Undone) {
            return None;
        }
        let going_down_until = self.reboot_asked_at().map(|asked| asked + timing.reboot_retry);
        if let Some(until) = going_down_until.filter(|until| now < *until && !self.has_rebooted(orders, status)) {
            return Some(Action::Wait(until));
        }
        // Before the commit an activated image is somebody else's, and stays.
        if let Some(version) = status.activated().filter(|_| self.commit().is_some() || inherited) {
            if let Some(error) = self.commands.last_error().map(str::to_owned)
                && let Some(progress) = self.set_step(Step::Rebooting)
            {
                let detail = format!("the image of {version} is still activated, so any reboot starts it; {error}");
                progress.detail = Some(one_line(&detail));
            }
            return Some(self.paced(Action::Run(Command::Deactivate), now));
        }
        self.set_step(Step::Undone);
        self.commands.forget_tries();
        self.next_check = self.next_check.min(now);
        None
    }

    pub(super) fn asked_to_reboot(&mut self, result: Result<(), HostError>, now: Time) {
        match result {
            // The shutdown can cut the answer off.
            Ok(()) | Err(HostError::NoAnswer(_)) => self.attempt.iter_mut().for_each(|a| a.about_to_reboot = false),
            Err(HostError::Unreachable(_) | HostError::Busy) => self.commands.pause(now),
            Err(HostError::Refused(error)) => {
                self.facts.report.progress.iter_mut().for_each(|progress| progress.reboot_asked_at = None);
                self.fail(Failure::new(Cause::HostFailed, error));
            }
        }
    }

    fn reboot_asked_at(&self) -> Option<Time> {
        self.progress()?
            .reboot_asked_at
            .filter(|_| self.attempt.as_ref().is_some_and(|attempt| !attempt.about_to_reboot))
    }

    /// A boot wipes the host's update status, which guards against a Node that is seen out of date, and is all there is
    /// to go by if the commit was deleted with its shadow.
    fn has_rebooted(&self, orders: &Orders, status: &Status) -> bool {
        self.commit().is_none_or(|commit| commit.boot_id != orders.boot_id) && status.activated().is_none()
    }
}
