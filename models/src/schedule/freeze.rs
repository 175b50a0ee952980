//! Stretches of time in which nothing starts.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

use super::{Tz, instant};
use crate::{
    text::{BadValue, one_line},
    time::Time,
};

/// A stretch of time in which nothing starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Freeze {
    /// Its first instant.
    pub from: Time,
    /// The first instant after it.
    pub until: Time,
    /// Why, for the status.
    pub reason: String,
}

impl Freeze {
    /// Reads a freeze. Its ends are dates or times, in `zone` unless they name an offset. A date as `until` is
    /// frozen to its end: of the two readings that is the one that reboots nothing by surprise.
    pub fn parse(from: &str, until: &str, reason: &str, zone: Tz) -> Result<Self, BadValue> {
        let freeze = Self { from: moment(from, zone, 0)?, until: moment(until, zone, 1)?, reason: one_line(reason) };
        if freeze.until <= freeze.from {
            return Err(BadValue::new(until, format!("is not after {from:?}"), "from: 2026-12-20, until: 2027-01-04"));
        }
        Ok(freeze)
    }

    /// Reads one date or time, as for `until`.
    pub fn parse_end(text: &str, zone: Tz) -> Result<Time, BadValue> {
        moment(text, zone, 1)
    }
}

fn moment(text: &str, zone: Tz, days_after_a_date: u64) -> Result<Time, BadValue> {
    let trimmed = text.trim().replacen(' ', "T", 1);
    let local = || {
        let midnight = trimmed.parse::<NaiveDate>().ok().and_then(|date| {
            Some(date.checked_add_days(chrono::Days::new(days_after_a_date))?.and_time(NaiveTime::MIN))
        });
        let timed = |format| NaiveDateTime::parse_from_str(&trimmed, format).ok();
        midnight.or_else(|| timed("%Y-%m-%dT%H:%M:%S")).or_else(|| timed("%Y-%m-%dT%H:%M"))
    };
    let four_digit_year = trimmed.find('-') == Some(4) && trimmed.starts_with(|c: char| c.is_ascii_digit());
    let time = four_digit_year.then(|| trimmed.parse().ok().or_else(|| Some(instant(zone, local()?)))).flatten();
    time.ok_or_else(|| BadValue::new(text, "is not a date or a time", "2026-12-20 or 2026-12-20T18:00:00Z"))
}
