//! One attempt: download, drain, activate, reboot; or undo.

use models::{
    protocol::{DrainProgress, HostSettings},
    shadow::{Cause, Failure, Order, State, Step},
    time::{Span, Time},
};

use super::{Action, Agent, Orders, Timing};
use crate::host::{Command, Host, HostError, Status};

/// How long an attempt may take to get its image, waits for the host's lock included.
const DOWNLOAD_DEADLINE: Span = Span::minutes(25);
const FRESH_INTENT: Span = Span::seconds(10);
/// Enough to outlast the delay with which the host applies a pin.
const REFRESH_TRIES: u8 = 5;
const PREPARE_TRIES: u8 = 2;
const SWITCH_TRIES: u8 = 3;

impl Agent {
    /// The next action of the attempt, or none if it leaves the host alone for now.
    pub(super) fn install(
        &mut self,
        orders: &Orders,
        order: Option<&Order>,
        host: &Host,
        status: &Status,
        timing: Timing,
        now: Time,
    ) -> Option<Action> {
        self.attempt.as_ref()?;
        let spec = orders.spec.as_ref().filter(|_| order.is_some());
        let (state, admission) = (spec.map(|spec| spec.state), spec.and_then(|spec| spec.admission.as_deref()));
        let called_off = state == Some(State::ErrorReset) || admission.is_some_and(|a| a.failure.is_some());

        if let Some(order) = order.filter(|_| !called_off) {
            if host.os.version_id == order.version {
                self.set_step(Step::Rebooted)?.failure = None;
                return None;
            }
            if self.progress().is_none_or(|progress| progress.failure.is_none() && progress.step != Step::Undone) {
                let next = match self.commit() {
                    Some(_) => self.reboot(orders, order, status, timing, now).map(Some),
                    None => self.prepare(order, state, host, status, now),
                };
                match next {
                    Ok(action) => return action.map(|action| self.paced(action, now)),
                    Err(failure) => self.fail(failure),
                }
            }
        }
        self.undo(orders, admission.is_some_and(|admission| admission.inherited), status, timing, now)
    }

    pub(super) fn while_busy(&mut self, order: Option<&Order>, now: Time) -> Action {
        let since = self.commands.busy(now);
        let stuck = format!("the host's update API has been busy for {DOWNLOAD_DEADLINE}");
        let downloading = order.is_some() && self.step().is_none_or(|step| step == Step::Downloading);
        if downloading && self.is_overdue(now) {
            self.fail(Failure::new(Cause::DownloadFailed, &stuck));
        }
        if since + DOWNLOAD_DEADLINE <= now {
            self.facts.report.check_error = Some(stuck);
        }
        // A twentieth of the time so far: that much is lost at worst, be it a refresh or a long download.
        let elapsed = Span::between(since, now).duration().as_millis() as u64;
        Action::Wait(now + Span::millis((elapsed / 20).clamp(25, 2000)))
    }

    /// Everything before the commit.
    fn prepare(
        &mut self,
        order: &Order,
        state: Option<State>,
        host: &Host,
        status: &Status,
        now: Time,
    ) -> Result<Option<Action>, Failure> {
        if let Some(action) = self.download(order, host, status, now)? {
            if self.step().is_some() {
                self.set_step(Step::Downloading);
            }
            return Ok(Some(action));
        }
        if let Some(action) = self.pin.towards(&host.settings, None, now) {
            return Ok(Some(action));
        }
        if self.step().is_none_or(|step| step == Step::Downloading) {
            self.set_step(Step::Downloaded);
        }
        Ok(match state {
            Some(State::RebootedIntoUpdate) => Some(self.commands.paced(Action::Drain(order.attempt.clone()), now)),
            _ => None,
        })
    }

