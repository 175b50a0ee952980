//! Time zones. A wall-clock time and a zone go in, and an instant comes out, or the reverse.

use chrono::{NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;

use crate::{text::BadValue, time::Time};

/// Reads the name of an IANA time zone, in any letter case.
pub fn zone(name: &str) -> Result<Tz, BadValue> {
    Tz::from_str_insensitive(name.trim()).map_err(|_| BadValue::new(name, "is not an IANA time zone", "Europe/Paris"))
}

/// The instant at which the clocks of `zone` show `local`.
///
/// When the clocks go back, a time happens twice, and the first counts. When they jump ahead, a time is skipped, and
/// its instant is later by the length of the jump.
pub(super) fn instant(zone: Tz, local: NaiveDateTime) -> Time {
    if let Some(time) = zone.from_local_datetime(&local).earliest() {
        return time.to_utc();
    }
    let day_before = local - TimeDelta::days(1);
    let offset_before_jump = zone.offset_from_utc_datetime(&day_before).fix();
    (local - offset_before_jump).and_utc()
}

/// What the clocks of `zone` show at `time`.
pub(super) fn wall_clock(zone: Tz, time: Time) -> NaiveDateTime {
    time.with_timezone(&zone).naive_local()
}
