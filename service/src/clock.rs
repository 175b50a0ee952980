//! The wall clock: reading it, and sleeping until it shows a given time.

use models::time::{Span, Time};

/// Timers stand still while a machine is suspended, and know nothing of the clock being set. So a long sleep is cut
/// into pieces of this length, with a look at the clock after each.
const LONGEST_SLEEP: Span = Span::minutes(1);

/// The current time.
pub fn now() -> Time {
    chrono::Utc::now()
}

/// Sleeps until `deadline`, or for ever if there is none.
pub async fn sleep_until(deadline: Option<Time>) {
    let Some(deadline) = deadline else { return std::future::pending().await };
    while now() < deadline {
        // A span is rounded down to whole milliseconds, so one more is needed to reach the deadline.
        let remaining = Span::between(now(), deadline) + Span::millis(1);
        tokio::time::sleep(remaining.min(LONGEST_SLEEP).duration()).await;
    }
}
