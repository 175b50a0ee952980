use chrono::{Datelike, NaiveTime};
use proptest::{prelude::*, sample::select};

use super::*;
use crate::time::Span;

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

/// The stretches in which the schedule is open, found as the controller finds them: by waking when it says.
fn stretches(schedule: &Schedule, mut now: Time, end: Time) -> Vec<(Time, Time)> {
    let mut found = Vec::new();
    while now < end {
        let next = match schedule.opening(now, now) {
            Opening::Open { until } => {
                found.push((now, until.unwrap()));
                until
            }
            Opening::Closed { opens } | Opening::Frozen { opens, .. } => opens,
        };
        assert!(next > Some(now), "no progress at {now}");
        now = next.unwrap();
    }
    found
}

#[test]
fn a_window_opens_once_for_its_whole_length_on_both_nights_that_the_clocks_change() {
    let paris = weekly(&["Sun"], "2:00", "4h", Tz::Europe__Paris);
    let spring = stretches(&paris, at("2026-03-28T00:00"), at("2026-03-30T00:00"));
    assert_eq!(spring, [(at("2026-03-29T01:00"), at("2026-03-29T05:00"))]);
    let autumn = stretches(&paris, at("2026-10-24T00:00"), at("2026-10-26T00:00"));
    assert_eq!(autumn, [(at("2026-10-25T00:00"), at("2026-10-25T04:00"))]);
}

#[test]
fn a_window_crosses_midnight_and_excludes_its_end() {
    let nights = weekly(&["saturday"], "22:00", "6h", Tz::UTC);
    let is_open = |time| matches!(nights.opening(at(time), at(time)), Opening::Open { .. });
    assert_eq!(["2026-01-03T21:59", "2026-01-03T22:00"].map(is_open), [false, true]);
    assert_eq!(["2026-01-04T03:59", "2026-01-04T04:00"].map(is_open), [true, false]);
}

#[test]
fn weekdays_are_read_as_people_type_them() {
    let opened = |days: &[&str]| -> Vec<u32> {
        let week = stretches(&weekly(days, "2:00", "1h", Tz::UTC), at("2026-06-01T00:00"), at("2026-06-08T00:00"));
        week.iter().map(|(start, _)| start.day()).collect()
    };
    assert_eq!(opened(&["Mon-Fri"]), [1, 2, 3, 4, 5]);
    assert_eq!(opened(&["sat", "SUNDAY"]), [6, 7]);
    assert_eq!(opened(&["Fri - Mon"]), [1, 5, 6, 7]);
    assert!(Window::weekly(&["1".into()], NaiveTime::MIN, Span::ZERO).is_err());
}

#[test]
fn a_cron_with_a_star_for_seconds_is_open_while_it_matches() {
    let found = stretches(&cron("* * 10-12 * * Mon *", None), at("2026-06-01T00:00"), at("2026-06-03T00:00"));
    assert_eq!(found, [(at("2026-06-01T10:00"), at("2026-06-01T13:00"))]);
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
        let (waiting, opens) = (at("2026-12-10T00:00"), Some(at("2027-02-02T02:00")));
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
    assert!(["20.12.2026", "26-12-20", "2027-02-01", "+262142-01-01"].iter().all(|text| from(text).is_err()));
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn a_daily_window_opens_once_a_day_for_its_length_in_any_zone(
        zone in prop_oneof![
            select(chrono_tz::TZ_VARIANTS.to_vec()),
            select(vec![Tz::Europe__Paris, Tz::America__Santiago, Tz::Australia__Lord_Howe, Tz::America__Havana]),
        ],
        hour in prop_oneof![0..4u32, 0..24u32], minute in 0..60u32, length in 1..1200u64,
        // Between them these stretches hold every zone's changes of the clock.
        month in select(vec!["03", "09", "10"]),
    ) {
        let schedule = weekly(&[], &format!("{hour}:{minute}"), &format!("{length}m"), zone);
        let start = at(&format!("2026-{month}-01T00:00"));
        let found = stretches(&schedule, start, start + TimeDelta::days(40));
        prop_assert!((40..=41).contains(&found.len()));
        for pair in found[1..].windows(2) {
            prop_assert_eq!(Span::between(pair[0].0, pair[0].1), Span::minutes(length));
            prop_assert!((22..=26).contains(&(pair[1].0 - pair[0].0).num_hours()));
            // Asked afresh in the middle, as after a restart, it gives the same end.
            let middle = pair[0].0 + Span::minutes(length).half();
            prop_assert_eq!(schedule.opening(middle, middle), Opening::Open { until: Some(pair[0].1) });
        }
    }
}
