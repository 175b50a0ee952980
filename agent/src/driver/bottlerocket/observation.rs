//! Interprets the state of a Bottlerocket host, including the result of a background command that has ended.
//!
//! The host and the attempt's context go in. The driver's report is brought up to date, and a summary comes out.

use models::{
    shadow::{Cause, Failure, Order, Step},
    text::one_line,
    time::Time,
    version::Version,
};

use super::{
    state::{Bottlerocket, DOWNLOAD_DEADLINE, RecallCheck},
    tracker::{Finished, REFRESH_TRIES},
};
use crate::{
    driver::{Activity, Context, HostSummary},
    host::{Host, Status, UpdateCommand},
};

impl Bottlerocket {
    pub(super) fn interpret(&mut self, host: &Host, context: Context<'_>, now: Time) -> HostSummary {
        if context.host_was_failing {
            self.next_check = now;
        }
        self.record_os_and_settings(host);
        let running = host.os.version_id.clone();

        let Some(status) = &host.status else {
            let failure = self.record_busy_host(context, now);
            let activity = Activity::Busy { poll_at: self.commands.next_poll(now) };
            return HostSummary { running, activity, failure };
        };

        let failure = match self.commands.poll_result(status, now) {
            Some(finished) => self.record_finished(finished, status, context, now),
            None => None,
        };
        self.report.downloaded = self.trusted_image(status, context.committed);
        let activity = Activity::Free { activated: status.activated().is_some() };
        HostSummary { running, activity, failure }
    }

    fn record_os_and_settings(&mut self, host: &Host) {
        self.report.flavor = one_line(&format!("{}/{}", host.os.variant_id, host.os.arch));

        let lock = self.pin.owner_settings(&host.settings).version_lock;
        self.report.version_lock = if lock == "latest" { None } else { Some(one_line(&lock)) };

        if self.report.chosen.as_ref() == Some(&host.os.version_id) {
            self.report.chosen = None;
        }
    }

    /// Notes that the host is busy, and returns a failure if that has made a download miss its deadline.
    fn record_busy_host(&mut self, context: Context<'_>, now: Time) -> Option<Failure> {
        let message = format!("the host's update API has been busy for {DOWNLOAD_DEADLINE}");
        let busy_since = self.commands.record_busy(now);
        if busy_since + DOWNLOAD_DEADLINE <= now {
            self.report.check_error = Some(message.clone());
        }

        let is_downloading = context.order.is_some() && matches!(context.step, None | Some(Step::Downloading));
        if is_downloading && self.is_download_overdue(now) {
            return Some(Failure::new(Cause::DownloadFailed, message));
        }
        None
    }

    /// Takes in a command that has ended, and returns a failure if the ordered version proves to be withdrawn.
    fn record_finished(
        &mut self,
        finished: Finished,
        status: &Status,
        context: Context<'_>,
        now: Time,
    ) -> Option<Failure> {
        if finished.command == UpdateCommand::Refresh {
            self.record_check(&finished.result, status, context.check_interval, now);
        }
        if finished.result.is_err() {
            return None;
        }

        let order = context.order?;
        match finished.command {
            UpdateCommand::Refresh if context.committed => self.check_for_recall(order, context.step, status, now),
            UpdateCommand::Refresh => self.verify_offer(order, status, now),
            UpdateCommand::Prepare => {
                // If the download wrote another version or none, the offer has changed since the check.
                if let Some(ended) = &status.most_recent_command
                    && !ended.wrote(&order.version)
                {
                    self.attempt.verified = false;
                }
                None
            }
            UpdateCommand::Activate | UpdateCommand::Deactivate => None,
        }
    }

    /// Judges a refresh before the commit, which must show that the host chooses the ordered version.
    fn verify_offer(&mut self, order: &Order, status: &Status, now: Time) -> Option<Failure> {
        if status.chosen() == Some(&order.version) {
            self.attempt.verified = true;
        }
        if self.attempt.verified {
            return None;
        }

        // A host that has yet to apply a pin still lists the version, unless waves hide it.
        let is_withdrawn = !order.ignore_waves && !status.available_updates.contains(&order.version);
        let settings_may_lag = order.pin || self.pin.saved().is_some();
        if settings_may_lag && !is_withdrawn {
            self.commands.back_off(now);
            return None;
        }
        Some(Failure::new(Cause::Superseded, format!("the host no longer chooses {}", order.version)))
    }

    /// Judges a refresh after the commit, which must show that the ordered version is still listed.
    fn check_for_recall(&mut self, order: &Order, step: Option<Step>, status: &Status, now: Time) -> Option<Failure> {
        // Once the attempt has rebooted or been reverted, a refresh is an ordinary check for updates.
        if matches!(step, Some(Step::Rebooted | Step::Undone)) {
            return None;
        }
        let RecallCheck::Pending { misses } = self.attempt.recall_check else { return None };
        if status.available_updates.contains(&order.version) {
            self.attempt.recall_check = RecallCheck::Passed;
            return None;
        }

        let misses = misses.saturating_add(1);
        self.attempt.recall_check = RecallCheck::Pending { misses };
        // The host may not have applied `ignore-waves` yet.
        if order.ignore_waves && misses < REFRESH_TRIES {
            self.commands.back_off(now);
            return None;
        }
        Some(Failure::new(Cause::Superseded, format!("{} was recalled during the drain", order.version)))
    }

    /// The version on the spare partition, if the agent has seen it written. The host's own label may be wrong.
    fn trusted_image(&self, status: &Status, committed: bool) -> Option<Version> {
        let staged = status.staged()?;
        let is_trusted = match &status.most_recent_command {
            Some(ended) if ended.is(UpdateCommand::Prepare) => ended.wrote(staged),
            // A failed activation may mean that the partition is not valid after all.
            Some(ended) if ended.is(UpdateCommand::Activate) && !ended.succeeded() && !committed => false,
            // Somebody else has activated the partition, and may have written another image to it first.
            _ if status.activated().is_some() && !self.attempt.may_have_activated => false,
            // A deactivation is all that shows of such an activation, if both came between two looks at the host.
            Some(ended) if ended.is(UpdateCommand::Deactivate) && !self.attempt.may_have_activated => false,
            _ => self.report.downloaded.as_ref() == Some(staged),
        };
        if is_trusted { Some(staged.clone()) } else { None }
    }
}
