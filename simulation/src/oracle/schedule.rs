//! The oracles' own reading of windows, triggers and freezes. Their JSON and a time zone go in, and the times at which
//! they apply come out.

use chrono::TimeDelta;
use chrono_tz::Tz;
use serde_json::Value;

use super::{json, timeline::Time};

/// Whether any freeze of a list covers `time`.
pub(super) fn is_frozen(freezes: &Value, zone: Tz, time: Time) -> bool {
    json::list(freezes).any(|freeze| {
        let has_begun = json::start_time(&freeze["from"], zone).is_some_and(|from| from <= time);
        has_begun && json::end_time(&freeze["until"], zone).is_some_and(|until| time < until)
    })
}

/// Whether any window of a list is open at `time`. A trigger is never open, and an empty list always is.
pub(super) fn is_window_open(windows: &Value, zone: Tz, time: Time) -> bool {
    let has_no_windows = json::list(windows).next().is_none();
    has_no_windows || json::list(windows).any(|window| is_open(window, zone, time))
}

/// The times after `start` and up to `end` at which the triggers in a list of windows fire, trigger by trigger.
pub(super) fn trigger_firings(windows: &Value, zone: Tz, start: Time, end: Time) -> Vec<Time> {
    let mut times = Vec::new();
    for window in json::list(windows) {
        if is_trigger(window) {
            times.extend(firings(window, zone, start).take_while(|firing| *firing <= end));
        }
    }
    times
}

fn is_open(window: &Value, zone: Tz, time: Time) -> bool {
    let length = match json::duration(&window["duration"]) {
        Some(length) => length,
        None if window["cron"].as_str().is_some_and(fires_every_second) => TimeDelta::seconds(1),
        None => return false,
    };
    let next_opening = firings(window, zone, time - length).next();
    next_opening.is_some_and(|opened| opened <= time)
}

/// A trigger is a cron expression that names single moments, and has no duration.
fn is_trigger(window: &Value) -> bool {
    window["duration"].is_null() && window["cron"].as_str().is_some_and(|cron| !fires_every_second(cron))
}

/// A cron expression with `*` for its seconds describes whole periods, such as `* * 10-11 * * Mon-Fri *`.
fn fires_every_second(cron: &str) -> bool {
    cron.starts_with("* ") && cron.split_whitespace().count() > 5
}

/// The times after `after` at which a window opens or a trigger fires.
fn firings(window: &Value, zone: Tz, after: Time) -> impl Iterator<Item = Time> {
    let after = after.with_timezone(&zone);
    let schedule = cron_expression(window).parse::<cron::Schedule>().ok();
    let local_times = schedule.into_iter().flat_map(move |schedule| schedule.after_owned(after));
    local_times.map(|firing| firing.to_utc())
}

/// The start of a window as a cron expression that begins with the seconds.
fn cron_expression(window: &Value) -> String {
    if let Some(cron) = window["cron"].as_str() {
        let lacks_seconds = cron.split_whitespace().count() == 5;
        return if lacks_seconds { format!("0 {cron}") } else { cron.to_owned() };
    }
    let mut clock = window["start"].as_str().unwrap_or_default().split(':');
    let hour = clock.next().unwrap_or("0");
    let minute = clock.next().unwrap_or("0");
    let second = clock.next().unwrap_or("0");
    let days: Vec<&str> = json::list(&window["days"]).filter_map(Value::as_str).collect();
    let days = if days.is_empty() { "*".to_owned() } else { days.join(",") };
    format!("{second} {minute} {hour} * * {days}")
}
