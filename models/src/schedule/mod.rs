//! When updates may start: windows, triggers and freezes, in a time zone.
//!
//! A [`Schedule`], the time, and how long a node has waited go in. An [`Opening`] comes out, which says whether the
//! node may start its update and when that changes.

mod cron;
mod freeze;
mod time_zone;
mod weekdays;
mod window;

pub use chrono_tz::Tz;
pub use cron::Cron;
pub use freeze::Freeze;
pub use time_zone::zone;
pub use window::{Window, time_of_day};

use chrono::{Datelike, TimeDelta};

use crate::time::Time;

/// An opening in this year or later counts as never. Users write a freeze until 9999-12-31 to mean "for ever", and
/// Kubernetes cannot store a later time.
const YEAR_OF_NEVER: i32 = 9999;

/// When updates may start. The default allows any time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// The time zone of the windows.
    pub zone: Tz,
    /// An update may start while any of these windows is open. If there are none, it may start at any time.
    pub windows: Vec<Window>,
    /// No update starts during a freeze, even in an open window.
    pub freezes: Vec<Freeze>,
}

/// Whether a schedule lets an update start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opening<'a> {
    /// An update may start.
    Open {
        /// When the answer may change, or `None` if it never does.
        until: Option<Time>,
    },
    /// No window is open.
    Closed {
        /// When a window is next open outside all freezes, or `None` if that never happens.
        opens: Option<Time>,
    },
    /// A freeze is in force.
    Frozen {
        /// The freeze in force. Of several, this is the one that ends last.
        freeze: &'a Freeze,
        /// When a window is next open outside all freezes, or `None` if that never happens.
        opens: Option<Time>,
    },
}

impl Schedule {
    /// Whether a node that has waited since `waiting_since` may start at `now`. A trigger opens for the nodes that
    /// were waiting when it fired, and stays open for them.
    pub fn opening(&self, waiting_since: Time, now: Time) -> Opening<'_> {
        let opens = self.next_open(waiting_since, now);
        if let Some(freeze) = self.freeze_at(now) {
            return Opening::Frozen { freeze, opens };
        }
        if opens != Some(now) {
            return Opening::Closed { opens };
        }
        let last_window_closes = self.windows.iter().filter_map(|window| window.open_until(self.zone, now)).max();
        let next_freeze_begins = self.freezes.iter().map(|freeze| freeze.from).filter(|from| *from > now).min();
        let until = [next_freeze_begins, last_window_closes].into_iter().flatten().min();
        Opening::Open { until }
    }

    /// Whether the schedule has a trigger. Only then does [`Self::opening`] depend on how long a node has waited.
    pub fn has_trigger(&self) -> bool {
        self.windows.iter().any(Window::is_trigger)
    }

    /// The first firing of a trigger after `since` that no freeze has cancelled by `now`. The firing may be in the
    /// future.
    pub fn next_firing(&self, since: Time, now: Time) -> Option<Time> {
        let unfrozen_at = match self.freeze_at(now) {
            Some(freeze) => freeze.until,
            None => now,
        };
        let since = self.firings_count_after(since, unfrozen_at);
        let triggers = self.windows.iter().filter(|window| window.is_trigger());
        triggers.filter_map(|trigger| trigger.next_open(self.zone, since, since)).min()
    }

    /// The freeze that is in force at `time`. Of several, this is the one that ends last.
    pub fn freeze_at(&self, time: Time) -> Option<&Freeze> {
        let in_force = self.freezes.iter().filter(|freeze| (freeze.from..freeze.until).contains(&time));
        in_force.max_by_key(|freeze| freeze.until)
    }

    /// The time after which a trigger must fire in order to count, at `time`, for a node that has waited since
    /// `waiting_since`.
    ///
    /// A freeze cancels the firings that came before its end. Otherwise the nodes would all start the moment that the
    /// freeze ends, at an hour that nobody chose.
    fn firings_count_after(&self, waiting_since: Time, time: Time) -> Time {
        let mut count_after = waiting_since;
        for freeze in &self.freezes {
            if freeze.until <= time {
                // One second is subtracted so that a firing at the very end of the freeze counts.
                count_after = count_after.max(freeze.until - TimeDelta::seconds(1));
            }
        }
        count_after
    }

    /// The first instant from `now` on at which a window is open and no freeze is in force.
    fn next_open(&self, waiting_since: Time, now: Time) -> Option<Time> {
        let mut time = now;
        loop {
            let since = self.firings_count_after(waiting_since, time);
            if !self.windows.is_empty() {
                time = self.windows.iter().filter_map(|window| window.next_open(self.zone, since, time)).min()?;
            }
            match self.freeze_at(time) {
                Some(freeze) => time = freeze.until,
                None if time.year() < YEAR_OF_NEVER => return Some(time),
                None => return None,
            }
        }
    }
}

#[cfg(test)]
mod tests;
