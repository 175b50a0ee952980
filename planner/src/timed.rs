//! Answers that depend on the clock. Deadlines go in, and the earliest one comes out with the answer.
//!
//! The controller plans again only when an object changes or at the time that the plan names. So code that decides to
//! wait must also say until when, or the wait never ends.

use models::time::Time;

/// A value, and the time at which it may change although nothing in the cluster has.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timed<T> {
    pub value: T,
    pub wake_at: Option<Time>,
}

impl<T> Timed<T> {
    /// A value that the clock alone cannot change.
    pub fn lasting(value: T) -> Self {
        Self { value, wake_at: None }
    }

    /// A value that holds until `deadline`.
    pub fn until(deadline: Time, value: T) -> Self {
        Self { value, wake_at: Some(deadline) }
    }
}

/// Collects the deadlines that a stage waits for.
pub(crate) struct Timers {
    now: Time,
    earliest: Option<Time>,
}

impl Timers {
    pub fn new(now: Time) -> Self {
        Self { now, earliest: None }
    }

    /// Asks for another pass at `deadline`. A deadline that has passed, or that stands for "never", is ignored.
    pub fn wake_at(&mut self, deadline: Time) {
        let is_ahead = self.now < deadline && deadline < Time::MAX_UTC;
        if is_ahead && self.earliest.is_none_or(|earliest| deadline < earliest) {
            self.earliest = Some(deadline);
        }
    }

    /// Returns the value of `timed`, and keeps its deadline.
    pub fn take<T>(&mut self, timed: Timed<T>) -> T {
        if let Some(deadline) = timed.wake_at {
            self.wake_at(deadline);
        }
        timed.value
    }

    /// Keeps the deadline of `timed`, and leaves it with the value too.
    pub fn keep<T>(&mut self, timed: Timed<T>) -> Timed<T> {
        Timed { wake_at: timed.wake_at, value: self.take(timed) }
    }

    /// Keeps the deadlines that `other` has collected.
    pub fn include(&mut self, other: &Self) {
        if let Some(deadline) = other.earliest {
            self.wake_at(deadline);
        }
    }

    /// Returns `value` with the earliest deadline.
    pub fn attach<T>(self, value: T) -> Timed<T> {
        Timed { value, wake_at: self.earliest }
    }
}

#[cfg(test)]
mod tests {
    use models::time::Span;

    use super::*;

    #[test]
    fn the_earliest_deadline_that_is_still_ahead_wins() {
        let now = Time::UNIX_EPOCH + Span::minutes(10);
        let mut timers = Timers::new(now);
        timers.wake_at(now + Span::minutes(5));
        timers.take(Timed::until(now + Span::minutes(2), ()));
        timers.wake_at(now + Span::minutes(3));
        timers.wake_at(now);
        timers.wake_at(Time::UNIX_EPOCH);
        assert_eq!(timers.attach(()).wake_at, Some(now + Span::minutes(2)));
    }

    #[test]
    fn never_is_not_a_deadline() {
        let mut timers = Timers::new(Time::UNIX_EPOCH);
        timers.wake_at(Time::MAX_UTC);
        assert_eq!(timers.attach(()).wake_at, None);
    }
}
