//! The goal `Prepared`: the order and the host go in, and the next command of the download comes out.
//!
//! The host is prepared once the spare partition holds the ordered version, whole and still on offer, and the
//! settings of the host's owner are restored.

use models::{
    protocol::HostSettings,
    shadow::{Cause, Failure, Order},
    time::Time,
};

use super::{
    command::Command,
    state::{Bottlerocket, DOWNLOAD_DEADLINE},
    tracker::{ACTIVATION_TRIES, PREPARE_TRIES, REFRESH_TRIES},
};
use crate::{
    driver::Next,
    host::{Host, Status, UpdateCommand},
};

impl Bottlerocket {
    pub(super) fn prepare(&self, order: &Order, host: &Host, status: &Status, now: Time) -> Next<Command> {
        if !self.has_verified_image(order) {
            return self.download(order, host, status, now);
        }
        match self.pin.next_command(&host.settings, None, now) {
            Some(restore_settings) => Next::Execute(restore_settings),
            None => Next::Done,
        }
    }

    fn download(&self, order: &Order, host: &Host, status: &Status, now: Time) -> Next<Command> {
        if self.is_download_overdue(now) || self.commands.failures() >= REFRESH_TRIES {
            return self.download_failed(&format!("the download took more than {DOWNLOAD_DEADLINE}"));
        }
        if order.pin
            && let Some(lock) = &self.report.version_lock
        {
            let message = format!("the host's owner has locked it to {lock}");
            return Next::Failed(Failure::new(Cause::Superseded, message));
        }
        let wanted_settings = self.pinned_settings(order, host);
        if let Some(command) = self.pin.next_command(&host.settings, wanted_settings, now) {
            return Next::Execute(command);
        }

        let version = &order.version;
        if !self.attempt.verified || status.chosen() != Some(version) {
            let message = format!("the host is not offered {version}");
            return self.run_or_fail(UpdateCommand::Refresh, REFRESH_TRIES, &message);
        }
        if status.activated().is_some() {
            let message = "the host keeps another image activated";
            return self.run_or_fail(UpdateCommand::Deactivate, ACTIVATION_TRIES, message);
        }
        let stderr = status.most_recent_command.as_ref().map(|ended| ended.stderr()).unwrap_or_default();
        let message = format!("the host did not download {version}; it said: {stderr}");
        self.run_or_fail(UpdateCommand::Prepare, PREPARE_TRIES, &message)
    }

    /// The settings that make the host choose the ordered version, if the order asks for a pin.
    fn pinned_settings(&self, order: &Order, host: &Host) -> Option<HostSettings> {
        if !order.pin {
            return None;
        }
        let owner_settings = self.pin.owner_settings(&host.settings);
        Some(HostSettings {
            version_lock: format!("v{}", order.version),
            ignore_waves: order.ignore_waves || owner_settings.ignore_waves,
        })
    }

    /// Runs `command`, or fails the download if the attempt has used up its tries of that command.
    fn run_or_fail(&self, command: UpdateCommand, most_tries: u8, fallback_message: &str) -> Next<Command> {
        if self.commands.tries(command) < most_tries {
            Next::Execute(Command::Run(command))
        } else {
            self.download_failed(fallback_message)
        }
    }

    /// Fails the download with the host's last error, or with `fallback_message` if there is none.
    fn download_failed(&self, fallback_message: &str) -> Next<Command> {
        let message = self.commands.last_error().unwrap_or(fallback_message);
        Next::Failed(Failure::new(Cause::DownloadFailed, message))
    }
}
