//! Periods in which no update starts. Two dates or times go in, as a user wrote them, and a [`Freeze`] comes out.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use chrono_tz::Tz;

use super::time_zone::instant;
use crate::{
    text::{BadValue, one_line},
    time::Time,
};

/// A period in which no update starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Freeze {
    /// The first instant of the freeze.
    pub from: Time,
    /// The first instant after the freeze.
    pub until: Time,
    /// The user's reason for the freeze, which is shown in the status of the nodes that wait.
    pub reason: String,
}

impl Freeze {
    /// Reads a freeze. `from` and `until` are dates or times, in `zone` unless they name an offset.
    ///
    /// If `until` is a date, that whole day is frozen, because this is the reading that reboots no node by surprise.
    pub fn parse(from: &str, until: &str, reason: &str, zone: Tz) -> Result<Self, BadValue> {
        let start = parse_instant(from, zone, DateMeans::StartOfDay)?;
        let end = parse_instant(until, zone, DateMeans::EndOfDay)?;
        if end <= start {
            return Err(BadValue::new(until, format!("is not after {from:?}"), "from: 2026-12-20, until: 2027-01-04"));
        }
        Ok(Self { from: start, until: end, reason: one_line(reason) })
    }

    /// Reads a date or a time as the end of a period, in the way that [`Self::parse`] reads `until`.
    pub fn parse_end(text: &str, zone: Tz) -> Result<Time, BadValue> {
        parse_instant(text, zone, DateMeans::EndOfDay)
    }
}

/// Which instant a date with no time of day stands for.
#[derive(Clone, Copy)]
enum DateMeans {
    StartOfDay,
    EndOfDay,
}

fn parse_instant(text: &str, zone: Tz, date_means: DateMeans) -> Result<Time, BadValue> {
    let bad = || BadValue::new(text, "is not a date or a time", "2026-12-20 or 2026-12-20T18:00:00Z");
    let normalized = text.trim().replacen(' ', "T", 1);

    // The year must have four digits, because chrono would read `26-12-20` as a day in the year 26.
    let has_four_digit_year = normalized.find('-') == Some(4) && normalized.starts_with(|c: char| c.is_ascii_digit());
    if !has_four_digit_year {
        return Err(bad());
    }
    if let Ok(time_with_offset) = normalized.parse::<Time>() {
        return Ok(time_with_offset);
    }
    let local = parse_wall_clock(&normalized, date_means).ok_or_else(bad)?;
    Ok(instant(zone, local))
}

/// Reads a date, or a date and a time of day, that names no offset.
fn parse_wall_clock(text: &str, date_means: DateMeans) -> Option<NaiveDateTime> {
    if let Ok(date) = text.parse::<NaiveDate>() {
        let day = match date_means {
            DateMeans::StartOfDay => date,
            DateMeans::EndOfDay => date.succ_opt()?,
        };
        return Some(day.and_time(NaiveTime::MIN));
    }
    let formats = ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M"];
    formats.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
}
