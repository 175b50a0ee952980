//! Periodic checks for updates: the host's answers go in, and the versions on offer go into the report.
//!
//! Bottlerocket offers a release to its hosts in waves. If the shadow asks for it, the driver also checks with
//! `ignore-waves` set, to learn which versions the waves still hold back.

use std::sync::Arc;

use models::{
    protocol::MOST_VERSIONS,
    shadow::BottlerocketShadowSpec,
    time::{Span, Time},
    version::Version,
};

use super::{command::Command, state::Bottlerocket};
use crate::{
    driver::CHECKED_AT_MAX_AGE,
    host::{Host, Status, UpdateCommand},
};

/// A check past the waves costs two writes, so there is one in this many check intervals.
const INTERVALS_PER_CHECK_PAST_WAVES: u64 = 10;

impl Bottlerocket {
    /// The command that is due while the driver is idle: one that restores the owner's settings, or one of a check.
    pub(super) fn idle_command(
        &mut self,
        spec: Option<&BottlerocketShadowSpec>,
        host: &Host,
        now: Time,
    ) -> Option<Command> {
        if !spec.is_some_and(|spec| spec.look_past_waves) {
            self.report.held_by_waves.clear();
            self.next_check_past_waves = Time::default();
        }
        if let Some(error) = self.commands.last_error() {
            self.report.check_error = Some(error.into());
        }

        let past_waves = self.is_check_past_waves_due(spec, host, now);
        let wanted_settings = if past_waves { Some(self.pin.ignoring_waves(&host.settings)) } else { None };
        if let Some(command) = self.pin.next_command(&host.settings, wanted_settings, now) {
            return Some(command);
        }
        if past_waves || self.next_check <= now {
            return Some(Command::Run(UpdateCommand::Refresh));
        }
        None
    }

    fn is_check_past_waves_due(&self, spec: Option<&BottlerocketShadowSpec>, host: &Host, now: Time) -> bool {
        // A node with an order has no time for this check.
        let is_requested = spec.is_some_and(|spec| spec.look_past_waves && spec.order().is_none());
        // An ordinary check that is due comes first.
        let is_due = self.next_check_past_waves <= now && now < self.next_check;
        is_requested && is_due && !self.pin.owner_settings(&host.settings).ignore_waves
    }

    /// Takes in the result of a refresh, whatever it was run for. The settings that it ran under decide its meaning.
    pub(super) fn record_check(&mut self, result: &Result<(), String>, status: &Status, interval: Span, now: Time) {
        let Some(saved) = self.pin.saved() else {
            match result {
                Ok(()) => self.record_offers(status, now),
                Err(error) => self.report.check_error = Some(error.clone()),
            }
            self.next_check = now + interval;
            return;
        };

        // A refresh under a pinned version says nothing of what the host is offered otherwise.
        if saved.ours.version_lock != saved.theirs.version_lock {
            return;
        }
        if result.is_ok() {
            self.record_held_by_waves(status);
        }
        self.next_check_past_waves = now + interval.times(INTERVALS_PER_CHECK_PAST_WAVES);
    }

    fn record_offers(&mut self, status: &Status, now: Time) {
        let available: Arc<[Version]> = status.available_updates.iter().take(MOST_VERSIONS).cloned().collect();
        let chosen = status.chosen().cloned();

        let report = &mut self.report;
        let has_changed = report.available != available || report.chosen != chosen || report.check_error.is_some();
        let is_stale = report.checked_at.is_none_or(|checked_at| checked_at + CHECKED_AT_MAX_AGE <= now);
        if has_changed || is_stale {
            report.checked_at = Some(now);
        }
        report.available = available;
        report.chosen = chosen;
        report.check_error = None;
    }

    fn record_held_by_waves(&mut self, status: &Status) {
        let offered = &self.report.available;
        let held = status.available_updates.iter().filter(|version| !offered.contains(version));
        self.report.held_by_waves = held.take(MOST_VERSIONS).cloned().collect();
    }
}