    /// The next step towards having the image, whole and still on offer, on the spare partition.
    fn download(&self, order: &Order, host: &Host, status: &Status, now: Time) -> Result<Option<Action>, Failure> {
        let version = &order.version;
        let verified = self.attempt.as_ref().is_some_and(|attempt| attempt.verified);
        if verified && self.facts.report.downloaded.as_ref() == Some(version) {
            return Ok(None);
        }
        let give_up =
            |otherwise: String| Failure::new(Cause::DownloadFailed, self.commands.last_error().unwrap_or(&otherwise));
        if self.is_overdue(now) || self.commands.failures() >= REFRESH_TRIES {
            return Err(give_up(format!("the download took more than {DOWNLOAD_DEADLINE}")));
        }
        if let Some(lock) = self.facts.report.version_lock.as_ref().filter(|_| order.pin) {
            return Err(Failure::new(Cause::Superseded, format!("the host's owner has locked it to {lock}")));
        }
        let ignore_waves = order.ignore_waves || self.pin.owners(&host.settings).ignore_waves;
        let pinned = order.pin.then(|| HostSettings { version_lock: format!("v{version}"), ignore_waves });
        if let Some(action) = self.pin.towards(&host.settings, pinned, now) {
            return Ok(Some(action));
        }

        let (command, tries, otherwise) = if !verified || status.chosen() != Some(version) {
            (Command::Refresh, REFRESH_TRIES, format!("the host is not offered {version}"))
        } else if status.activated().is_some() {
            (Command::Deactivate, SWITCH_TRIES, "the host keeps another image activated".into())
        } else {
            let said = status.most_recent_command.as_ref().map(|last| last.stderr()).unwrap_or_default();
            (Command::Prepare, PREPARE_TRIES, format!("the host did not download {version}; it said: {said}"))
        };
        if self.commands.tries(command) < tries { Ok(Some(Action::Run(command))) } else { Err(give_up(otherwise)) }
    }

    /// Everything after the commit. Nothing is downloaded here, so a node that fell back cannot be rebooted again.
    fn reboot(
        &mut self,
        orders: &Orders,
        order: &Order,
        status: &Status,
        timing: Timing,
        now: Time,
    ) -> Result<Action, Failure> {
        let version = &order.version;
        let interrupted = |message| Err(Failure::new(Cause::Interrupted, message));
        if self.has_rebooted(orders, status) {
            return match self.reboot_asked_at() {
                Some(_) => Err(Failure::new(
                    Cause::FellBack,
                    format!("{version} did not boot, and the host fell back to {}", self.facts.running),
                )),
                None => interrupted("the host restarted before the image was activated"),
            };
        }
        if let Some(until) =
            self.reboot_asked_at().map(|asked| asked + timing.reboot_retry).filter(|until| now < *until)
        {
            return Ok(Action::Wait(until));
        }
        if orders.uncordoned.as_ref() == Some(&order.attempt) {
            return interrupted("somebody uncordoned the node before its reboot");
        }
        if status.staged() != Some(version) {
            return interrupted("the downloaded image is gone from the host");
        }
        if status.activated().is_none() {
            return match self.commands.tries(Command::Activate) < SWITCH_TRIES {
                true => Ok(Action::Run(Command::Activate)),
                false => Err(Failure::new(
                    Cause::HostFailed,
                    self.commands.last_error().unwrap_or("the image does not stay activated"),
                )),
            };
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

    /// Makes sure that the host neither goes down nor would boot our image, and then says so.
    fn undo(&mut self, orders: &Orders, inherited: bool, status: &Status, timing: Timing, now: Time) -> Option<Action> {
        if self.step() == Some(Step::Undone) {
            return None;
        }
        let going_down_until = self.reboot_asked_at().map(|asked| asked + timing.reboot_retry);
        if let Some(until) = going_down_until.filter(|until| now < *until && !self.has_rebooted(orders, status)) {
            return Some(Action::Wait(until));
        }
        // Before the commit an activated image is somebody else's, and stays.
        if status.activated().is_some() && (self.commit().is_some() || inherited) {
            if let (Some(error), Some(progress)) = (self.commands.last_error(), &mut self.facts.report.progress) {
                progress.detail = Some(error.into());
            }
            return Some(self.paced(Action::Run(Command::Deactivate), now));
        }
        self.set_step(Step::Undone);
        self.commands.forget_tries();
        self.next_check = self.next_check.min(now);
        None
    }

    pub(super) fn drained(&mut self, progress: DrainProgress, now: Time) {
        match progress {
            DrainProgress::Waiting { step, detail } => {
                if let Some(progress) = self.set_step(step) {
                    progress.detail = Some(detail);
                }
            }
            DrainProgress::Committed(commit) => self.attempt.iter_mut().for_each(|a| a.commit = Some(commit.clone())),
            DrainProgress::Failed(failure) => self.fail(failure),
            // The shadow is about to say so too.
            DrainProgress::NotAdmitted => self.commands.pause(now),
        }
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

    fn is_overdue(&self, now: Time) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.since + DOWNLOAD_DEADLINE <= now)
    }
}
