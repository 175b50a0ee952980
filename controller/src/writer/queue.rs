//! Which writes go out now and which wait, with no I/O: a plan's writes and the time go in, and a batch comes out.
//!
//! The queue keeps no writes, since each plan brings all that are still needed. It keeps only the delay of each object
//! that must wait, so that an object which cannot be written to holds up no other.

use std::collections::HashMap;

use models::time::{Span, Time};
use planner::{ClusterState, Write};

use super::target::Target;
use crate::pacer::Pass;

/// How many writes go out together before the controller plans again, so that thousands of statuses never stand
/// between a node and its next step.
pub(super) const BATCH_SIZE: usize = 32;
/// How long a minor write waits. By then a later write has mostly replaced it, or it can take other changes along.
const DEBOUNCE: Span = Span::seconds(2);
/// After a conflict, the watch normally brings the winner's version long before this.
const RETRY_AFTER_CONFLICT: Span = Span::seconds(1);
const FIRST_RETRY_AFTER_ERROR: Span = Span::millis(200);
const LONGEST_RETRY_AFTER_ERROR: Span = Span::millis(51_200);

#[derive(Default)]
pub(super) struct WriteQueue {
    /// The delays of the last pass's writes.
    delays: HashMap<Target, Delay>,
    /// The delays of the writes that the passes since the last fleet pass have not named. The next fleet pass may name them.
    set_aside: HashMap<Target, Delay>,
}

/// A write to send now.
pub(super) struct DueWrite {
    pub write: Write,
    pub target: Target,
    /// How many tries at this version of the object have failed.
    pub earlier_failures: u32,
}

/// Why a write must be tried again.
#[derive(Clone, Copy)]
pub(super) enum RetryReason {
    /// The object has changed or gone since the plan was made.
    Conflict,
    /// The write succeeded, but changed nothing in the cache. It would be planned again at once, for ever.
    NoEffect,
    /// The request failed in any other way.
    Error,
}

#[derive(Clone, Copy)]
enum Delay {
    /// A minor write waits for more changes to the same object.
    Debounce { until: Time },
    /// Any write waits after a failed try.
    Retry { until: Time, failures: u32 },
}

impl Delay {
    fn until(self) -> Time {
        match self {
            Self::Debounce { until } | Self::Retry { until, .. } => until,
        }
    }

    fn failures(self) -> u32 {
        match self {
            Self::Debounce { .. } => 0,
            Self::Retry { failures, .. } => failures,
        }
    }
}

impl WriteQueue {
    /// Picks the first writes that need not wait. A fleet pass forgets the delays of the objects that it does not name.
    pub fn next_batch(&mut self, cluster: &ClusterState, pass: Pass, writes: Vec<Write>, now: Time) -> Vec<DueWrite> {
        let mut earlier_delays = std::mem::take(&mut self.set_aside);
        earlier_delays.extend(self.delays.drain());
        let mut batch = Vec::new();
        for write in writes {
            let target = Target::of(cluster, &write);
            let delay = match earlier_delays.remove(&target) {
                Some(retry @ Delay::Retry { .. }) => Some(retry),
                // Only a failure delays a write that is not minor.
                _ if !write.is_minor(cluster) => None,
                Some(debounce) => Some(debounce),
                None => Some(Delay::Debounce { until: now + DEBOUNCE }),
            };
            let is_due = delay.is_none_or(|delay| delay.until() <= now);
            if is_due && batch.len() < BATCH_SIZE {
                let earlier_failures = delay.map_or(0, Delay::failures);
                batch.push(DueWrite { write, target, earlier_failures });
            } else if let Some(delay) = delay {
                self.delays.insert(target, delay);
            }
        }
        if pass == Pass::Slots {
            self.set_aside = earlier_delays;
        }
        batch
    }

    /// Delays the next write to the object of a write that has failed.
    pub fn retry_later(&mut self, failed: DueWrite, reason: RetryReason, now: Time) {
        let wait = match reason {
            RetryReason::Conflict | RetryReason::NoEffect => RETRY_AFTER_CONFLICT,
            RetryReason::Error => service::jittered(wait_after_error(failed.earlier_failures)),
        };
        let delay = Delay::Retry { until: now + wait, failures: failed.earlier_failures + 1 };
        self.delays.insert(failed.target, delay);
    }

    /// Whether a write to some object of this kind waits for a retry.
    pub fn is_retrying(&self, kind: &str) -> bool {
        self.delays
            .iter()
            .chain(&self.set_aside)
            .any(|(target, delay)| target.kind == kind && matches!(delay, Delay::Retry { .. }))
    }

    /// When the first delayed write of the last pass is due.
    pub fn next_due(&self) -> Option<Time> {
        self.delays.values().map(|delay| delay.until()).min()
    }
}

fn wait_after_error(earlier_failures: u32) -> Span {
    service::exponential_delay(FIRST_RETRY_AFTER_ERROR, LONGEST_RETRY_AFTER_ERROR, earlier_failures)
}

#[cfg(test)]
mod tests {
    use models::{
        shadow::{BottlerocketShadow, BottlerocketShadowStatus, Reason},
        version::Version,
    };
    use planner::cluster::Shadow;

    use super::*;

    fn at(millis: u64) -> Time {
        Time::UNIX_EPOCH + Span::millis(millis)
    }

    fn status() -> BottlerocketShadowStatus {
        BottlerocketShadowStatus::running(&Version::new(1, 2, 3))
    }

    /// A cluster in which the nodes `a` and `b` have shadows at this resource version.
    fn cluster_at(version: &str) -> ClusterState {
        let mut cluster = ClusterState::default();
        for node in ["a", "b"] {
            let mut shadow = BottlerocketShadow::for_node(node, "uid");
            shadow.metadata.resource_version = Some(version.into());
            shadow.status = Some(status());
            cluster.store_shadow(models::names::shadow_name(node), Shadow::read(shadow));
        }
        cluster
    }

