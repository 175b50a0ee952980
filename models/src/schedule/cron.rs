//! Cron expressions, in the two dialects that people write.

use std::str::FromStr;

use chrono::{NaiveDateTime, TimeDelta, Timelike};

use crate::text::BadValue;

const WEEKDAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];

/// A set of wall-clock times, in no zone.
///
/// Six or seven fields are Brupop's dialect: seconds first, an optional year last, and Sunday is 1. Five fields are
/// ordinary cron: Sunday is 0 or 7, and a day that matches either the day of the month or the weekday counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron {
    alternatives: Vec<::cron::Schedule>,
    every_second: bool,
}

impl Cron {
    /// Whether it describes stretches of time, rather than moments.
    pub fn is_window(&self) -> bool {
        self.every_second
    }

    /// Whether it matches always, as Brupop's default does.
    pub fn is_always(&self) -> bool {
        self.every_second && self.alternatives.iter().all(|cron| cron.source().split_whitespace().all(|f| f == "*"))
    }

    pub(super) fn includes(&self, time: NaiveDateTime) -> bool {
        self.alternatives.iter().any(|cron| cron.includes(time.and_utc()))
    }

    /// The first match that is strictly later than `time`.
    pub(super) fn after(&self, time: NaiveDateTime) -> Option<NaiveDateTime> {
        let time = time.with_nanosecond(0)?.and_utc();
        self.alternatives.iter().filter_map(|cron| cron.after(&time).next()).min().map(|next| next.naive_utc())
    }

    /// The first minute after `time` that does not match, or else the one a day later.
    pub(super) fn gap_after(&self, time: NaiveDateTime) -> NaiveDateTime {
        let minute = time.with_second(0).and_then(|time| time.with_nanosecond(0)).unwrap_or(time);
        let mut minutes = (1..24 * 60).map(|n| minute + TimeDelta::minutes(n));
        minutes.find(|minute| !self.includes(*minute)).unwrap_or(minute + TimeDelta::days(1))
    }
}

impl FromStr for Cron {
    type Err = BadValue;
    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |problem: &str| BadValue::new(text, problem, r#""0 2 * * Sat" or "* * 10-12 * * Mon *""#);
        let fields: Vec<_> = text.split_whitespace().collect();
        let expressions = match fields[..] {
            [minute, hour, day, month, weekday] => {
                let weekday = ordinary_weekdays(weekday).ok_or_else(|| bad("has a bad weekday"))?;
                let expression = |day: &str, weekday: &str| format!("0 {minute} {hour} {day} {month} {weekday}");
                if day.starts_with(['*', '?']) || fields[4].starts_with(['*', '?']) {
                    vec![expression(day, &weekday)]
                } else {
                    vec![expression(day, "*"), expression("*", &weekday)]
                }
            }
            [_, _, _, _, _, _] | [_, _, _, _, _, _, _] => vec![fields.join(" ")],
            [shorthand] if shorthand.starts_with('@') => vec![shorthand.to_owned()],
            _ => return Err(bad("is not a cron expression of five, six or seven fields")),
        };
        let alternatives = expressions.iter().map(|expression| expression.parse()).collect::<Result<_, _>>();
        let alternatives = alternatives.map_err(|error: ::cron::error::Error| {
            // The library's text begins with the expression and a caret beneath it.
            let cause = error.to_string().lines().skip(2).collect::<Vec<_>>().join(" ");
            bad(format!(
                "is not a valid cron expression {}",
                if cause.is_empty() { cause } else { format!("({cause})") }
            )
            .trim())
        })?;
        Ok(Self { alternatives, every_second: fields.len() > 5 && fields[0] == "*" })
    }
}

/// Spells out a list of weekdays, ranges and steps by name, which means the same in both dialects.
pub(super) fn ordinary_weekdays(field: &str) -> Option<String> {
    let mut days = Vec::new();
    for item in field.split(',') {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range.trim(), Some(step.parse().ok().filter(|step| *step > 0)?)),
            None => (item.trim(), None),
        };
        let (first, last) = match range.split_once('-') {
            _ if range == "*" || range == "?" => (0, 6),
            Some((first, last)) => (weekday(first)?, weekday(last)?),
            None => (weekday(range)?, if step.is_some() { 7 } else { weekday(range)? }),
        };
        // "Fri-Mon" goes over the weekend.
        let last = if last < first { last + 7 } else { last };
        days.extend((first..=last).step_by(step.unwrap_or(1)).map(|day| WEEKDAYS[day % 7]));
    }
    Some(days.join(","))
}

fn weekday(text: &str) -> Option<usize> {
    const NAMES: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
    // Any start of a name will do, as in "Tues" and "Thurs".
    let typed = text.trim().to_lowercase();
    let named = || NAMES.iter().position(|name| typed.len() >= 3 && name.starts_with(&typed));
    text.parse().ok().filter(|number| *number <= 7).or_else(named)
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
    fn ordinary_cron_takes_the_day_or_the_weekday_and_brupop_both() {
        assert_eq!(firings("0 2 2 * Mon", 2), ["Fri 02 02:00", "Mon 05 02:00"]);
        assert_eq!(firings("0 0 2 2 * Mon", 1), ["Mon 02 02:00"]);
    }

    #[test]
    fn only_a_star_for_the_seconds_makes_a_window() {
        let is_window = |text: &str| text.parse::<Cron>().unwrap().is_window();
        assert!(is_window("* * 10-12 * * Mon *"));
        assert!(!is_window("0 0 18 * * Mon,Wed *") && !is_window("* * * * *") && !is_window("@daily"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_expression_is_refused_or_its_firings_match_it(text in "((\\*|[0-9]{1,2}|Mon|[0-7]-[0-9]|\\*/[0-9]) ){4,7}") {
            let start = "2026-01-01T00:00:00".parse().unwrap();
            match text.parse::<Cron>() {
                Ok(cron) => prop_assert!(cron.after(start).is_none_or(|next| next > start && cron.includes(next))),
                Err(bad) => prop_assert_eq!(bad.value, text),
            }
        }
    }
}
