//! Retrying without flooding either the server with requests or the log with lines.
//!
//! The failures and successes of an activity go in. The delay before the next try comes out, and a few log lines.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use models::time::Span;

const FIRST_DELAY: Span = Span::millis(100);
const LONGEST_DELAY: Span = Span::seconds(30);
/// A delay is computed by doubling it once for each failure. This bounds that work during a long outage.
const MAX_DOUBLINGS: u32 = 16;
/// Failures get a warning once they have lasted this long. Restarts and write conflicts are over sooner.
const WARN_AFTER: Duration = Duration::from_secs(1);
const WARN_AGAIN_AFTER: Duration = Duration::from_secs(300);
/// How many different causes get a warning of their own in one outage. Some errors differ at every try.
const MOST_CAUSES: usize = 4;

/// The consecutive failures of one activity. They are logged when they begin, when their cause changes, every five
/// minutes, and when they end.
#[derive(Debug)]
pub struct RetryBackoff {
    activity: String,
    /// `None` unless the last try failed.
    outage: Option<Outage>,
}

#[derive(Debug)]
struct Outage {
    since: Instant,
    failures: u32,
    last_warning: Option<Instant>,
    warned_causes: Vec<String>,
}

impl RetryBackoff {
    /// `activity` completes the sentence "cannot ...".
    pub fn new(activity: impl Into<String>) -> Self {
        Self { activity: activity.into(), outage: None }
    }

    /// Records a failure, and returns how long to wait before the next try.
    pub fn failed(&mut self, cause: &str) -> Span {
        let outage = self.outage.get_or_insert_with(Outage::begin);
        if outage.needs_warning(cause) {
            tracing::warn!("cannot {}, and will keep trying: {cause}", self.activity);
            outage.record_warning(cause);
        } else {
            tracing::debug!("cannot {}: {cause}", self.activity);
        }
        self.failed_quietly()
    }

    /// Like [`RetryBackoff::failed`], for a failure that is not worth a line in the log.
    pub fn failed_quietly(&mut self) -> Span {
        let outage = self.outage.get_or_insert_with(Outage::begin);
        let delay = exponential_delay(FIRST_DELAY, LONGEST_DELAY, outage.failures);
        outage.failures += 1;
        jittered(delay)
    }

    /// Records a failure, and waits until the next try is due.
    pub async fn pause(&mut self, cause: &str) {
        let delay = self.failed(cause);
        tokio::time::sleep(delay.duration()).await;
    }

    /// Records a success, so that the next failure starts again from the shortest delay.
    pub fn succeeded(&mut self) {
        let Some(outage) = self.outage.take() else { return };
        if outage.last_warning.is_some() {
            tracing::info!("can {} again", self.activity);
        }
    }
}

impl Outage {
    fn begin() -> Self {
        Self { since: Instant::now(), failures: 0, last_warning: None, warned_causes: Vec::new() }
    }

    fn needs_warning(&self, cause: &str) -> bool {
        match self.last_warning {
            None => self.since.elapsed() >= WARN_AFTER,
            Some(last_warning) => last_warning.elapsed() >= WARN_AGAIN_AFTER || self.is_new_cause(cause),
        }
    }

    fn record_warning(&mut self, cause: &str) {
        self.last_warning = Some(Instant::now());
        if self.is_new_cause(cause) {
            self.warned_causes.push(cause.into());
        }
    }

    /// The first cause often passes, as while the operator starts. The log must not hide the one that lasts.
    fn is_new_cause(&self, cause: &str) -> bool {
        self.warned_causes.len() < MOST_CAUSES && !self.warned_causes.iter().any(|warned| warned == cause)
    }
}

/// The delay after a failure: `first`, doubled for each earlier failure (up to 16), and at most `longest`.
///
/// The result has no jitter; pass it to [`jittered`]. backon's own jitter is not used, since it adds up to 100%
/// after the cap.
pub fn exponential_delay(first: Span, longest: Span, earlier_failures: u32) -> Span {
    let mut delays = ExponentialBuilder::new()
        .with_min_delay(first.duration())
        .with_max_delay(longest.duration())
        .without_max_times()
        .build();
    let doublings = earlier_failures.min(MAX_DOUBLINGS);
    let delay = delays.nth(doublings as usize).unwrap_or(longest.duration());
    // backon doubles in `f32` seconds, which makes 200.000003ms of twice 100ms.
    let millis = (delay.as_secs_f64() * 1000.0).round();
    Span::millis(millis as u64)
}

/// Between 75% and 125% of `span`, so that a fleet which started together does not stay in step.
pub fn jittered(span: Span) -> Span {
    let factor = 0.75 + fastrand::f64() / 2.0;
    Span::millis(span.duration().mul_f64(factor).as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_failure_costs_about_two_requests_a_minute() {
        let mut backoff = RetryBackoff::new("test");
        let delays: Vec<_> = (0..100).map(|_| backoff.failed("down")).collect();
        assert!(delays[0] <= Span::millis(125));
        assert!(delays[10..].iter().all(|delay| (Span::seconds(22)..=Span::seconds(38)).contains(delay)));
        assert!(delays[10..].iter().any(|delay| *delay != delays[10]), "no jitter");
        backoff.succeeded();
        assert!(backoff.failed("down again") <= Span::millis(125));
    }

    #[test]
    fn a_new_cause_is_warned_of_at_once_but_only_a_few_times() {
        let mut outage = Outage::begin();
        outage.record_warning("no certificate");
        assert!(!outage.needs_warning("no certificate"));
        assert!(outage.needs_warning("no CRD"));

        for cause in ["no CRD", "port 1 is closed", "port 2 is closed"] {
            outage.record_warning(cause);
        }
        assert!(!outage.needs_warning("port 3 is closed"));
    }

    #[test]
    fn delays_double_exactly_and_stop_at_the_longest() {
        let delay = |earlier_failures| exponential_delay(FIRST_DELAY, LONGEST_DELAY, earlier_failures);
        let delays: Vec<Span> = (0..11).map(delay).collect();
        let expected = [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000];
        assert_eq!(delays, expected.map(Span::millis));
        assert_eq!(delay(u32::MAX), Span::seconds(30));
    }
}
