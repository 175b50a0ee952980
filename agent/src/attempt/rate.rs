//! The limit on an agent's writes: the time of each write goes in, and the earliest time for the next comes out.
//!
//! An update needs about a dozen writes, and an idle host one an hour. So only a runaway loop meets the limit.

use models::time::{Span, Time};

/// How many writes may follow each other at once.
const BURST: u64 = 30;
/// The time between writes once the burst is used up.
const INTERVAL: Span = Span::seconds(2);

/// A token bucket that holds `BURST` tokens and gains one in each `INTERVAL`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct WriteLimit {
    /// When the bucket is full again.
    full_at: Time,
}

impl WriteLimit {
    /// Counts a write, or returns when the next is allowed.
    pub fn take(&mut self, now: Time) -> Result<(), Time> {
        // The upper bound keeps a clock that is set back from silencing the agent for as long as it was set back.
        self.full_at = self.full_at.clamp(now, now + INTERVAL.times(BURST));
        let allowed_at = self.full_at - INTERVAL.times(BURST - 1).duration();
        if now < allowed_at {
            return Err(allowed_at);
        }
        self.full_at = self.full_at + INTERVAL;
        Ok(())
    }
}
