//! A value over time. Each change goes in with its time, and the value at any moment or in any period comes out.

use chrono::{DateTime, Utc};

pub(super) type Time = DateTime<Utc>;

/// A value over time. Before the first change it is the default.
#[derive(Clone, Debug)]
pub struct Timeline<T> {
    /// The entries are in order of time, and there is always at least one.
    entries: Vec<Entry<T>>,
}

/// A value, and the time at which it began.
#[derive(Clone, Debug)]
pub(super) struct Entry<T> {
    pub since: Time,
    pub value: T,
}

/// The time from `start` up to, but not including, `end`.
#[derive(Clone, Copy)]
pub(super) struct Period {
    pub start: Time,
    /// A period that has not ended has the end of time here.
    pub end: Time,
}

impl Period {
    pub fn contains(self, time: Time) -> bool {
        self.start <= time && time < self.end
    }
}

impl<T: Default> Default for Timeline<T> {
    fn default() -> Self {
        Self { entries: vec![Entry { since: Time::UNIX_EPOCH, value: T::default() }] }
    }
}

impl<T: PartialEq> Timeline<T> {
    /// Records the value from `now` on.
    pub fn set(&mut self, now: Time, value: T) {
        if *self.latest() != value {
            self.entries.push(Entry { since: now, value });
        }
    }

    /// The last value that was recorded.
    pub fn latest(&self) -> &T {
        &self.entries[self.entries.len() - 1].value
    }

    pub(super) fn at(&self, time: Time) -> &T {
        let first_later = self.entries.partition_point(|entry| entry.since <= time);
        &self.entries[first_later.saturating_sub(1)].value
    }

    pub(super) fn entries(&self) -> &[Entry<T>] {
        &self.entries
    }

    /// The time at which each value began.
    pub(super) fn change_times(&self) -> impl Iterator<Item = Time> {
        self.entries.iter().map(|entry| entry.since)
    }

    /// Every value from `start` to `end`, both included.
    pub(super) fn during(&self, start: Time, end: Time) -> impl Iterator<Item = &T> {
        let later = self.entries.iter().filter(move |entry| start < entry.since && entry.since <= end);
        std::iter::once(self.at(start)).chain(later.map(|entry| &entry.value))
    }

    /// The periods in which the value met a condition.
    pub(super) fn periods(&self, condition: impl Fn(&T) -> bool) -> Vec<Period> {
        let mut periods = Vec::new();
        let mut met_since = None;
        for entry in &self.entries {
            if condition(&entry.value) {
                met_since = met_since.or(Some(entry.since));
            } else if let Some(start) = met_since.take() {
                periods.push(Period { start, end: entry.since });
            }
        }
        if let Some(start) = met_since {
            periods.push(Period { start, end: Time::MAX_UTC });
        }
        periods
    }
}

impl Timeline<bool> {
    /// Whether the value was true at any time from `start` to `end`, both included.
    pub(super) fn was_ever_true(&self, start: Time, end: Time) -> bool {
        self.during(start, end).any(|value| *value)
    }
}

/// Returns `start`, followed by those of `times` that are after `start` and not after `end`, in order.
pub(super) fn times_within(mut times: Vec<Time>, start: Time, end: Time) -> Vec<Time> {
    times.retain(|time| start < *time && *time <= end);
    times.push(start);
    times.sort();
    times.dedup();
    times
}
