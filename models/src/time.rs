//! Instants and spans of time, with arithmetic that cannot overflow.
//!
//! Kubernetes timestamps and durations such as `1h30m` go in, and [`Time`] and [`Span`] come out, or the reverse.

use std::{borrow::Cow, fmt, ops::Add, str::FromStr, time::Duration};

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1 as meta, jiff};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::text::BadValue;

/// An instant, in UTC.
pub type Time = DateTime<Utc>;

/// Converts a Kubernetes timestamp.
pub fn from_kubernetes(time: &meta::Time) -> Time {
    Time::from_timestamp_millis(time.0.as_millisecond()).unwrap_or_default()
}

/// Converts to a Kubernetes timestamp, which has whole seconds.
pub fn to_kubernetes(time: Time) -> meta::Time {
    meta::Time(jiff::Timestamp::from_second(time.timestamp()).unwrap_or_default())
}

/// Formats an instant for a message, such as `2026-12-20T18:00:00Z`.
pub fn show(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// A length of time, written as people write it: `90s`, `1h30m`, `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span {
    millis: u64,
}

impl Span {
    /// A span of no length.
    pub const ZERO: Self = Self::millis(0);
    /// The longest span that can be parsed. A longer one is capped to this when it is shown or added to a [`Time`].
    const LONGEST: Self = Self::minutes(100 * 365 * 24 * 60);

    /// A span of `millis` milliseconds.
    pub const fn millis(millis: u64) -> Self {
        Self { millis }
    }

    /// A span of `seconds` seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self::millis(seconds.saturating_mul(1000))
    }

    /// A span of `minutes` minutes.
    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes.saturating_mul(60))
    }

    /// The time from `start` to `end`, or zero if `end` comes first.
    pub fn between(start: Time, end: Time) -> Self {
        let signed_millis = (end - start).num_milliseconds();
        Self::millis(u64::try_from(signed_millis).unwrap_or(0))
    }

    /// This span multiplied by `factor`.
    pub fn times(self, factor: u64) -> Self {
        Self::millis(self.millis.saturating_mul(factor))
    }

    /// Half of this span.
    pub fn half(self) -> Self {
        Self::millis(self.millis / 2)
    }

    /// This span as the standard library's type, which timers take.
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// This span as chrono's type, capped at [`Self::LONGEST`].
    pub(crate) fn delta(self) -> TimeDelta {
        TimeDelta::from_std(self.min(Self::LONGEST).duration()).unwrap_or_default()
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::millis(self.millis.saturating_add(other.millis))
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        self.checked_add_signed(span.delta()).unwrap_or(Self::MAX_UTC)
    }
}

impl FromStr for Span {
    type Err = BadValue;
    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |problem: &str| BadValue::new(text, problem, "90s, 1h30m or 7d");
        // The text is lowercased because `humantime` would read `5M` as five months, where a user means minutes.
        let lowercase = text.trim().to_lowercase();
        let duration = humantime::parse_duration(&lowercase).map_err(|_| bad("is not a duration with a unit"))?;
        let span = Self::millis(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX));
        if span > Self::LONGEST {
            return Err(bad("is longer than 100 years"));
        }
        Ok(span)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut remaining_millis = self.millis.min(Self::LONGEST.millis);
        if remaining_millis == 0 {
            return f.write_str("0s");
        }
        for (unit, unit_millis) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if remaining_millis >= unit_millis {
                write!(f, "{}{unit}", remaining_millis / unit_millis)?;
                remaining_millis %= unit_millis;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Span {
    type Error = BadValue;
    fn try_from(text: String) -> Result<Self, BadValue> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn spans_are_read_as_people_type_them() {
        for text in ["90m", "1h30m", "1h 30m", " 5400s ", "90M", "1.5h"] {
            assert_eq!(text.parse(), Ok(Span::minutes(90)), "{text}");
        }
        for text in ["", "5", "-1s", "soon", "999999999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn adding_never_overflows() {
        assert_eq!(Time::MAX_UTC + Span::minutes(u64::MAX), Time::MAX_UTC);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_span_reads_back(millis in 0..=Span::LONGEST.millis) {
            let span = Span::millis(millis);
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }

        #[test]
        fn no_text_panics(text in "[0-9.]{0,22}(ns|ms|s|m|h|d|y| |\\PC){0,3}[0-9]{0,20}[smhd]?") {
            if let Ok(span) = text.parse::<Span>() {
                prop_assert!(span <= Span::LONGEST);
            }
        }
    }
}
