//! The decisions of leader election, with no I/O: the Lease's spec goes in, and what to write to it and when comes out.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};

/// This replica, as it appears in the Lease.
pub(super) struct Candidate {
    pub identity: String,
    pub lease_duration: Duration,
}

/// What to do about a Lease that has just changed, unless it changes again first.
#[derive(Debug, PartialEq)]
pub(super) enum LeaseAction {
    /// Nobody holds the Lease, so take it at once.
    Acquire,
    /// This replica holds the Lease, so renew it.
    Renew { after: Duration },
    /// Another replica holds the Lease, so take it only when it has expired.
    Wait { expires_after: Duration },
}

impl Candidate {
    /// Decides what to do about a Lease that has just changed. `is_recently_written` says whether this process has
    /// written to the Lease lately.
    ///
    /// Another replica's Lease expires by this process's clock. Its timestamps are ignored, since clocks may differ.
    pub fn decide(&self, spec: Option<&LeaseSpec>, is_recently_written: bool) -> LeaseAction {
        let Some(spec) = spec else { return LeaseAction::Acquire };
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder.is_empty() {
            return LeaseAction::Acquire;
        }
        if holder == self.identity {
            // A container that restarted with its host finds its own name in the Lease, and resumes at once.
            let after = if is_recently_written { self.lease_duration / 3 } else { Duration::ZERO };
            return LeaseAction::Renew { after };
        }
        let expires_after = match spec.lease_duration_seconds {
            Some(seconds) => Duration::from_secs(seconds.unsigned_abs().into()),
            None => self.lease_duration,
        };
        LeaseAction::Wait { expires_after }
    }

    /// How long this replica leads after it has sent a renewal. It stops before another replica may take the Lease.
    pub fn renew_deadline(&self) -> Duration {
        self.lease_duration * 5 / 6
    }

    /// The spec that acquires or renews the Lease.
    pub fn held_spec(&self, mut spec: LeaseSpec, now: Timestamp) -> LeaseSpec {
        if !self.holds(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(MicroTime(now));
            spec.lease_transitions = match spec.lease_transitions {
                Some(count) => Some(count.saturating_add(1)),
                None => Some(0),
            };
        }
        spec.renew_time = Some(MicroTime(now));
        spec.lease_duration_seconds = Some(self.lease_duration.as_secs_f64().ceil() as i32);
        spec
    }

    /// The spec that frees the Lease, or `None` if this replica does not hold it.
    pub fn released_spec(&self, spec: LeaseSpec) -> Option<LeaseSpec> {
        if !self.holds(&spec) {
            return None;
        }
        Some(LeaseSpec { holder_identity: None, lease_duration_seconds: Some(1), ..spec })
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate() -> Candidate {
        Candidate { identity: "me".into(), lease_duration: Duration::from_secs(15) }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A Lease of 40 seconds that was last renewed in 1970.
    fn held_by(holder: &str) -> LeaseSpec {
        LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(40),
            lease_transitions: Some(3),
            acquire_time: Some(MicroTime(at(100))),
            renew_time: Some(MicroTime(at(200))),
            ..LeaseSpec::default()
        }
    }

    #[test]
    fn a_lease_with_no_holder_is_acquired_at_once() {
        assert_eq!(candidate().decide(None, false), LeaseAction::Acquire);
        assert_eq!(candidate().decide(Some(&LeaseSpec::default()), true), LeaseAction::Acquire);
        assert_eq!(candidate().decide(Some(&held_by("")), false), LeaseAction::Acquire);
    }

    #[test]
    fn the_leader_renews_after_a_third_of_the_duration_and_stops_leading_before_its_end() {
        let action = candidate().decide(Some(&held_by("me")), true);
        assert_eq!(action, LeaseAction::Renew { after: Duration::from_secs(5) });
        assert_eq!(candidate().renew_deadline(), Duration::from_millis(12_500));
    }

    #[test]
    fn a_restarted_leader_resumes_at_once() {
        assert_eq!(candidate().decide(Some(&held_by("me")), false), LeaseAction::Renew { after: Duration::ZERO });
    }

    #[test]
    fn the_standby_waits_for_the_holders_whole_duration_however_old_the_timestamps_are() {
        let action = candidate().decide(Some(&held_by("other")), false);
        assert_eq!(action, LeaseAction::Wait { expires_after: Duration::from_secs(40) });
    }

    #[test]
    fn a_lease_with_no_duration_gets_the_standbys() {
        let spec = LeaseSpec { lease_duration_seconds: None, ..held_by("other") };
        let action = candidate().decide(Some(&spec), false);
        assert_eq!(action, LeaseAction::Wait { expires_after: Duration::from_secs(15) });
    }

    #[test]
    fn a_takeover_counts_as_a_transition_and_a_renewal_does_not() {
        let renewed =
            LeaseSpec { lease_duration_seconds: Some(15), renew_time: Some(MicroTime(at(300))), ..held_by("me") };
        assert_eq!(candidate().held_spec(held_by("me"), at(300)), renewed);

        let taken_over = LeaseSpec { lease_transitions: Some(4), acquire_time: Some(MicroTime(at(300))), ..renewed };
        assert_eq!(candidate().held_spec(held_by("other"), at(300)), taken_over);
    }

    #[test]
    fn the_first_holder_starts_the_count_and_rounds_its_duration_up() {
        let candidate = Candidate { lease_duration: Duration::from_millis(1500), ..candidate() };
        let spec = candidate.held_spec(LeaseSpec::default(), at(300));
        assert_eq!(spec.lease_transitions, Some(0));
        assert_eq!(spec.lease_duration_seconds, Some(2));
    }

    #[test]
    fn only_the_holder_releases_the_lease() {
        let released = LeaseSpec { holder_identity: None, lease_duration_seconds: Some(1), ..held_by("me") };
        assert_eq!(candidate().released_spec(held_by("me")), Some(released));
        assert_eq!(candidate().released_spec(held_by("other")), None);
    }
}
