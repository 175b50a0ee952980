//! kured's time window. Its days, start and end go in, and the windows of a policy that are open at the same times come out.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use models::{text::BadValue, time::Span};
use serde_json::{Value, json};

use super::flags::Flags;

const DAY: u64 = 24 * 60 * 60;
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The windows, which are none if kured may reboot at any time.
pub(super) fn windows(flags: &mut Flags) -> Result<Vec<Value>> {
    let days = flags.take_list("reboot-days")?;
    let days: BTreeSet<usize> = days.iter().map(|day| weekday(day)).collect::<Result<_, _>>().context("reboot-days")?;
    let start = flags.take_parsed("start-time", second_of_day)?.unwrap_or(0);
    // kured's end is inclusive, so its last second of the day stands for midnight.
    let end = flags.take_parsed("end-time", second_of_day)?.filter(|end| *end != DAY - 1).unwrap_or(DAY);
    ensure!(start != end, "start-time and end-time are the same, so kured never reboots; change one of them");

    let is_every_day = days.is_empty() || days.len() == WEEKDAYS.len();
    let spans = match (start < end, is_every_day) {
        (true, true) if end - start == DAY => Vec::new(),
        (true, _) => vec![(start, end)],
        (false, true) => vec![(start, end + DAY)],
        // kured tests today's weekday, so the hours after midnight are those of the same day, and not of the next.
        (false, false) => vec![(0, end), (start, DAY)],
    };
    let days: Option<Vec<&str>> = (!is_every_day).then(|| days.iter().map(|day| &WEEKDAYS[*day][..3]).collect());
    let window = |(start, end): (u64, u64)| {
        let time = format!("{:02}:{:02}:{:02}", start / 3600, start / 60 % 60, start % 60);
        json!({"days": days, "start": time.strip_suffix(":00").unwrap_or(&time), "duration": Span::seconds(end - start)})
    };
    Ok(spans.into_iter().filter(|(start, end)| start < end).map(window).collect())
}

/// The number of a weekday, from 0 for Sunday.
fn weekday(text: &str) -> Result<usize, BadValue> {
    let is_named = |name: &&str| [&name[..2], &name[..3], name].iter().any(|form| form.eq_ignore_ascii_case(text));
    let number = text.parse().ok().filter(|number| *number < WEEKDAYS.len());
    number.or(WEEKDAYS.iter().position(is_named)).ok_or_else(|| BadValue::new(text, "is not a weekday", "sat"))
}

/// Reads `17`, `17:00`, `17:00:30`, `5pm` or `05:30pm`.
fn second_of_day(text: &str) -> Result<u64, BadValue> {
    let bad = || BadValue::new(text, "is not a time of day", "17:00");
    let halves = [("am", 0), ("pm", 12)];
    let half = halves.into_iter().find_map(|(suffix, first_hour)| Some((text.strip_suffix(suffix)?, first_hour)));
    let clock = half.map_or(text, |(clock, _)| clock);
    let parts = clock.split(':').map(|part| part.parse::<u8>().map(u64::from).map_err(|_| bad()));
    let (hour, minute, second) = match parts.collect::<Result<Vec<_>, _>>()?[..] {
        [hour] => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return Err(bad()),
    };
    if hour > if half.is_some() { 12 } else { 23 } || minute > 59 || second > 59 {
        return Err(bad());
    }
    let hour = half.map_or(hour, |(_, first_hour)| first_hour + hour % 12);
    Ok((hour * 60 + minute) * 60 + second)
}
