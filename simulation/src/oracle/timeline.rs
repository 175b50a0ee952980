//! The values that something has had, and when.

use super::Time;

/// A value over time. Before its first entry it is the default.
#[derive(Clone, Debug)]
pub struct Timeline<T>(Vec<(Time, T)>);

impl<T: Default> Default for Timeline<T> {
    fn default() -> Self {
        Self(vec![(Time::UNIX_EPOCH, T::default())])
    }
}

impl<T: PartialEq> Timeline<T> {
    /// Records the value from `now` on.
    pub fn set(&mut self, now: Time, value: T) {
        if *self.latest() != value {
            self.0.push((now, value));
        }
    }

    /// The last value that was recorded.
    pub fn latest(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    pub(super) fn at(&self, time: Time) -> &T {
        let later = self.0.partition_point(|(since, _)| *since <= time);
        &self.0[later.saturating_sub(1)].1
    }

    /// Every value with the time at which it began.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Time, &T)> {
        self.0.iter().map(|(since, value)| (*since, value))
    }

    /// The values that it had at some time from `start` to `end`.
    pub(super) fn during(&self, start: Time, end: Time) -> impl Iterator<Item = &T> {
        let later = self.entries().filter(move |(since, _)| start < *since && *since <= end);
        std::iter::once(self.at(start)).chain(later.map(|(_, value)| value))
    }

    /// The start and end of each stretch in which `holds` was true. One that has not ended lasts to the end of time.
    pub(super) fn stretches(&self, holds: impl Fn(&T) -> bool) -> Vec<(Time, Time)> {
        let mut stretches = Vec::new();
        let mut start = None;
        for (since, value) in self.entries() {
            if holds(value) {
                start.get_or_insert(since);
            } else if let Some(start) = start.take() {
                stretches.push((start, since));
            }
        }
        stretches.extend(start.map(|start| (start, Time::MAX_UTC)));
        stretches
    }
}
