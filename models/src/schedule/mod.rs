//! When updates may start: windows, triggers and freezes, in a time zone.

mod cron;
mod freeze;
mod window;

pub use chrono_tz::Tz;
pub use cron::Cron;
pub use freeze::Freeze;
pub use window::{Window, time_of_day};

use chrono::{NaiveDateTime, Offset, TimeDelta, TimeZone};

use crate::{text::BadValue, time::Time};

/// When updates may start. The default is always.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// The zone of the windows.
    pub zone: Tz,
    /// Any one of them will do. With none, any time will.
    pub windows: Vec<Window>,
    /// They win over windows.
    pub freezes: Vec<Freeze>,
}

/// Whether a schedule lets an update start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opening<'a> {
    /// It does.
    Open {
        /// When to ask again, if ever.
        until: Option<Time>,
    },
    /// No window is open.
    Closed {
        /// When one next is, outside all freezes; none if that never happens.
        opens: Option<Time>,
    },
    /// A freeze is in force.
    Frozen {
        /// The freeze.
        freeze: &'a Freeze,
        /// As for `Closed`.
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
        let closings = self.windows.iter().filter_map(|window| window.closes(self.zone, now)).max();
        let freezings = self.freezes.iter().map(|freeze| freeze.from).filter(|from| *from > now);
        Opening::Open { until: freezings.chain(closings).min() }
    }

    /// Whether the answer depends on how long a node has waited.
    pub fn has_trigger(&self) -> bool {
        self.windows.iter().any(|window| matches!(window, Window::Trigger(_)))
    }

    /// The first firing of a trigger after `since` that no freeze has spent by `now`. It may be still to come.
    pub fn next_firing(&self, since: Time, now: Time) -> Option<Time> {
        let since = self.unspent_since(since, self.freeze_at(now).map_or(now, |freeze| freeze.until));
        let triggers = self.windows.iter().filter(|window| matches!(window, Window::Trigger(_)));
        triggers.filter_map(|trigger| trigger.next_open(self.zone, since, since)).min()
    }

    /// The freeze that is in force at `time`.
    pub fn freeze_at(&self, time: Time) -> Option<&Freeze> {
        self.freezes.iter().filter(|freeze| (freeze.from..freeze.until).contains(&time)).max_by_key(|f| f.until)
    }

    /// A freeze spends the triggers that fired before its end. Otherwise the nodes would all start the moment that it
    /// lifts, at an hour that nobody chose.
    fn unspent_since(&self, since: Time, time: Time) -> Time {
        let thawed = self.freezes.iter().map(|freeze| freeze.until).filter(|until| *until <= time);
        thawed.map(|until| until - TimeDelta::seconds(1)).fold(since, Time::max)
    }

    fn next_open(&self, waiting_since: Time, now: Time) -> Option<Time> {
        let mut time = now;
        loop {
            let since = self.unspent_since(waiting_since, time);
            if !self.windows.is_empty() {
                time = self.windows.iter().filter_map(|window| window.next_open(self.zone, since, time)).min()?;
            }
            match self.freeze_at(time) {
                Some(freeze) => time = freeze.until,
                // A freeze until 9999-12-31 means "for good", and Kubernetes cannot store a later time.
                None => return Some(time).filter(|time| chrono::Datelike::year(time) < 9999),
            }
        }
    }
}

/// Reads the name of an IANA time zone, in any letter case.
pub fn zone(name: &str) -> Result<Tz, BadValue> {
    Tz::from_str_insensitive(name.trim()).map_err(|_| BadValue::new(name, "is not an IANA time zone", "Europe/Paris"))
}

/// The instant of a wall-clock time. One that happens twice is the first; one that the clocks skip comes as much
/// later as they jump.
fn instant(zone: Tz, local: NaiveDateTime) -> Time {
    match zone.from_local_datetime(&local).earliest() {
        Some(time) => time.to_utc(),
        None => (local - zone.offset_from_utc_datetime(&(local - TimeDelta::days(1))).fix()).and_utc(),
    }
}

#[cfg(test)]
mod tests;
