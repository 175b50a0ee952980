//! One maintenance window or trigger. A time zone and a time go in, and when the window opens or closes comes out.

use chrono::{NaiveTime, Offset, TimeDelta, TimeZone, Timelike};
use chrono_tz::Tz;

use super::{
    cron::Cron,
    time_zone::{instant, wall_clock},
    weekdays,
};
use crate::{
    text::BadValue,
    time::{Span, Time},
};

/// A recurring time at which updates may start. A firing is a moment that matches the cron expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Window {
    /// A window that opens at each firing and stays open for the given elapsed time, even if the clocks change
    /// meanwhile.
    Lasting(Cron, Span),
    /// A window that is open while the wall clock matches the expression.
    Matching(Cron),
    /// A trigger. Each firing opens it for the nodes that are waiting at that moment, and it does not close by itself.
    Trigger(Cron),
}

impl Window {
    /// The window that a cron expression and an optional duration describe.
    pub fn from_cron(cron: Cron, duration: Option<Span>) -> Self {
        match duration {
            Some(duration) => Self::Lasting(cron, duration),
            None if cron.is_window() => Self::Matching(cron),
            None => Self::Trigger(cron),
        }
    }

    /// A window that opens at `start` on `days`, or on every day if `days` is empty.
    pub fn weekly(days: &[String], start: NaiveTime, duration: Span) -> Result<Self, BadValue> {
        let weekday_field = weekday_field(days)?;
        let expression = format!("{} {} {} * * {weekday_field}", start.second(), start.minute(), start.hour());
        Ok(Self::Lasting(expression.parse()?, duration))
    }

    pub(super) fn is_trigger(&self) -> bool {
        matches!(self, Self::Trigger(_))
    }

    /// The first instant from `time` on at which the window is open for a node that has waited since `waiting_since`.
    pub(super) fn next_open(&self, zone: Tz, waiting_since: Time, time: Time) -> Option<Time> {
        let opens = match self {
            Self::Lasting(cron, duration) => firing_after(cron, zone, time - duration.delta())?,
            Self::Matching(cron) if cron.includes(wall_clock(zone, time)) => time,
            Self::Matching(cron) => firing_after(cron, zone, time)?,
            Self::Trigger(cron) => firing_after(cron, zone, waiting_since)?,
        };
        Some(opens.max(time))
    }

    /// A time until which the window is sure to stay open. Returns `None` if the window is closed at `now`, or is a
    /// trigger.
    pub(super) fn open_until(&self, zone: Tz, now: Time) -> Option<Time> {
        match self {
            Self::Lasting(cron, duration) => {
                let opens = firing_after(cron, zone, now - duration.delta())?;
                if opens > now {
                    return None;
                }
                Some(opens + *duration)
            }
            Self::Matching(cron) => {
                let local = wall_clock(zone, now);
                if !cron.includes(local) {
                    return None;
                }
                let remaining = cron.first_mismatch_after(local) - local;
                Some(now + remaining)
            }
            Self::Trigger(_) => None,
        }
    }
}

/// Reads a time of day, with or without seconds and leading zeros.
pub fn time_of_day(text: &str) -> Result<NaiveTime, BadValue> {
    let formats = ["%H:%M:%S", "%H:%M"];
    let parsed = formats.iter().find_map(|format| NaiveTime::parse_from_str(text.trim(), format).ok());
    match parsed {
        // A leap second, as in `22:00:60`, is refused. Chrono accepts it, and stores it in the nanoseconds.
        Some(time) if time.nanosecond() == 0 => Ok(time),
        _ => Err(BadValue::new(text, "is not a time of day", "22:00:00")),
    }
}

/// Turns the `days` of a window into the weekday field of a cron expression.
fn weekday_field(days: &[String]) -> Result<String, BadValue> {
    if days.is_empty() {
        return Ok("*".to_owned());
    }
    let mut all_names = Vec::new();
    for day in days {
        // Numbers are refused, because the two dialects of cron number the weekdays differently.
        let has_number = day.contains(|c: char| c.is_ascii_digit());
        match weekdays::to_names(day) {
            Some(names) if !has_number => all_names.push(names),
            _ => return Err(BadValue::new(day, "is not a weekday or a range of them", "Sat or Mon-Fri")),
        }
    }
    Ok(all_names.join(","))
}

/// The first firing that is strictly later than `time`.
fn firing_after(cron: &Cron, zone: Tz, time: Time) -> Option<Time> {
    // Just after the clocks have jumped ahead, a firing at a skipped time may still be to come. So the search starts at
    // what the clocks would show without the jump, if that is earlier.
    let before_any_jump = time.naive_utc() - TimeDelta::hours(3);
    let earlier_offset = zone.offset_from_utc_datetime(&before_any_jump).fix();
    let mut local = wall_clock(zone, time).min(time.naive_utc() + earlier_offset);
    loop {
        local = cron.after(local)?;
        let firing = instant(zone, local);
        if firing > time {
            return Some(firing);
        }
    }
}
