//! Retrying without flooding: neither the server with requests, nor the log with lines.

use std::time::{Duration, Instant};

use models::time::Span;

const FIRST_DELAY: Span = Span::millis(100);
const LONGEST_DELAY: Span = Span::seconds(30);
/// Restarts and lost races are over before this, and are not worth a warning.
const WORTH_A_WARNING: Duration = Duration::from_secs(1);
const REMINDER: Duration = Duration::from_secs(300);

/// A run of failures of one activity. It is logged when it begins, every five minutes, and when it ends.
#[derive(Debug)]
pub struct RetryBackoff {
    activity: String,
    failures: u32,
    since: Option<Instant>,
    warned: Option<Instant>,
}

impl RetryBackoff {
    /// `activity` completes the sentence "cannot ...".
    pub fn new(activity: impl Into<String>) -> Self {
        Self { activity: activity.into(), failures: 0, since: None, warned: None }
    }

    /// Notes a failure, and returns how long to wait before the next try.
    pub fn failed(&mut self, cause: &str) -> Span {
        let lasting = self.since.get_or_insert_with(Instant::now).elapsed() >= WORTH_A_WARNING;
        if lasting && self.warned.is_none_or(|warned| warned.elapsed() >= REMINDER) {
            tracing::warn!("cannot {}, and will keep trying: {cause}", self.activity);
            self.warned = Some(Instant::now());
        } else {
            tracing::debug!("cannot {}: {cause}", self.activity);
        }
        self.failures += 1;
        jittered(FIRST_DELAY.times(1 << (self.failures - 1).min(16)).min(LONGEST_DELAY))
    }

    /// Notes a failure, and waits until the next try is due.
    pub async fn pause(&mut self, cause: &str) {
        tokio::time::sleep(self.failed(cause).duration()).await;
    }

    /// Notes a success.
    pub fn over(&mut self) {
        if self.warned.take().is_some() {
            tracing::info!("can {} again", self.activity);
        }
        (self.failures, self.since) = (0, None);
    }
}

/// Between 75% and 125% of `span`, so that a fleet which started together does not stay in step.
pub fn jittered(span: Span) -> Span {
    Span::millis(span.duration().mul_f64(0.75 + fastrand::f64() / 2.0).as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_failure_costs_about_two_requests_a_minute() {
        let mut trouble = RetryBackoff::new("test");
        let delays: Vec<_> = (0..100).map(|_| trouble.failed("down")).collect();
        assert!(delays[0] <= Span::millis(125));
        assert!(delays[10..].iter().all(|delay| (Span::seconds(22)..=Span::seconds(38)).contains(delay)));
        assert!(delays[10..].iter().any(|delay| *delay != delays[10]), "no jitter");
        trouble.over();
        assert!(trouble.failed("down again") <= Span::millis(125));
    }
}
