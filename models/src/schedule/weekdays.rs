//! Weekdays as users write them. A list such as `1-5` or `Fri-Mon,wed` goes in, and the name of each day comes out.
//!
//! The numbers are those of five-field cron, where Sunday is 0 or 7. The `cron` library numbers the days differently,
//! but names mean the same to both.

const SHORT_NAMES: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];
const FULL_NAMES: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

/// Turns a list of weekdays, ranges and steps into a list of names, such as `Fri,Sat,Sun`. Returns `None` if the list
/// is invalid.
pub(super) fn to_names(list: &str) -> Option<String> {
    let mut names = Vec::new();
    for item in list.split(',') {
        for day in parse_item(item)? {
            names.push(SHORT_NAMES[day % 7]);
        }
    }
    Some(names.join(","))
}

/// The days of one item, such as `Mon`, `1-5` or `*/2`. A number above 6 is a day of the next week.
fn parse_item(item: &str) -> Option<Vec<usize>> {
    let mut range = item.trim();
    let mut step = None;
    if let Some((before_slash, after_slash)) = item.split_once('/') {
        range = before_slash.trim();
        step = Some(after_slash.parse::<usize>().ok()?);
    }
    if step == Some(0) {
        return None;
    }

    let days = if range == "*" || range == "?" {
        0..=6
    } else if let Some((first, last)) = range.split_once('-') {
        let first = parse_day(first)?;
        let last = parse_day(last)?;
        // A range such as `Fri-Mon` runs over the weekend into the next week.
        if last < first { first..=last + 7 } else { first..=last }
    } else {
        let day = parse_day(range)?;
        // One day with a step, such as `1/2`, runs from that day to Sunday.
        if step.is_some() { day..=7 } else { day..=day }
    };
    Some(days.step_by(step.unwrap_or(1)).collect())
}

/// Reads a day's number, or three or more letters from the start of its name, as in `Tue`, `Tues` and `tuesday`.
fn parse_day(text: &str) -> Option<usize> {
    if let Ok(number) = text.parse::<usize>()
        && number <= 7
    {
        return Some(number);
    }
    let prefix = text.trim().to_lowercase();
    if prefix.len() < 3 {
        return None;
    }
    FULL_NAMES.iter().position(|name| name.starts_with(&prefix))
}
