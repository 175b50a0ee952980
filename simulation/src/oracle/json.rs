//! Reads single fields of policies and chart values. A JSON value goes in, and a count, a duration, a version or a time
//! comes out. The oracles parse these themselves, so that they share no mistake with the operator.

use chrono::{NaiveDate, NaiveTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use semver::Version;
use serde_json::Value;

use super::timeline::Time;

/// The items of an array. Any other value has none.
pub(super) fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Reads a count, a percentage of `total` or `unlimited` as a number of nodes.
pub(super) fn node_count(value: &Value, total: usize) -> Option<usize> {
    let Some(text) = value.as_str() else {
        return value.as_u64().map(|count| count as usize);
    };
    let percent = text.strip_suffix('%').and_then(|digits| digits.parse::<usize>().ok());
    match percent {
        Some(0) => Some(0),
        Some(percent) => Some((total * percent / 100).max(1)),
        None => Some(text.parse().unwrap_or(usize::MAX)),
    }
}

pub(super) fn duration(value: &Value) -> Option<TimeDelta> {
    let duration = humantime::parse_duration(value.as_str()?).ok()?;
    TimeDelta::from_std(duration).ok()
}

pub(super) fn version(value: &Value) -> Option<Version> {
    value.as_str()?.trim_start_matches('v').parse().ok()
}

/// Reads a `from`: a time, or a date that stands for the start of that day.
pub(super) fn start_time(value: &Value, zone: Tz) -> Option<Time> {
    let text = value.as_str()?;
    match text.parse::<NaiveDate>() {
        Ok(date) => start_of_day(date, zone),
        Err(_) => text.parse().ok(),
    }
}

/// Reads an `until`: a time, or a date that stands for the end of that day.
pub(super) fn end_time(value: &Value, zone: Tz) -> Option<Time> {
    let text = value.as_str()?;
    match text.parse::<NaiveDate>() {
        Ok(date) => start_of_day(date + TimeDelta::days(1), zone),
        Err(_) => text.parse().ok(),
    }
}

fn start_of_day(date: NaiveDate, zone: Tz) -> Option<Time> {
    let midnight = zone.from_local_datetime(&date.and_time(NaiveTime::MIN)).earliest()?;
    Some(midnight.to_utc())
}
