//! Tests of when a whole schedule is open, through changes of the clocks, triggers and freezes.

use std::ops::Range;

use chrono::{Datelike, NaiveTime, TimeDelta};
use proptest::{prelude::*, sample::select};

use super::{Freeze, Opening, Schedule, Tz, Window, time_of_day};
use crate::time::{Span, Time};

fn at(text: &str) -> Time {
    format!("{text}:00Z").parse().unwrap()
}

fn cron(text: &str, duration: Option<Span>) -> Schedule {
    Schedule { windows: vec![Window::from_cron(text.parse().unwrap(), duration)], ..Schedule::default() }
}

fn weekly(days: &[&str], start: &str, duration: &str, zone: Tz) -> Schedule {
    let days: Vec<_> = days.iter().map(|day| day.to_string()).collect();
    let window = Window::weekly(&days, time_of_day(start).unwrap(), duration.parse().unwrap()).unwrap();
    Schedule { zone, windows: vec![window], freezes: vec![] }
}

/// The periods in which the schedule is open. Like the controller, this asks again at the time that each answer names.
fn open_periods(schedule: &Schedule, mut now: Time, end: Time) -> Vec<Range<Time>> {
    let mut periods = Vec::new();
    while now < end {
        let next = match schedule.opening(now, now) {
            Opening::Open { until } => {
                periods.push(now..until.unwrap());
                until
            }
            Opening::Closed { opens } | Opening::Frozen { opens, .. } => opens,
        };
        assert!(next > Some(now), "no progress at {now}");
        now = next.unwrap();
    }
    periods
}

#[test]
fn a_window_opens_once_for_its_whole_length_on_both_nights_that_the_clocks_change() {
    let paris = weekly(&["Sun"], "2:00", "4h", Tz::Europe__Paris);
    let spring = open_periods(&paris, at("2026-03-28T00:00"), at("2026-03-30T00:00"));
    assert_eq!(spring, [at("2026-03-29T01:00")..at("2026-03-29T05:00")]);
    let autumn = open_periods(&paris, at("2026-10-24T00:00"), at("2026-10-26T00:00"));
    assert_eq!(autumn, [at("2026-10-25T00:00")..at("2026-10-25T04:00")]);
}

#[test]
fn a_window_crosses_midnight_and_excludes_its_end() {
    let nights = weekly(&["saturday"], "22:00", "6h", Tz::UTC);
    let is_open = |time| matches!(nights.opening(at(time), at(time)), Opening::Open { .. });
    assert!(!is_open("2026-01-03T21:59"));
    assert!(is_open("2026-01-03T22:00"));
    assert!(is_open("2026-01-04T03:59"));
    assert!(!is_open("2026-01-04T04:00"));
}

#[test]
fn weekdays_are_read_as_people_type_them() {
    let opened = |days: &[&str]| -> Vec<u32> {
        let week = open_periods(&weekly(days, "2:00", "1h", Tz::UTC), at("2026-06-01T00:00"), at("2026-06-08T00:00"));
        week.iter().map(|period| period.start.day()).collect()
    };
    assert_eq!(opened(&["Mon-Fri"]), [1, 2, 3, 4, 5]);
    assert_eq!(opened(&["sat", "SUNDAY"]), [6, 7]);
    assert_eq!(opened(&["Fri - Mon"]), [1, 5, 6, 7]);
    assert!(Window::weekly(&["1".into()], NaiveTime::MIN, Span::ZERO).is_err());
}

#[test]
fn a_cron_with_a_star_for_seconds_is_open_while_it_matches() {
    let periods = open_periods(&cron("* * 10-12 * * Mon *", None), at("2026-06-01T00:00"), at("2026-06-03T00:00"));
    assert_eq!(periods, [at("2026-06-01T10:00")..at("2026-06-01T13:00")]);
}

#[test]
fn a_trigger_stays_open_for_the_nodes_that_were_waiting() {
    let mondays = cron("0 0 18 * * Mon *", None);
    let tuesday = at("2026-06-02T09:00");
    assert_eq!(mondays.opening(at("2026-06-01T17:00"), tuesday), Opening::Open { until: None });
    assert_eq!(
        mondays.opening(at("2026-06-01T19:00"), tuesday),
        Opening::Closed { opens: Some(at("2026-06-08T18:00")) }
    );
}

#[test]
fn an_expression_in_the_past_never_opens() {
    let now = at("2026-06-01T00:00");
    assert_eq!(cron("0 0 18 * * * 2020", None).opening(now, now), Opening::Closed { opens: None });
}

#[test]
fn nothing_starts_until_the_freeze_is_over_and_a_window_is_open() {
    for duration in [Some(Span::minutes(240)), None] {
        let mut monthly = cron("0 2 2 * *", duration);
        monthly.freezes.push(Freeze::parse("2026-12-20", "2027-01-04", "year end", Tz::UTC).unwrap());
        let waiting = at("2026-12-10T00:00");
        let opens = Some(at("2027-02-02T02:00"));
        let freeze = &monthly.freezes[0];
        assert_eq!(monthly.opening(waiting, at("2027-01-02T03:00")), Opening::Frozen { freeze, opens });
        assert_eq!(monthly.opening(waiting, at("2027-01-04T23:59")), Opening::Frozen { freeze, opens });
        assert_eq!(monthly.opening(waiting, at("2027-01-05T00:00")), Opening::Closed { opens });
    }
}

#[test]
fn a_freeze_is_in_the_zone_unless_it_names_an_offset() {
    let from = |text| Freeze::parse(text, "2027-01-04", "", Tz::Europe__Paris).map(|freeze| freeze.from);
    assert_eq!(from("2026-12-20"), Ok(at("2026-12-19T23:00")));
    assert_eq!(from("2026-12-20 18:00"), Ok(at("2026-12-20T17:00")));
    assert_eq!(from("2026-12-20T18:00:00Z"), Ok(at("2026-12-20T18:00")));
    for text in ["20.12.2026", "26-12-20", "2027-02-01", "+262142-01-01"] {
        assert!(from(text).is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn a_daily_window_opens_once_a_day_for_its_length_in_any_zone(
        zone in prop_oneof![
            select(chrono_tz::TZ_VARIANTS.to_vec()),
            select(vec![Tz::Europe__Paris, Tz::America__Santiago, Tz::Australia__Lord_Howe, Tz::America__Havana]),
        ],
        hour in prop_oneof![0..4u32, 0..24u32],
        minute in 0..60u32,
        length in 1..1200u64,
        // Every zone changes its clocks within 40 days of the start of one of these months, if it does at all.
        month in select(vec!["03", "09", "10"]),
    ) {
        let schedule = weekly(&[], &format!("{hour}:{minute}"), &format!("{length}m"), zone);
        let start = at(&format!("2026-{month}-01T00:00"));
        let periods = open_periods(&schedule, start, start + TimeDelta::days(40));
        prop_assert!((40..=41).contains(&periods.len()));
        for pair in periods[1..].windows(2) {
            let period = &pair[0];
            let next_period = &pair[1];
            prop_assert_eq!(Span::between(period.start, period.end), Span::minutes(length));
            let hours_apart = (next_period.start - period.start).num_hours();
            prop_assert!((22..=26).contains(&hours_apart));
            // A controller that restarts in the middle of the window must find the same end.
            let middle = period.start + Span::minutes(length).half();
            prop_assert_eq!(schedule.opening(middle, middle), Opening::Open { until: Some(period.end) });
        }
    }
}
