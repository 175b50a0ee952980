//! One attempt up to its commit: the order and the host go in, and the next step of the download or the drain comes out.

use models::{
    protocol::DrainProgress,
    shadow::{Cause, Failure, Order, State, Step},
    time::{Span, Time},
};

use super::{Action, Agent, Orders, Timing};
use crate::host::{Command, Host, Status};

/// How long an attempt may take to get its image, waits for the host's lock included.
const DOWNLOAD_DEADLINE: Span = Span::minutes(25);
/// Enough to outlast the delay with which the host applies a pin.
pub(super) const REFRESH_TRIES: u8 = 5;
const PREPARE_TRIES: u8 = 2;
pub(super) const SWITCH_TRIES: u8 = 3;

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
        if let Some(order) = order {
            if host.os.version_id == order.version && !orders.is_called_off() {
                self.set_step(Step::Rebooted)?.failure = None;
                return None;
            }
            if self.is_pursuing(orders, order, host) {
                let next = match self.commit() {
                    Some(_) => self.reboot(orders, order, host, status, timing, now).map(Some),
                    None => self.prepare(orders, order, host, status, now),
                };
                match next {
                    Ok(action) => return action.map(|action| self.paced(action, now)),
                    Err(failure) => self.fail(failure),
                }
            }
        }
        let inherited = order.is_some() && orders.admission().is_some_and(|admission| admission.inherited);
        self.undo(orders, inherited, status, timing, now)
    }

    /// Whether the attempt is still on its way to the version.
    pub(super) fn is_pursuing(&self, orders: &Orders, order: &Order, host: &Host) -> bool {
        let is_given_up =
            self.progress().is_some_and(|progress| progress.failure.is_some() || progress.step == Step::Undone);
        !is_given_up && !orders.is_called_off() && host.os.version_id != order.version
    }

    /// Whether the spare partition holds the version, and a check for this attempt has shown it to be on offer.
    pub(super) fn has_image(&self, order: &Order) -> bool {
        self.is_verified() && self.facts.report.downloaded.as_ref() == Some(&order.version)
    }

    /// Takes in a prepare that succeeded. If it wrote another version or none, the offer has changed since the check.
    pub(super) fn prepared(&mut self, status: &Status, order: Option<&Order>) {
        if let (Some(attempt), Some(order), Some(last)) = (&mut self.attempt, order, &status.most_recent_command) {
            attempt.verified &= last.wrote(&order.version);
        }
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
        orders: &Orders,
        order: &Order,
        host: &Host,
        status: &Status,
        now: Time,
    ) -> Result<Option<Action>, Failure> {
        if !self.has_image(order) {
            let action = self.download(orders, order, host, status, now)?;
            if self.step().is_some() {
                self.set_step(Step::Downloading);
            }
            return Ok(Some(action));
        }
        if let Some(action) = self.change_settings(orders, Some(order), host, now) {
            return Ok(Some(action));
        }
        if self.step().is_none_or(|step| step == Step::Downloading) {
            self.set_step(Step::Downloaded);
        }
        Ok(match orders.spec.as_ref().map(|spec| spec.state) {
            Some(State::RebootedIntoUpdate) => Some(self.commands.paced(Action::Drain(order.attempt.clone()), now)),
            _ => None,
        })
    }

    /// The next step towards having the image, whole and still on offer, on the spare partition.
    fn download(
        &self,
        orders: &Orders,
        order: &Order,
        host: &Host,
        status: &Status,
        now: Time,
    ) -> Result<Action, Failure> {
        let version = &order.version;
        let give_up =
            |otherwise: String| Failure::new(Cause::DownloadFailed, self.commands.last_error().unwrap_or(&otherwise));
        if self.is_overdue(now) || self.commands.failures() >= REFRESH_TRIES {
            return Err(give_up(format!("the download took more than {DOWNLOAD_DEADLINE}")));
        }
        if let Some(lock) = self.facts.report.version_lock.as_ref().filter(|_| order.pin) {
            return Err(Failure::new(Cause::Superseded, format!("the host's owner has locked it to {lock}")));
        }
        if let Some(action) = self.change_settings(orders, Some(order), host, now) {
            return Ok(action);
        }

        let (command, tries, otherwise) = if !self.is_verified() || status.chosen() != Some(version) {
            (Command::Refresh, REFRESH_TRIES, format!("the host is not offered {version}"))
        } else if status.activated().is_some() {
            (Command::Deactivate, SWITCH_TRIES, "the host keeps another image activated".into())
        } else {
            let said = status.most_recent_command.as_ref().map(|last| last.stderr()).unwrap_or_default();
            (Command::Prepare, PREPARE_TRIES, format!("the host did not download {version}; it said: {said}"))
        };
        if self.commands.tries(command) < tries { Ok(Action::Run(command)) } else { Err(give_up(otherwise)) }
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

    fn is_verified(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.verified)
    }

    fn is_overdue(&self, now: Time) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.since + DOWNLOAD_DEADLINE <= now)
    }
}
