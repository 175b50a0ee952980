//! What the agent remembers of one attempt: steps and failures go in, and the progress for its report comes out.

use models::{
    operation::OperationType,
    shadow::{BottlerocketShadowStatus, Commit, Failure, Progress, Step},
    time::{Span, Time},
};

/// How old the reported time of a reboot request may be when the request is sent.
const REBOOT_TIME_MAX_AGE: Span = Span::seconds(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Attempt {
    pub id: String,
    /// When this process took up the attempt.
    pub started_at: Time,
    pub commit: Option<Commit>,
    /// What the agent reports of the attempt. A new attempt has no progress yet, which saves a write.
    pub progress: Option<Progress>,
    /// The time of a reboot request is in `progress`, but the host has yet to get that request.
    reboot_pending: bool,
    /// Whether this very process has asked the host to reboot, so that the reboot is yet to come.
    pub has_asked_to_reboot: bool,
    /// Whether the drain has just found the node empty, and has stopped short of its commit.
    pub is_empty: bool,
    /// Since when an obstacle on the host has kept a requested reboot waiting.
    pub obstructed_since: Option<Time>,
}

impl Attempt {
    pub fn new(id: String, now: Time) -> Self {
        Self {
            id,
            started_at: now,
            commit: None,
            progress: None,
            reboot_pending: false,
            has_asked_to_reboot: false,
            is_empty: false,
            obstructed_since: None,
        }
    }

    /// The attempt that an earlier agent process reported in `status`, if any.
    pub fn resume(status: &BottlerocketShadowStatus, now: Time) -> Option<Self> {
        let progress = status.agent.as_ref()?.progress.as_ref()?;
        let mut attempt = Self::new(progress.attempt.clone(), now);
        attempt.commit = status.commit(&progress.attempt).cloned();
        attempt.progress = Some(progress.clone());
        Some(attempt)
    }

    /// The kind of work, unless it is an update.
    pub fn operation(&self) -> Option<OperationType> {
        OperationType::of_attempt(&self.id)
    }

    pub fn step(&self) -> Option<Step> {
        self.progress.as_ref().map(|progress| progress.step)
    }

    /// Moves to `step`, and clears the detail of the step before.
    pub fn set_step(&mut self, step: Step) -> &mut Progress {
        let progress = self.progress.get_or_insert_with(|| Progress {
            attempt: self.id.clone(),
            step,
            detail: None,
            reboot_asked_at: None,
            failure: None,
        });
        progress.step = step;
        progress.detail = None;
        progress
    }

    /// Fails the attempt. Only the first failure is reported.
    pub fn fail(&mut self, failure: Failure) {
        let step = self.step().unwrap_or(Step::Downloading);
        let progress = self.set_step(step);
        if progress.failure.is_none() {
            progress.failure = Some(failure);
        }
    }

    pub fn is_failed_or_reverted(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.failure.is_some() || progress.step == Step::Undone)
    }

    /// Whether the attempt is committed and not yet over, so that the host may hold an update that it activated.
    pub fn may_still_reboot(&self) -> bool {
        self.commit.is_some() && !matches!(self.step(), Some(Step::Undone | Step::Rebooted))
    }

    /// Notes the intent to reboot. The report goes out before the request, so that a restarted agent knows that the
    /// host may be going down.
    pub fn announce_reboot(&mut self, now: Time) {
        let was_announced = self.reboot_pending;
        self.reboot_pending = true;

        // The wait for the shutdown counts from the reported time, so a report that took long is renewed.
        let progress = self.set_step(Step::Rebooting);
        let is_recent = progress.reboot_asked_at.is_some_and(|asked_at| now < asked_at + REBOOT_TIME_MAX_AGE);
        if !(was_announced && is_recent) {
            progress.reboot_asked_at = Some(now);
        }
    }

    /// Notes that the host has received the request to reboot, or may have.
    pub fn record_reboot_request(&mut self) {
        self.reboot_pending = false;
        self.has_asked_to_reboot = true;
    }

    /// Fails the attempt because the host has refused to reboot, and so is not going down.
    pub fn record_reboot_refusal(&mut self, failure: Failure) {
        if let Some(progress) = &mut self.progress {
            progress.reboot_asked_at = None;
        }
        self.fail(failure);
    }

    /// When the host was last asked to reboot. An intent that is only announced does not count.
    pub fn reboot_asked_at(&self) -> Option<Time> {
        if self.reboot_pending {
            return None;
        }
        self.progress.as_ref()?.reboot_asked_at
    }
}
