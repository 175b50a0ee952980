//! The work on one admitted node. The admission's state, flags and commit go in, and a [`Phase`] comes out.

use models::{
    ledger::Slot,
    marks::{Mark, Marks},
    shadow::{Admission, Commit, Failure, Progress, State, Step},
    time::Time,
    version::Version,
};

use super::{NodeView, Snapshot, Work};
use crate::cluster::Shadow;

/// A node whose shadow or operation has the admission of its slot.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub node: &'a NodeView<'a>,
    pub shadow: &'a Shadow,
    pub marks: &'a Marks,
    pub slot: &'a Slot,
    pub admission: &'a Admission,
}

/// How far an attempt has come. A good one passes through `Preparing`, `Draining`, either `Rebooting` or
/// `InMaintenance`, `Verifying`, `Soaking` and `Releasing`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase<'a> {
    /// The node is in service, while its image is checked and its `beforeDrain` hooks run.
    Preparing,
    /// The apiserver drains the node. The attempt can still be cancelled.
    Draining,
    /// The drain has ended with this commit, and the host may reboot at any moment.
    Rebooting(&'a Commit),
    /// The drain has ended with this commit, and the node stays out until its request is withdrawn.
    InMaintenance(&'a Commit),
    /// The node is back, and must prove healthy before it is uncordoned.
    Verifying,
    /// The node has been back in service since this time. It keeps its slot until its workloads are back too.
    Soaking(Time),
    /// The node was verifying or soaking, and has rebooted into another version since.
    LeftVersion,
    /// Somebody else has set the shadow's state.
    Overwritten,
    /// The attempt has failed or was cancelled. The node is released once its host is sure not to reboot.
    Aborting(&'a Failure),
    /// The attempt has failed after it changed the node. The node stays out until it is healthy or is repaired.
    Unhealthy(&'a Failure),
    /// The attempt is over. Only the marks and the slot are left to release.
    Releasing,
}

/// How an attempt came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The scheduler admitted the node.
    Scheduled,
    /// The node was found in the middle of an update with no record of it, so its host may hold an activated image.
    TakenOver,
    /// An earlier attempt left the node unhealthy, and this one runs in the same slot.
    Repair,
}

impl<'a> Attempt<'a> {
    pub fn phase(&self, snapshot: &Snapshot) -> Phase<'a> {
        if self.admission.ended {
            return Phase::Releasing;
        }
        if let Some(failure) = &self.admission.failure {
            let was_worked_on = self.work() == Work::Maintenance && self.commit().is_some();
            let has_changed_node =
                was_worked_on || self.has_rebooted() || self.is_back() || self.origin() == Origin::Repair;
            let must_prove_health = has_changed_node && !snapshot.is_leaving_management(self.node);
            if must_prove_health && !self.may_still_reboot(snapshot.now) {
                return Phase::Unhealthy(failure);
            }
            return Phase::Aborting(failure);
        }
        match self.node.state() {
            State::StagedAndPerformedUpdate => Phase::Preparing,
            State::RebootedIntoUpdate => match self.commit() {
                None => Phase::Draining,
                Some(commit) if self.work() == Work::Maintenance => Phase::InMaintenance(commit),
                Some(commit) => Phase::Rebooting(commit),
            },
            State::MonitoringUpdate if self.is_back() => {
                self.in_service_since().map_or(Phase::Verifying, Phase::Soaking)
            }
            State::MonitoringUpdate if self.has_rebooted() => Phase::LeftVersion,
            State::MonitoringUpdate | State::Idle | State::ErrorReset => Phase::Overwritten,
        }
    }

    pub fn origin(&self) -> Origin {
        if self.admission.inherited {
            Origin::TakenOver
        } else if self.admission.repair {
            Origin::Repair
        } else {
            Origin::Scheduled
        }
    }

    pub fn work(&self) -> Work<'a> {
        Work::of_attempt(&self.admission.id, self.version())
    }

    /// The version that the attempt installs. An operation has one that no release has; see [`Work::stored_version`].
    pub fn version(&self) -> &'a Version {
        &self.admission.order.version
    }

    /// When the attempt entered its present state.
    pub fn state_since(&self) -> Time {
        let since = match self.work() {
            Work::Update(_) => self.shadow.spec.since(),
            Work::Reboot | Work::Maintenance => self.node.operation.and_then(|operation| operation.status.step_since),
        };
        since.unwrap_or(self.admission.order.since)
    }

    /// When the node was first seen to be back.
    pub fn rebooted_at(&self) -> Time {
        self.admission.rebooted_at.unwrap_or_else(|| self.state_since())
    }

    /// The agent's progress with this attempt.
    pub fn progress(&self) -> Option<&'a Progress> {
        self.shadow.status.as_ref()?.progress(&self.admission.order.attempt)
    }

    pub fn commit(&self) -> Option<&'a Commit> {
        self.node.commit()
    }

    /// Whether the boot ID has changed since the commit.
    pub fn has_rebooted(&self) -> bool {
        self.commit().is_some_and(|commit| commit.boot_id != self.node.object.boot_id)
    }

    /// Whether the work itself is done, so that only the node's health is left to check.
    pub fn is_back(&self) -> bool {
        match self.work() {
            Work::Update(version) => self.has_come_up_on(version),
            Work::Reboot => self.has_rebooted(),
            Work::Maintenance => self.admission.rebooted_at.is_some(),
        }
    }

    /// The kubelet's word is enough, since the release may have broken the agent.
    fn has_come_up_on(&self, version: &Version) -> bool {
        let is_reported = self.node.runs(version) || self.node.object.version.as_ref() == Some(version);
        is_reported && (self.has_rebooted() || self.commit().is_none())
    }

    /// Whether the Node is Ready and still has the boot ID of the commit.
    pub fn never_went_down(&self) -> bool {
        !self.has_rebooted() && self.node.object.is_ready()
    }

    /// Whether the agent has confirmed that no image is activated, after the attempt failed.
    pub fn is_reverted(&self) -> bool {
        self.progress().is_some_and(|progress| progress.step == Step::Undone)
    }

    /// Whether this is an operation whose agent has yet to report that the host is up. A host that has only just been
    /// switched off, or is about to go down, still has a Ready Node.
    pub fn awaits_word_from_host(&self) -> bool {
        let is_up = self.progress().is_some_and(|progress| matches!(progress.step, Step::Rebooted | Step::Undone));
        !self.work().is_update() && !is_up
    }

    /// Whether the host of a failed attempt may yet reboot into the image.
    pub fn may_still_reboot(&self, now: Time) -> bool {
        if self.is_reverted() || self.work() == Work::Maintenance {
            return false;
        }
        match self.commit() {
            Some(_) => !self.has_rebooted(),
            // The agent of a node that was taken over may never answer, so it is waited for only until a deadline.
            None => self.origin() == Origin::TakenOver && now < self.revert_deadline(),
        }
    }

    /// By when a failed attempt should have been reverted.
    pub fn revert_deadline(&self) -> Time {
        self.state_since() + self.node.health_timeout()
    }

    /// Whether the attempt has cordoned the node.
    pub fn has_cordoned(&self) -> bool {
        if self.origin() == Origin::Repair {
            // A repair begins behind the cordon of the attempt that failed.
            return self.marks.has(Mark::Cordon);
        }
        self.drain_has_cordoned()
    }

    /// Whether the operator has lifted the drain's cordon. A cordon that a person lifts stays in the record of marks.
    pub fn has_lifted_cordon(&self) -> bool {
        let is_recorded = self.marks.record.marks.contains(&Mark::Cordon);
        self.drain_has_cordoned() && !self.marks.has(Mark::Cordon) && !is_recorded
    }

    /// Whether the Node's marks may be changed for this attempt. They may not if the Node's record is of a later
    /// attempt, which shows that the cache of shadows is behind.
    pub fn may_edit_marks(&self) -> bool {
        let drain = self.marks.record.drain.as_ref();
        let is_other_drain = drain.is_some_and(|drain| drain.attempt != self.admission.order.attempt);
        let is_later_attempt = is_other_drain && self.commit().is_some() && self.origin() != Origin::TakenOver;
        self.owns_record() && !is_later_attempt
    }

    fn drain_has_cordoned(&self) -> bool {
        self.marks.record.drain.as_ref().is_some_and(|drain| drain.cordoned_at.is_some())
    }

    /// Whether the Node's record of marks belongs to this admission.
    fn owns_record(&self) -> bool {
        match &self.marks.record.claim {
            Some(claim) => *claim == self.admission.id,
            // The agent of Brupop 1.4 drains with no claim.
            None => self.marks.record.drain.is_some(),
        }
    }

    fn in_service_since(&self) -> Option<Time> {
        match self.marks.record.returned_at {
            Some(returned_at) => Some(returned_at),
            None if self.owns_record() => None,
            // Somebody has removed the record, so the operator has no cordon left to lift.
            None => Some(self.state_since()),
        }
    }
}
