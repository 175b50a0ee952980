//! Times as a policy's owner reads them. An instant goes in, and text such as `Sat 9 Jan 01:00 America/New_York` comes
//! out.

use chrono::{DateTime, Datelike, TimeDelta, Timelike};

use crate::{schedule::Tz, time::Time};

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// A date that is further from the present than this is shown with its year.
const YEAR_IS_OBVIOUS_WITHIN: TimeDelta = TimeDelta::days(180);

/// The present, in one time zone.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    zone: Tz,
    now: Time,
}

impl Clock {
    /// A clock in `zone` that shows `now`.
    pub fn new(zone: Tz, now: Time) -> Self {
        Self { zone, now }
    }

    /// An instant to the minute, such as `Sat 9 Jan 01:00 America/New_York`.
    pub fn show(&self, time: Time) -> String {
        let local = self.local(time);
        let (weekday, date) = (local.weekday(), self.date(local));
        format!("{weekday} {date} {:02}:{:02} {}", local.hour(), local.minute(), self.zone.name())
    }

    /// The end of a period: `through 4 Jan` if it ends with that day, and otherwise `until` and the instant.
    pub fn show_end(&self, end: Time) -> String {
        let local = self.local(end);
        if local.num_seconds_from_midnight() == 0 {
            let last_second = self.local(end - TimeDelta::seconds(1));
            return format!("through {}", self.date(last_second));
        }
        format!("until {}", self.show(end))
    }

    fn date(&self, local: DateTime<Tz>) -> String {
        let month = MONTHS[local.month0() as usize];
        if (local.to_utc() - self.now).abs() > YEAR_IS_OBVIOUS_WITHIN {
            return format!("{} {month} {}", local.day(), local.year());
        }
        format!("{} {month}", local.day())
    }

    /// chrono cannot give the local date of the very first or last instants that it can hold.
    fn local(&self, time: Time) -> DateTime<Tz> {
        let margin = TimeDelta::days(2);
        time.clamp(Time::MIN_UTC + margin, Time::MAX_UTC - margin).with_timezone(&self.zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_york() -> Clock {
        Clock::new(Tz::America__New_York, "2026-12-26T12:00:00Z".parse().unwrap())
    }

    #[test]
    fn a_time_is_local_and_has_a_year_only_if_it_is_far_off() {
        let show = |text: &str| new_york().show(text.parse().unwrap());
        assert_eq!(show("2027-01-09T06:00:00Z"), "Sat 9 Jan 01:00 America/New_York");
        assert_eq!(show("2027-08-01T03:30:59Z"), "Sat 31 Jul 2027 23:30 America/New_York");
        assert!(new_york().show(Time::MAX_UTC).contains("Dec"));
        assert!(new_york().show(Time::MIN_UTC).contains("Jan"));
    }

    #[test]
    fn a_period_that_ends_at_midnight_lasts_through_the_day_before() {
        let show_end = |text: &str| new_york().show_end(text.parse().unwrap());
        assert_eq!(show_end("2027-01-05T05:00:00Z"), "through 4 Jan");
        assert_eq!(show_end("2027-01-05T00:00:00Z"), "until Mon 4 Jan 19:00 America/New_York");
    }
}
