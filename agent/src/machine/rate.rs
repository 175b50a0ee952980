//! The limit on an agent's writes: the time of each write goes in, and the earliest time for the next comes out.
//!
//! An update needs about a dozen writes, and a host at rest one an hour. So only a loop meets the limit.

use models::time::{Span, Time};

/// So many writes may follow each other at once.
const BURST: u64 = 30;
/// After a burst, there is one write in each such interval.
const INTERVAL: Span = Span::seconds(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct WriteLimit {
    /// When the writes so far would be over, had each waited for the interval.
    paid_until: Time,
}

impl WriteLimit {
    /// Counts a write, or returns when the next is allowed.
    pub fn take(&mut self, now: Time) -> Result<(), Time> {
        // A clock that is set back must not silence the agent for that long.
        self.paid_until = self.paid_until.clamp(now, now + INTERVAL.times(BURST));
        let allowed_at = self.paid_until - INTERVAL.times(BURST - 1).duration();
        if now < allowed_at {
            return Err(allowed_at);
        }
        self.paid_until = self.paid_until + INTERVAL;
        Ok(())
    }
}