    /// A write that only rewords the node's message.
    fn minor(node: &str) -> Write {
        let mut status = status();
        status.message = Some("reworded".into());
        Write::Status(node.into(), Box::new(status))
    }

    /// A write that changes the node's reason.
    fn major(node: &str) -> Write {
        let mut status = status();
        status.reason = Some(Reason::Blocked);
        Write::Status(node.into(), Box::new(status))
    }

    fn names(batch: &[DueWrite]) -> Vec<&str> {
        batch.iter().map(|due| due.target.name.as_str()).collect()
    }

    /// A queue in which a write to version 1 of the shadow of `a` failed at time zero.
    fn queue_after(reason: RetryReason) -> WriteQueue {
        let mut queue = WriteQueue::default();
        let mut batch = queue.next_batch(&cluster_at("1"), Pass::Fleet, vec![major("a")], at(0));
        queue.retry_later(batch.remove(0), reason, at(0));
        queue
    }

    #[test]
    fn a_pass_for_the_slots_keeps_the_delays_of_other_objects_and_does_not_wake_for_them() {
        let mut queue = queue_after(RetryReason::Conflict);
        queue.next_batch(&cluster_at("1"), Pass::Slots, Vec::new(), at(1));
        assert_eq!(queue.next_due(), None);

        assert!(queue.next_batch(&cluster_at("1"), Pass::Fleet, vec![major("a")], at(2)).is_empty());
        assert_eq!(queue.next_due(), Some(at(1000)));
    }

    #[test]
    fn a_batch_is_the_first_32_writes_in_the_plans_order() {
        let writes = (0..40).map(|number| Write::CreateShadow(number.to_string())).collect();
        let batch = WriteQueue::default().next_batch(&cluster_at("1"), Pass::Fleet, writes, at(0));
        let expected: Vec<String> = (0..32).map(|number| format!("brs-{number}")).collect();
        assert_eq!(names(&batch), expected);
    }

    #[test]
    fn a_minor_write_waits_two_seconds_from_when_it_was_first_planned() {
        let cluster = cluster_at("1");
        let mut queue = WriteQueue::default();
        assert_eq!(names(&queue.next_batch(&cluster, Pass::Fleet, vec![minor("a"), major("b")], at(0))), ["brs-b"]);
        assert!(queue.next_batch(&cluster, Pass::Fleet, vec![minor("a")], at(1999)).is_empty());
        assert_eq!(queue.next_due(), Some(at(2000)));
        assert!(!queue.is_retrying("BottlerocketShadow"));

        assert_eq!(names(&queue.next_batch(&cluster, Pass::Fleet, vec![minor("a")], at(2000))), ["brs-a"]);
        assert_eq!(queue.next_due(), None);
    }

    #[test]
    fn a_major_write_does_not_wait_behind_a_minor_one() {
        let cluster = cluster_at("1");
        let mut queue = WriteQueue::default();
        assert!(queue.next_batch(&cluster, Pass::Fleet, vec![minor("a")], at(0)).is_empty());
        assert_eq!(names(&queue.next_batch(&cluster, Pass::Fleet, vec![major("a")], at(1))), ["brs-a"]);
    }

    #[test]
    fn a_conflict_or_a_write_with_no_effect_delays_only_its_object_for_a_second() {
        let cluster = cluster_at("1");
        for reason in [RetryReason::Conflict, RetryReason::NoEffect] {
            let mut queue = queue_after(reason);
            assert_eq!(
                names(&queue.next_batch(&cluster, Pass::Fleet, vec![major("a"), major("b")], at(999))),
                ["brs-b"]
            );
            assert_eq!(queue.next_due(), Some(at(1000)));

            let batch = queue.next_batch(&cluster, Pass::Fleet, vec![major("a")], at(1000));
            assert_eq!(names(&batch), ["brs-a"]);
            assert_eq!(batch[0].earlier_failures, 1);
        }
    }

    #[test]
    fn a_new_version_of_the_object_ends_the_wait() {
        let mut queue = queue_after(RetryReason::Conflict);
        let batch = queue.next_batch(&cluster_at("2"), Pass::Fleet, vec![major("a")], at(1));
        assert_eq!(batch[0].target.resource_version, "2");
        assert_eq!(batch[0].earlier_failures, 0);
    }

    #[test]
    fn a_failure_is_forgotten_once_its_write_is_not_planned() {
        let mut queue = queue_after(RetryReason::Error);
        assert!(queue.is_retrying("BottlerocketShadow"));
        assert!(!queue.is_retrying("Node"));

        queue.next_batch(&cluster_at("1"), Pass::Fleet, Vec::new(), at(1));
        assert!(!queue.is_retrying("BottlerocketShadow"));
        assert_eq!(queue.next_due(), None);
    }

    #[test]
    fn the_wait_after_an_error_doubles_eight_times_and_has_jitter_of_a_quarter() {
        let cluster = cluster_at("1");
        let mut queue = WriteQueue::default();
        let mut now = at(0);
        for millis in [200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 51_200, 51_200] {
            let due = queue.next_batch(&cluster, Pass::Fleet, vec![major("a")], now).remove(0);
            assert_eq!(wait_after_error(due.earlier_failures), Span::millis(millis));

            queue.retry_later(due, RetryReason::Error, now);
            let retry_at = queue.next_due().unwrap();
            let wait = Span::between(now, retry_at);
            let allowed = Span::millis(millis * 3 / 4)..=Span::millis(millis * 5 / 4);
            assert!(allowed.contains(&wait), "{wait} is not near {millis}ms");
            now = retry_at;
        }
    }
}
