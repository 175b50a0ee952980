//! A node that is back on the new version: it proves its health, returns to service, and soaks.

use models::{
    marks::Mark,
    shadow::{Cause, Failure, State, Step},
    time::{self, Span, Time},
};

use super::{Flight, checks::Shortfall, hooks::Hooks};
use crate::{
    health::recovery::{self, Reading},
    member::Member,
    pass::Verdict,
};

/// A node gets this long to become healthy behind its cordon, even if evicted pods are waiting for it.
const CORDONED_START: Span = Span::seconds(30);
/// After so many, the next relapse fails a node without the usual time to get over it.
const MOST_RELAPSES: u32 = 3;

impl Flight<'_, '_> {
    pub(super) fn monitor(&mut self) -> Result<Verdict, Failure> {
        // If somebody has removed the record, there is nothing of ours to take off.
        let returned_at = self.marks.record.returned_at.or((!self.has_record()).then(|| self.since()));
        let healthy = match self.health() {
            Ok(healthy) => healthy,
            Err(shortfall) => return self.wait_for_health(shortfall, returned_at),
        };
        self.extension().down = false;
        self.extension().unhealthy_since = None;
        self.extension().failed_late = false;
        let Some(returned_at) = returned_at else {
            return match self.run_after_reboot_hooks(healthy.since) {
                Hooks::Starting(verdict) | Hooks::Running(verdict) => {
                    self.uncordon_if_needed();
                    Ok(verdict)
                }
                Hooks::CannotRun(message) => Err(Failure::new(Cause::HookFailed, message)),
                Hooks::Failed(message) => Err(Failure::new(Cause::Unhealthy, message)),
                Hooks::Done => {
                    self.return_to_service();
                    Ok(Verdict::updating(Step::Rebooted, "returning to service"))
                }
            };
        };

        // Taking a pod or a hook away frees the node, but does not show that the release is good.
        let can_recover = healthy.is_complete && self.has_run_its_old_hooks();
        let reading =
            if can_recover { Reading::Healthy { last_restart: healthy.last_restart } } else { Reading::NotHealthy };
        let recovered_at = self.note_recovery(reading);
        // Skip the waits for a node that the operator is letting go of: they only protect the next drain.
        if self.pass.is_letting_go(self.member) {
            return Ok(self.succeed());
        }
        if let Some(wait) = self.awaited_workload(returned_at) {
            return Ok(Verdict::updating(Step::Verifying, wait));
        }
        if let Some(until) = recovered_at {
            let message = format!("healthy again; its failure stands until {}", time::show(until));
            return Ok(Verdict::updating(Step::Soaking, message));
        }
        let soaked = healthy.since.max(returned_at) + self.member.soak();
        if self.member.soak() > Span::ZERO && !self.pass.is_past(soaked) {
            return Ok(Verdict::updating(Step::Soaking, format!("healthy, and watched until {}", time::show(soaked))));
        }
        // The failure goes before the slot does, since only the slot keeps the baseline that it is judged against.
        if self.had_failure() && can_recover {
            return Ok(Verdict::updating(Step::Soaking, "healthy again"));
        }
        Ok(self.succeed())
    }

    fn wait_for_health(&mut self, shortfall: Shortfall, returned_at: Option<Time>) -> Result<Verdict, Failure> {
        self.note_recovery(Reading::NotHealthy);
        let timeout = self.member.health_timeout();
        let deadline = match returned_at {
            Some(returned_at) => self.note_relapse(&shortfall, returned_at),
            // A node that is uncordoned early gets the whole timeout from the latest time at which that happens.
            None if self.uncordon_if_needed() => self.rebooted_at() + timeout.half() + timeout,
            None => self.commit().map_or(self.since(), |commit| commit.at) + timeout,
        };
        if self.pass.is_past(deadline.max(shortfall.grace.unwrap_or(deadline))) {
            return Err(Failure::new(Cause::Unhealthy, shortfall.message));
        }
        Ok(Verdict::updating(Step::Rebooted, format!("waiting, as {}", shortfall.message)))
    }

    /// Notes that a node which is back in service is unhealthy again, and returns when that fails it.
    fn note_relapse(&mut self, shortfall: &Shortfall, returned_at: Time) -> Time {
        let (now, timeout) = (self.pass.now, self.member.health_timeout());
        let window_end = returned_at + self.member.soak() + timeout;
        let failed_before = self.had_failure();
        let extension = self.extension();
        if extension.unhealthy_since.is_none() {
            *extension.relapses.get_or_insert(0) += 1;
        }
        let since = *extension.unhealthy_since.get_or_insert(shortfall.since.unwrap_or(now).max(returned_at));
        extension.failed_late = since > window_end && !failed_before;
        // Each relapse starts the soak again, so a node that keeps relapsing would hold its slot for ever.
        if extension.relapses > Some(MOST_RELAPSES) { window_end } else { window_end.max(since + timeout) }
    }

