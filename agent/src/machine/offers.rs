//! Checking what the host is offered.

use models::{
    protocol::MOST_VERSIONS,
    shadow::{Cause, Failure, Order},
    text::one_line,
    time::{Span, Time},
};

use super::{Action, Agent, Orders, Timing};
use crate::host::{Command, Host, Status};

/// How old the reported time of the last check may get while nothing changes. Renewing it is a write.
const FRESHNESS: Span = Span::minutes(60);
/// Looking past the waves costs two writes, so it is done at every tenth check.
const CHECKS_FOR_EACH_LOOK: u64 = 10;

impl Agent {
    /// With nothing to install: gives back the settings, and checks when a check is due.
    pub(super) fn at_rest(&mut self, orders: &Orders, order: Option<&Order>, host: &Host, now: Time) -> Action {
        if !orders.spec.as_ref().is_some_and(|spec| spec.look_past_waves) {
            self.facts.report.held_by_waves.clear();
            self.next_look_past_waves = Time::default();
        }
        let is_check_due = self.next_check <= now || self.is_look_past_waves_due(orders, host, now);
        if self.commands.failures() > 0
            && let Some(error) = self.commands.last_error()
        {
            self.facts.report.check_error = Some(error.into());
        }
        match self.change_settings(orders, order, host, now) {
            Some(action) => self.paced(action, now),
            None if is_check_due => self.paced(Action::Run(Command::Refresh), now),
            None => Action::Wait(self.next_check),
        }
    }

    /// Whether to check with `ignore-waves` now. The ordinary check comes first, and an attempt has no time for this one.
    pub(super) fn is_look_past_waves_due(&self, orders: &Orders, host: &Host, now: Time) -> bool {
        let is_asked = orders.spec.as_ref().is_some_and(|spec| spec.look_past_waves && spec.order().is_none());
        let is_time = self.next_look_past_waves <= now && now < self.next_check;
        is_asked && is_time && !self.pin.owners(&host.settings).ignore_waves
    }

    pub(super) fn paced(&self, action: Action, now: Time) -> Action {
        match action {
            Action::Run(_) | Action::Set(_) => self.commands.paced(action, now),
            other => other,
        }
    }

    pub(super) fn note_host(&mut self, host: &Host) {
        let lock = self.pin.owners(&host.settings).version_lock;
        let report = &mut self.facts.report;
        report.flavor = one_line(&format!("{}/{}", host.os.variant_id, host.os.arch));
        report.version_lock = (lock != "latest").then(|| one_line(&lock));
        report.chosen.take_if(|chosen| *chosen == host.os.version_id);
        self.facts.running = host.os.version_id.to_string();
    }

    /// Takes in the result of a refresh, whatever it was run for.
    pub(super) fn refreshed(
        &mut self,
        result: Result<(), String>,
        status: &Status,
        order: Option<&Order>,
        timing: Timing,
        now: Time,
    ) {
        let report = &mut self.facts.report;
        match (self.pin.borrowed(), &result) {
            (None, Ok(())) => {
                let before = report.clone();
                report.available = status.available_updates.iter().take(MOST_VERSIONS).cloned().collect();
                (report.chosen, report.check_error) = (status.chosen().cloned(), None);
                if *report != before || report.checked_at.is_none_or(|checked| checked + FRESHNESS <= now) {
                    report.checked_at = Some(now);
                }
                self.next_check = now + timing.check_interval;
            }
            (None, Err(error)) => {
                (report.check_error, self.next_check) = (Some(error.clone()), now + timing.check_interval)
            }
            (Some(saved), _) if saved.ours.version_lock == saved.theirs.version_lock => {
                if result.is_ok() {
                    let held = status.available_updates.iter().filter(|version| !report.available.contains(version));
                    report.held_by_waves = held.take(MOST_VERSIONS).cloned().collect();
                }
                self.next_look_past_waves = now + timing.check_interval.times(CHECKS_FOR_EACH_LOOK);
            }
            (Some(_), _) => {}
        }

        let Some(order) = order.filter(|_| result.is_ok()) else { return };
        if self.commit().is_some() {
            return self.checked_after_commit(status, order, now);
        }
        let Some(attempt) = self.attempt.as_mut().filter(|attempt| !attempt.verified) else { return };
        attempt.verified = status.chosen() == Some(&order.version);
        // A host that has yet to apply a pin lists the version, unless waves hide it.
        let is_withdrawn = !order.ignore_waves && !status.available_updates.contains(&order.version);
        if !attempt.verified && !is_withdrawn && (order.pin || self.pin.borrowed().is_some()) {
            self.commands.pause(now);
        } else if !attempt.verified {
            self.fail(Failure::new(Cause::Superseded, format!("the host no longer chooses {}", order.version)));
        }
    }
}
