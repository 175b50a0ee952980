//! The host's commands run in the background, and say nothing until they end. This keeps track of ours.

use models::{
    text::one_line,
    time::{Span, Time},
};

use super::Action;
use crate::host::{Command, HostError, Status};

/// The host rewrites its configuration files shortly after a change of settings, and gives no sign when it has.
const APPLY_DELAY: Span = Span::millis(500);
const QUICK_CHECK: Span = Span::seconds(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Commands {
    running: Option<Command>,
    /// The timestamp of the command that had ended last when the status was last read.
    last_ended: Option<String>,
    busy_since: Option<Time>,
    /// How often each command has been run for the present attempt.
    tries: [u8; 4],
    /// Failures in a row, of anything.
    failures: u8,
    /// When the first and the last of them were.
    failing: Option<(Time, Time)>,
    last_error: Option<String>,
    quiet_until: Time,
}

impl Commands {
    /// Does `action`, unless the last one was too recent.
    pub fn paced(&self, action: Action, now: Time) -> Action {
        if now < self.quiet_until { Action::Wait(self.quiet_until) } else { action }
    }

    pub fn tries(&self, command: Command) -> u8 {
        self.tries[command as usize]
    }

    pub fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }

    pub fn failures(&self) -> u8 {
        self.failures
    }

    /// Whether nothing has succeeded between two failures that are so far apart.
    pub fn has_failed_for(&self, span: Span) -> bool {
        self.failing.is_some_and(|(first, last)| first + span <= last)
    }

    pub fn forget_tries(&mut self) {
        self.tries = Default::default();
        self.forget_failures();
    }

    fn forget_failures(&mut self) {
        self.failures = 0;
        self.failing = None;
        self.last_error = None;
    }

    pub fn started(&mut self, command: Command, result: Result<(), HostError>, now: Time) {
        if result != Err(HostError::Busy) {
            self.tries[command as usize] = self.tries(command).saturating_add(1);
        }
        match result {
            // If the answer was lost, the status will show whether the command ran.
            Ok(()) | Err(HostError::NoAnswer(_)) => self.running = Some(command),
            Err(HostError::Busy) => self.quiet_until = now + Span::millis(100),
            Err(error) => self.failed(error.to_string(), now),
        }
    }

    pub fn settings_written(&mut self, result: Result<(), HostError>, now: Time) {
        match result {
            Ok(()) => self.quiet_until = now + APPLY_DELAY,
            Err(error) => self.failed(error.to_string(), now),
        }
    }

    /// Whether the host has only just begun a check for updates of ours.
    pub fn is_checking(&self, now: Time) -> bool {
        self.running == Some(Command::Refresh) && self.busy_since.is_some_and(|since| now < since + QUICK_CHECK)
    }

    /// Notes that the lock is held, and returns since when.
    pub fn busy(&mut self, now: Time) -> Time {
        *self.busy_since.get_or_insert(now)
    }

    /// Takes in a status, and returns how our command ended, if one has and nobody overwrote its result.
    pub fn settle(&mut self, status: &Status, now: Time) -> Option<(Command, Result<(), String>)> {
        self.busy_since = None;
        let last = status.most_recent_command.as_ref();
        let before = std::mem::replace(&mut self.last_ended, last.map(|last| last.timestamp.clone()));
        let command = self.running.take()?;
        let result = match last.filter(|_| self.last_ended != before) {
            None => Err(format!("the host's {} ended without a result", command.name())),
            Some(last) if !last.is(command) => return None,
            Some(last) if last.succeeded() => Ok(()),
            Some(last) => Err(one_line(&format!("the host's {} failed: {}", command.name(), last.stderr()))),
        };
        match &result {
            Ok(()) => self.forget_failures(),
            Err(error) => self.failed(error.clone(), now),
        }
        Some((command, result))
    }

    /// Waits a little before the next command, as after a change of settings.
    pub fn pause(&mut self, now: Time) {
        self.quiet_until = now + APPLY_DELAY;
    }

    fn failed(&mut self, error: String, now: Time) {
        self.quiet_until = now + Span::millis(250).times(1 << self.failures.min(7));
        self.failures = self.failures.saturating_add(1);
        self.failing = Some((self.failing.map_or(now, |(first, _)| first), now));
        self.last_error = Some(error);
    }
}
