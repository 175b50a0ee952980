//! The goals `Activated` and `Reverted`: the host goes in, and the next command to switch its boot image comes out.
//!
//! Nothing is downloaded here, so a node that fell back to its old version cannot be rebooted again.

use models::{
    shadow::{Cause, Failure, Order},
    text::one_line,
    time::{Span, Time},
};

use super::{
    command::Command,
    state::{Bottlerocket, RecallCheck},
    tracker::ACTIVATION_TRIES,
};
use crate::{
    driver::Next,
    host::{Host, Status, UpdateCommand},
};

/// How long a drained node waits for the update repository, so that a short outage does not waste the drain.
/// Every update command of the host needs the repository.
const REPOSITORY_TIMEOUT: Span = Span::minutes(1);

impl Bottlerocket {
    /// Makes sure that the release was not recalled during the drain, and then activates its image.
    pub(super) fn activate(&mut self, order: &Order, host: &Host, status: &Status, now: Time) -> Next<Command> {
        if !self.has_downloaded(order) {
            return Next::Failed(Failure::new(Cause::Interrupted, "the downloaded image is gone from the host"));
        }
        let is_activated = status.activated().is_some();
        if !is_activated && self.commands.has_failed_for(REPOSITORY_TIMEOUT) {
            return self.activation_failed();
        }

        let needs_recall_check = !is_activated && self.attempt.recall_check != RecallCheck::Passed;
        // The check for a recall must see a version that waves still hold back.
        let must_ignore_waves = needs_recall_check && order.ignore_waves;
        let wanted_settings = if must_ignore_waves { Some(self.pin.ignoring_waves(&host.settings)) } else { None };
        if let Some(command) = self.pin.next_command(&host.settings, wanted_settings, now) {
            return Next::Execute(command);
        }

        if needs_recall_check {
            return Next::Execute(Command::Run(UpdateCommand::Refresh));
        }
        if is_activated {
            return Next::Done;
        }
        self.try_activation(status)
    }

    fn try_activation(&mut self, status: &Status) -> Next<Command> {
        let blames_partition = status.most_recent_command.as_ref().is_some_and(|ended| ended.blames_partition());
        // A failure that may be transient is bounded by `REPOSITORY_TIMEOUT`, and not by the number of tries.
        let may_be_transient = self.commands.failures() > 0 && !blames_partition;
        if may_be_transient || self.commands.tries(UpdateCommand::Activate) < ACTIVATION_TRIES {
            self.attempt.may_have_activated = true;
            return Next::Execute(Command::Run(UpdateCommand::Activate));
        }
        // Only a new download sets the partition's flags right.
        self.report.downloaded = None;
        self.activation_failed()
    }

    fn activation_failed(&self) -> Next<Command> {
        let message = self.commands.last_error().unwrap_or("the image does not stay activated");
        Next::Failed(Failure::new(Cause::HostFailed, message))
    }

    /// Deactivates the attempt's image. Any reboot would start that image, so the tries have no limit.
    pub(super) fn revert(&mut self, owns_activation: bool, status: &Status, now: Time) -> Next<Command> {
        if owns_activation && status.activated().is_some() {
            return Next::Execute(Command::Run(UpdateCommand::Deactivate));
        }
        self.commands.reset_tries();
        self.next_check = self.next_check.min(now);
        Next::Done
    }

    /// Why an image is still activated, if the last command has failed.
    pub(super) fn deactivation_error(&self, host: &Host) -> Option<String> {
        let version = host.status.as_ref()?.activated()?;
        let error = self.commands.last_error()?;
        let message = format!("the image of {version} is still activated, so any reboot starts it; {error}");
        Some(one_line(&message))
    }
}
