//! One maintenance window or trigger.

use chrono::{NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone, Timelike};

use super::{Cron, Tz, cron::ordinary_weekdays, instant};
use crate::{
    text::BadValue,
    time::{Span, Time},
};

/// A recurring leave to start updates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Window {
    /// Opens at each firing, for so much elapsed time, whatever the clocks do meanwhile.
    Lasting(Cron, Span),
    /// Open while the wall clock matches.
    Matching(Cron),
    /// Each firing opens for the nodes that are waiting then, and does not close by itself.
    Trigger(Cron),
}

impl Window {
    /// A window given by a cron expression.
    pub fn from_cron(cron: Cron, duration: Option<Span>) -> Self {
        match duration {
            Some(duration) => Self::Lasting(cron, duration),
            None if cron.is_window() => Self::Matching(cron),
            None => Self::Trigger(cron),
        }
    }

    /// A window that opens at `start` on `days`, or on every day if there are none.
    pub fn weekly(days: &[String], start: NaiveTime, duration: Span) -> Result<Self, BadValue> {
        let names = days.iter().map(|day| {
            // Numbers are refused, since the two dialects of cron disagree about them.
            let named = ordinary_weekdays(day).filter(|_| !day.contains(|c: char| c.is_ascii_digit()));
            named.ok_or_else(|| BadValue::new(day, "is not a weekday or a range of them", "Sat or Mon-Fri"))
        });
        let names = if days.is_empty() { "*".to_owned() } else { names.collect::<Result<Vec<_>, _>>()?.join(",") };
        let cron = format!("{} {} {} * * {names}", start.second(), start.minute(), start.hour()).parse()?;
        Ok(Self::Lasting(cron, duration))
    }

    /// The first instant from `time` on at which it is open for a node that has waited since `since`.
    pub(super) fn next_open(&self, zone: Tz, since: Time, time: Time) -> Option<Time> {
        let firing = match self {
            Self::Lasting(cron, duration) => firing_after(cron, zone, time - duration.delta()),
            Self::Matching(cron) if cron.includes(wall_clock(zone, time)) => Some(time),
            Self::Matching(cron) => firing_after(cron, zone, time),
            Self::Trigger(cron) => firing_after(cron, zone, since),
        };
        firing.map(|firing| firing.max(time))
    }

    /// If it is open at `now`, a time until which it stays so.
    pub(super) fn closes(&self, zone: Tz, now: Time) -> Option<Time> {
        match self {
            Self::Lasting(cron, duration) => {
                let opened = firing_after(cron, zone, now - duration.delta()).filter(|opened| *opened <= now)?;
                Some(opened + *duration)
            }
            Self::Matching(cron) => {
                let local = wall_clock(zone, now);
                cron.includes(local).then(|| now + (cron.gap_after(local) - local))
            }
            Self::Trigger(_) => None,
        }
    }
}

/// Reads a time of day, with or without seconds and leading zeros.
pub fn time_of_day(text: &str) -> Result<NaiveTime, BadValue> {
    let parsed = ["%H:%M:%S", "%H:%M"].iter().find_map(|format| NaiveTime::parse_from_str(text.trim(), format).ok());
    // The library takes a sixtieth second.
    parsed.filter(|time| time.nanosecond() == 0).ok_or_else(|| BadValue::new(text, "is not a time of day", "22:00:00"))
}

fn wall_clock(zone: Tz, time: Time) -> NaiveDateTime {
    time.with_timezone(&zone).naive_local()
}

/// The first firing that is strictly later than `time`.
fn firing_after(cron: &Cron, zone: Tz, time: Time) -> Option<Time> {
    // Just after the clocks have jumped ahead, a firing at a skipped time may still be to come.
    let offset_before = zone.offset_from_utc_datetime(&(time.naive_utc() - TimeDelta::hours(3))).fix();
    let start = wall_clock(zone, time).min(time.naive_utc() + offset_before);
    let firings = std::iter::successors(cron.after(start), |local| cron.after(*local));
    firings.map(|local| instant(zone, local)).find(|firing| *firing > time)
}
