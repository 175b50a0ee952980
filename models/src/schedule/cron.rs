//! Cron expressions, in the two dialects that users write.
//!
//! The text of an expression goes in, and the wall-clock times that match it come out.

use std::str::FromStr;

use chrono::{NaiveDateTime, TimeDelta, Timelike};

use super::weekdays;
use crate::text::BadValue;

const MINUTES_PER_DAY: i64 = 24 * 60;

/// A parsed cron expression, which is a set of wall-clock times in no particular time zone.
///
/// Six or seven fields are the dialect of Brupop 1.4: the seconds come first, an optional year comes last, and Sunday
/// is 1. Five fields are ordinary cron: Sunday is 0 or 7, and a day counts if it matches either the day of the month or
/// the weekday.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron {
    /// A time matches the expression if it matches any of these.
    alternatives: Vec<::cron::Schedule>,
    /// Whether the expression has a field for the seconds, and that field is `*`.
    every_second: bool,
}

impl Cron {
    /// Whether the expression describes periods of time, rather than moments.
    pub fn is_window(&self) -> bool {
        self.every_second
    }

    /// Whether every time matches the expression, as with the default schedule of Brupop 1.4.
    pub fn is_always(&self) -> bool {
        let has_only_stars = |cron: &::cron::Schedule| cron.source().split_whitespace().all(|field| field == "*");
        self.every_second && self.alternatives.iter().all(has_only_stars)
    }

    /// Whether `time` matches the expression.
    pub(super) fn includes(&self, time: NaiveDateTime) -> bool {
        self.alternatives.iter().any(|cron| cron.includes(time.and_utc()))
    }

    /// The first match that is strictly later than `time`.
    pub(super) fn after(&self, time: NaiveDateTime) -> Option<NaiveDateTime> {
        let time = time.with_nanosecond(0)?.and_utc();
        let next = self.alternatives.iter().filter_map(|cron| cron.after(&time).next()).min()?;
        Some(next.naive_utc())
    }

    /// The first whole minute after `time` that does not match. The search ends a day later, and returns that minute.
    pub(super) fn first_mismatch_after(&self, time: NaiveDateTime) -> NaiveDateTime {
        let start = time.with_second(0).and_then(|time| time.with_nanosecond(0)).unwrap_or(time);
        for minutes in 1..MINUTES_PER_DAY {
            let minute = start + TimeDelta::minutes(minutes);
            if !self.includes(minute) {
                return minute;
            }
        }
        start + TimeDelta::days(1)
    }
}

impl FromStr for Cron {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |problem: &str| BadValue::new(text, problem, r#""0 2 * * Sat" or "* * 10-12 * * Mon *""#);
        let fields: Vec<&str> = text.split_whitespace().collect();
        let expressions = match fields.len() {
            1 if fields[0].starts_with('@') => vec![fields[0].to_owned()],
            5 => translate_five_fields(&fields).ok_or_else(|| bad("has a bad weekday"))?,
            6 | 7 => vec![fields.join(" ")],
            _ => return Err(bad("is not a cron expression of five, six or seven fields")),
        };

        let mut alternatives = Vec::new();
        for expression in expressions {
            let schedule = expression.parse::<::cron::Schedule>().map_err(|error| bad(&describe_error(&error)))?;
            alternatives.push(schedule);
        }
        let has_seconds = fields.len() > 5;
        Ok(Self { alternatives, every_second: has_seconds && fields[0] == "*" })
    }
}

/// Translates ordinary cron into the six-field expressions that the `cron` library reads. Returns `None` if the weekday
/// is invalid.
fn translate_five_fields(fields: &[&str]) -> Option<Vec<String>> {
    let &[minute, hour, day, month, weekday] = fields else { return None };
    let weekday_names = weekdays::to_names(weekday)?;
    let expression = |day: &str, weekday: &str| format!("0 {minute} {hour} {day} {month} {weekday}");
    if day.starts_with(['*', '?']) || weekday.starts_with(['*', '?']) {
        return Some(vec![expression(day, &weekday_names)]);
    }
    // Ordinary cron matches either the day or the weekday, but the library demands both. So each gets an expression.
    Some(vec![expression(day, "*"), expression("*", &weekday_names)])
}

/// Words an error of the `cron` library to follow the expression.
fn describe_error(error: &::cron::error::Error) -> String {
    // The first two lines of the library's text are the expression and a caret beneath it.
    let text = error.to_string();
    let cause = text.lines().skip(2).collect::<Vec<_>>().join(" ");
    if cause.is_empty() {
        return "is not a valid cron expression".to_owned();
    }
    format!("is not a valid cron expression ({cause})")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// The next firings after Thursday, 1 January 2026.
    fn firings(cron: &str, count: usize) -> Vec<String> {
        let cron: Cron = cron.parse().unwrap();
        let start = "2026-01-01T00:00:00".parse().ok();
        let times = std::iter::successors(start, |time| cron.after(*time)).skip(1).take(count);
        times.map(|time| time.format("%a %d %H:%M").to_string()).collect()
    }

    #[test]
    fn each_dialect_keeps_its_own_weekday_numbers() {
        assert_eq!(firings("0 0 18 * * 1 *", 1), ["Sun 04 18:00"]);
        assert_eq!(firings("0 18 * * 1", 1), ["Mon 05 18:00"]);
        assert_eq!(firings("0 18 * * 0", 1), firings("0 18 * * 7", 1));
        assert_eq!(firings("0 18 * * 6-7", 3), ["Sat 03 18:00", "Sun 04 18:00", "Sat 10 18:00"]);
    }

    #[test]
    fn five_fields_match_the_day_or_the_weekday_and_six_fields_need_both() {
        assert_eq!(firings("0 2 2 * Mon", 2), ["Fri 02 02:00", "Mon 05 02:00"]);
        assert_eq!(firings("0 0 2 2 * Mon", 1), ["Mon 02 02:00"]);
    }

    #[test]
    fn only_a_star_for_the_seconds_makes_a_window() {
        let is_window = |text: &str| text.parse::<Cron>().unwrap().is_window();
        assert!(is_window("* * 10-12 * * Mon *"));
        assert!(!is_window("0 0 18 * * Mon,Wed *"));
        assert!(!is_window("* * * * *"));
        assert!(!is_window("@daily"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_expression_is_refused_or_its_firings_match_it(
            text in "((\\*|[0-9]{1,2}|Mon|[0-7]-[0-9]|\\*/[0-9]) ){4,7}",
        ) {
            let start = "2026-01-01T00:00:00".parse().unwrap();
            match text.parse::<Cron>() {
                Ok(cron) => prop_assert!(cron.after(start).is_none_or(|next| next > start && cron.includes(next))),
                Err(bad) => prop_assert_eq!(bad.value, text),
            }
        }
    }
}