    pub(super) fn run_after_reboot_hooks(&mut self, healthy_since: Time) -> Hooks {
        self.run_hooks("after", self.member.after_reboot(), healthy_since.max(self.rebooted_at()))
    }

    /// Lifts the cordon of a node that may be waiting for pods which wait for it. Returns whether that applies to the node.
    fn uncordon_if_needed(&mut self) -> bool {
        let Some(needed_from) = self.is_needed_from() else { return self.has_lifted_its_cordon() };
        if self.pass.is_past(needed_from) {
            self.edit_own_marks(|marks| marks.remove(Mark::Cordon));
        }
        true
    }

    /// Whether the drain's cordon is gone from the Node and from the record. One that a person lifts stays in the record.
    pub(super) fn has_lifted_its_cordon(&self) -> bool {
        let record = &self.marks.record;
        let was_cordoned = record.drain.as_ref().is_some_and(|drain| drain.cordoned_at.is_some());
        was_cordoned && !self.marks.has(Mark::Cordon) && !record.marks.contains(&Mark::Cordon)
    }

    /// From when the node must take pods although it is not healthy, if there are pods with nowhere else to go.
    ///
    /// Its own pods or hooks may need an evicted workload, as they do DNS. One with no Ready pod left gets the node
    /// almost at once. One that still has some probably serves, so the node first gets half of its timeout.
    pub(super) fn is_needed_from(&mut self) -> Option<Time> {
        self.member.node.ready_since?;
        let timeout = self.member.health_timeout();
        let soon = CORDONED_START.min(timeout.half().half());
        let takes_pods = |other: &Member| {
            // A node that is being judged itself may be uncordoned only for want of this one.
            let is_judged =
                other.admission().is_some_and(|admission| !admission.ended && admission.draining_since.is_some())
                    && other.marks().is_some_and(|marks| marks.record.returned_at.is_none());
            other.name != self.member.name
                && !is_judged
                && other.node.ready_since.is_some()
                && other.marks().is_some_and(|marks| !marks.has(Mark::Cordon))
        };
        let is_the_only_node = !self.pass.members.iter().any(takes_pods);
        let anything_waits = !self.member.after_reboot().is_empty() || self.pass.workloads().has_unschedulable;
        let waits = self.admission.baseline.workloads.iter().filter_map(|(name, before)| {
            let workload = self.pass.workloads().get(name);
            let is_stranded =
                workload.has_unschedulable && workload.ready < (*before).max(1) && !workload.is_the_operators;
            is_stranded.then_some(if workload.ready == 0 { soon } else { timeout.half() })
        });
        let wait = waits.chain((is_the_only_node && anything_waits).then_some(soon)).min()?;
        Some(self.rebooted_at() + wait)
    }

    fn return_to_service(&mut self) {
        let now = self.pass.now;
        self.edit_own_marks(|marks| {
            Mark::OUT_OF_SERVICE.into_iter().chain([Mark::Steering]).for_each(|mark| marks.remove(mark));
            marks.record.returned_at = Some(now);
        });
    }

    fn succeed(&mut self) -> Verdict {
        self.go(State::Idle, |next| next.ended = true);
        Verdict::updating(Step::Verifying, "healthy")
    }

    /// Moves the clock of the node's own failure on this version. While that stands, this returns until when.
    fn note_recovery(&mut self, reading: Reading) -> Option<Time> {
        let version = &self.admission.order.version;
        self.had_failure().then(|| recovery::note(self.pass, version, self.member.name, reading)).flatten()
    }

    /// Whether a node that has returned to service has passed every hook that it had when it failed.
    fn has_run_its_old_hooks(&self) -> bool {
        let failure = self.pass.extensions.failure(&self.admission.order.version, self.member.name);
        failure.is_none_or(|failure| failure.hooks.iter().all(|hook| self.member.after_reboot().contains(hook)))
    }

    /// Whether this attempt has left the node unhealthy, and that failure has not been withdrawn.
    pub(super) fn has_failed(&self) -> bool {
        self.had_failure() || self.admission.failure.as_ref().is_some_and(|failure| failure.cause == Cause::Unhealthy)
    }

    /// Whether the stored ledger holds a failure of the node itself on this version.
    fn had_failure(&self) -> bool {
        let release = self.pass.world.ledger.ledger.releases.get(&self.admission.order.version);
        release.and_then(|release| release.failures.get(self.member.name)).is_some_and(|blame| blame.revision.is_none())
    }

    fn rebooted_at(&self) -> Time {
        self.admission.rebooted_at.unwrap_or_else(|| self.since())
    }
}
