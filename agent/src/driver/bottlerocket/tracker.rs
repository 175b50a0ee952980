//! Follows the agent's update commands, which the host runs in the background and says nothing of until they end.
//!
//! The host's answers and its update status go in. Results, counts of tries and a backoff come out.

use models::{
    text::one_line,
    time::{Span, Time},
};

use super::command::Command;
use crate::{
    driver::HostError,
    host::{Status, UpdateCommand},
};

/// How often an attempt may refresh. This many tries outlast the delay with which the host applies new settings.
pub(super) const REFRESH_TRIES: u8 = 5;
/// How often an attempt may download.
pub(super) const PREPARE_TRIES: u8 = 2;
/// How often an attempt may activate an image, or deactivate somebody else's.
pub(super) const ACTIVATION_TRIES: u8 = 3;

/// The host rewrites its configuration files shortly after a change of settings, and gives no sign when it has.
const APPLY_DELAY: Span = Span::millis(500);
/// The backoff after somebody else's command held the host's lock.
const BUSY_BACKOFF: Span = Span::millis(100);
/// The backoff after a first failure. Each further failure doubles it, up to `MOST_DOUBLINGS` times.
const FIRST_BACKOFF: Span = Span::millis(250);
const MOST_DOUBLINGS: u8 = 7;
/// How long a report waits for a check for updates to end.
const QUICK_CHECK: Span = Span::seconds(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct CommandTracker {
    /// The agent's command whose result has yet to be seen.
    running: Option<UpdateCommand>,
    /// The timestamp of the host's most recent command, when its status was last read.
    last_timestamp: Option<String>,
    /// When the host was first seen busy, if it still is.
    busy_since: Option<Time>,
    /// How often each command has been run for the current attempt, indexed by [`UpdateCommand`].
    tries: [u8; 4],
    failures: Option<FailureStreak>,
    backoff_until: Time,
}

/// Failures in a row, of any command or change of settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct FailureStreak {
    count: u8,
    first_at: Time,
    last_at: Time,
    last_error: String,
}

/// One of the agent's commands that has ended.
pub(super) struct Finished {
    pub command: UpdateCommand,
    pub result: Result<(), String>,
}

impl CommandTracker {
    pub fn tries(&self, command: UpdateCommand) -> u8 {
        self.tries[command as usize]
    }

    /// The number of failures in a row.
    pub fn failures(&self) -> u8 {
        self.failures.as_ref().map_or(0, |streak| streak.count)
    }

    /// The error of the last failure, unless a command has succeeded since.
    pub fn last_error(&self) -> Option<&str> {
        self.failures.as_ref().map(|streak| streak.last_error.as_str())
    }

    /// Whether two failures are at least `span` apart, with no success between them.
    pub fn has_failed_for(&self, span: Span) -> bool {
        self.failures.as_ref().is_some_and(|streak| streak.first_at + span <= streak.last_at)
    }

    /// Forgets the tries and the failures. A backoff that has begun still runs out.
    pub fn reset_tries(&mut self) {
        self.tries = Default::default();
        self.failures = None;
    }

    pub fn backoff_until(&self) -> Time {
        self.backoff_until
    }

    /// Delays the next command by as long as the host takes to apply a change of settings.
    pub fn back_off(&mut self, now: Time) {
        self.backoff_until = now + APPLY_DELAY;
    }

    /// The time that `command` has to wait for, if any. Only commands to the host back off.
    pub fn delay_for(&self, command: &Command, now: Time) -> Option<Time> {
        let goes_to_host = matches!(command, Command::Run(_) | Command::Set(_));
        if goes_to_host && now < self.backoff_until { Some(self.backoff_until) } else { None }
    }

    /// Takes in the host's answer to a request to start `command`.
    pub fn record_start(&mut self, command: UpdateCommand, answer: Result<(), HostError>, now: Time) {
        if answer != Err(HostError::Busy) {
            self.tries[command as usize] = self.tries(command).saturating_add(1);
        }
        match answer {
            // If the answer was lost, the status will show whether the command ran.
            Ok(()) | Err(HostError::NoAnswer(_)) => self.running = Some(command),
            Err(HostError::Busy) => self.backoff_until = now + BUSY_BACKOFF,
            Err(error) => self.record_failure(error.to_string(), now),
        }
    }

    /// Takes in the host's answer to a change of settings.
    pub fn record_settings_change(&mut self, answer: Result<(), HostError>, now: Time) {
        match answer {
            Ok(()) => self.back_off(now),
            Err(error) => self.record_failure(error.to_string(), now),
        }
    }

    /// Notes that a command holds the host's lock, and returns when the host was first seen busy.
    pub fn record_busy(&mut self, now: Time) -> Time {
        *self.busy_since.get_or_insert(now)
    }

    /// When to observe a busy host again.
    pub fn next_poll(&self, now: Time) -> Time {
        // The delay is a twentieth of the time so far, so a quick refresh and a long download lose the same share.
        let busy_since = self.busy_since.unwrap_or(now);
        let busy_millis = Span::between(busy_since, now).duration().as_millis() as u64;
        now + Span::millis((busy_millis / 20).clamp(25, 2000))
    }

    /// Whether the host has only just begun a check for updates that the agent asked for.
    pub fn is_checking(&self, now: Time) -> bool {
        let has_just_begun = self.busy_since.is_some_and(|since| now < since + QUICK_CHECK);
        self.running == Some(UpdateCommand::Refresh) && has_just_begun
    }

    /// Takes in the status of a host that is not busy, and returns the agent's command if one has ended.
    ///
    /// The host keeps only its most recent result. If somebody else's command has replaced it, nothing is returned.
    pub fn poll_result(&mut self, status: &Status, now: Time) -> Option<Finished> {
        self.busy_since = None;
        let most_recent = status.most_recent_command.as_ref();
        let timestamp = most_recent.map(|ended| ended.timestamp.clone());
        let is_new = timestamp != self.last_timestamp;
        self.last_timestamp = timestamp;

        let command = self.running.take()?;
        let result = match most_recent.filter(|_| is_new) {
            None => Err(format!("the host's {} ended without a result", command.name())),
            Some(ended) if !ended.is(command) => return None,
            Some(ended) if ended.succeeded() => Ok(()),
            Some(ended) => Err(one_line(&format!("the host's {} failed: {}", command.name(), ended.stderr()))),
        };
        match &result {
            Ok(()) => self.failures = None,
            Err(error) => self.record_failure(error.clone(), now),
        }
        Some(Finished { command, result })
    }

    fn record_failure(&mut self, error: String, now: Time) {
        let earlier_failures = self.failures();
        self.backoff_until = now + FIRST_BACKOFF.times(1 << earlier_failures.min(MOST_DOUBLINGS));

        let first_at = self.failures.as_ref().map_or(now, |streak| streak.first_at);
        let count = earlier_failures.saturating_add(1);
        self.failures = Some(FailureStreak { count, first_at, last_at: now, last_error: error });
    }
}
