//! The top of the agent's decisions: the orders and the host go in, and one action comes out.
//!
//! The agent follows the order to its attempt, lets the attempt or the idle driver choose an action, and then decides
//! whether a report or the limit on writes comes before that action.

use models::{
    operation::OperationType,
    protocol::DrainProgress,
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Cause, Failure, Order, Step},
    text::one_line,
    time::{Span, Time},
};

use super::{
    action::{Action, Outcome},
    orders::{Orders, Timing},
    rate::WriteLimit,
    reporter::{OtherWork, Reporter},
    round::Round,
    state::Attempt,
};
use crate::driver::{Activity, Context, Driver, HostError, Idle};

/// How long the host's API may fail before an attempt with no commit fails.
const HOST_FAILURE_TIMEOUT: Span = Span::minutes(2);
/// The bounds on the wait before a failing host is observed again.
const SHORTEST_HOST_RETRY: Span = Span::millis(250);
const LONGEST_HOST_RETRY: Span = Span::seconds(30);
/// How long a download runs before it is reported. A quicker one is reported only once, when it is over.
const REPORT_DOWNLOAD_AFTER: Span = Span::seconds(10);

/// How long the agent waits for its watch to show an answer to an operation, before it answers again.
const ANSWER_AGAIN_AFTER: Span = Span::seconds(5);

/// The decisions of one agent process, for the kind of host that the driver `D` knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Agent<D> {
    driver: D,
    attempt: Option<Attempt>,
    reporter: Reporter,
    writes: WriteLimit,
    /// When observing the host first failed, if it still does.
    host_failing_since: Option<Time>,
    /// The UID of the operation that the agent last answered, and when it did.
    last_answer: Option<(String, Time)>,
}

impl<D: Driver> Agent<D> {
    /// An agent that continues from the status that its shadow has.
    pub fn resume(status: Option<&BottlerocketShadowStatus>, now: Time) -> Self {
        let Some(status) = status else { return Self::default() };
        Self {
            driver: D::resume(status, now),
            attempt: Attempt::resume(status, now),
            reporter: Reporter::resume(status),
            writes: WriteLimit::default(),
            host_failing_since: None,
            last_answer: None,
        }
    }

    /// The driver, for inputs that only its kind of host has.
    pub fn driver_mut(&mut self) -> &mut D {
        &mut self.driver
    }

    /// Takes in the status that the shadow is seen to have, so that a report that was lost or altered is sent again.
    pub fn see_status(&mut self, status: Option<&BottlerocketShadowStatus>) {
        self.reporter.see_status(status);
    }

    /// Whether the shadow has a report from this agent process, or from an earlier one.
    pub fn has_reported(&self) -> bool {
        self.reporter.has_reported()
    }

    /// Decides what to do.
    pub fn next(
        &mut self,
        orders: &Orders,
        host: Result<&D::Host, &HostError>,
        timing: Timing,
        now: Time,
    ) -> Action<D::Command> {
        let orders = &*orders.in_force();
        let order = self.follow_order(orders, now);
        let action = match host {
            Ok(host) => self.decide_with_host(orders, order, host, timing, now),
            Err(error) => self.decide_without_host(&error.to_string(), now),
        };
        self.update_report(orders, order, now);

        let other_work = self.classify(&action, now);
        let is_report_due = self.reporter.poll_due(orders.spec.is_some(), other_work, now);
        let is_write = is_report_due || matches!(&action, Action::Execute(command) if D::is_write(command));
        if is_write && let Err(allowed_at) = self.writes.take(now) {
            return Action::Wait(allowed_at);
        }
        if is_report_due {
            return Action::Report(Box::new(self.reporter.next_report()));
        }
        if let Action::Execute(command) = &action {
            self.driver.will_execute(command);
        }
        match (action, &orders.operation.unanswered) {
            // An answer goes only in place of a wait, so an apiserver that is too old to take it holds up nothing else.
            (Action::Wait(until), Some(uid)) if host.is_ok() => self.answer_or_wait(uid, until, now),
            (action, _) => action,
        }
    }

    fn answer_or_wait(&mut self, uid: &str, until: Time, now: Time) -> Action<D::Command> {
        if let Some((answered, at)) = &self.last_answer
            && answered == uid
            && now < *at + ANSWER_AGAIN_AFTER
        {
            return Action::Wait(until.min(*at + ANSWER_AGAIN_AFTER));
        }
        self.last_answer = Some((uid.into(), now));
        Action::Answer(uid.into())
    }

    /// Takes in the outcome of the last action.
    pub fn learn(&mut self, outcome: Outcome<D::CommandResult>, now: Time) {
        match outcome {
            Outcome::Reported => self.reporter.record_delivery(),
            Outcome::Drain(progress) => self.learn_drain_progress(progress, now),
            Outcome::Emptied => self.set_empty(true),
            Outcome::Executed(result) => self.driver.learn(result, now),
            Outcome::Reboot(answer) => self.learn_reboot_answer(answer, now),
        }
    }

    /// Switches to the attempt that the shadow orders, and returns its order.
    ///
    /// An earlier attempt that may have activated an update is reverted first. Until then there is no order to follow.
    fn follow_order<'a>(&mut self, orders: &'a Orders, now: Time) -> Option<&'a Order> {
        let order = orders.active_spec().and_then(BottlerocketShadowSpec::order);
        let ordered_id = order.map(|order| &order.attempt);
        let current_id = self.attempt.as_ref().map(|attempt| &attempt.id);
        if ordered_id != current_id {
            if self.attempt.as_ref().is_some_and(Attempt::may_still_reboot) {
                return None;
            }
            self.attempt = ordered_id.map(|id| Attempt::new(id.clone(), now));
            self.driver.reset_attempt(now);
        }

        if let Some(attempt) = &mut self.attempt
            && attempt.commit.is_none()
            && let Some(commit) = &orders.commit
            && commit.attempt == attempt.id
        {
            attempt.commit = Some(commit.clone());
        }
        order
    }

    fn decide_with_host(
        &mut self,
        orders: &Orders,
        order: Option<&Order>,
        host: &D::Host,
        timing: Timing,
        now: Time,
    ) -> Action<D::Command> {
        let context = Context {
            order: order.filter(|order| is_update(order)),
            step: self.step(),
            committed: self.is_committed(),
            host_was_failing: self.host_failing_since.is_some(),
            check_interval: timing.check_interval,
        };
        self.host_failing_since = None;
        let summary = self.driver.see_host(host, context, now);
        self.reporter.set_running_version(&summary.running);
        if let Some(failure) = summary.failure {
            self.fail_attempt(failure);
        }
        let activated = match summary.activity {
            Activity::Busy { poll_at } => return Action::Wait(poll_at),
            Activity::Free { activated } => activated,
        };

        if let Some(attempt) = &mut self.attempt {
            let driver = &mut self.driver;
            let running = &summary.running;
            let mut round = Round { attempt, driver, orders, host, running, activated, timing, now };
            if let Some(action) = round.next_action(order) {
                return action;
            }
        }
        match self.driver.idle(orders.spec.as_ref(), host, now) {
            Idle::Execute(command) => Action::Execute(command),
            Idle::Wait(until) => Action::Wait(until),
        }
    }

    fn decide_without_host(&mut self, error: &str, now: Time) -> Action<D::Command> {
        let failing_since = *self.host_failing_since.get_or_insert(now);
        // A host that is going down stops answering first, which is no error.
        if self.step() != Some(Step::Rebooting) {
            self.driver.report_error(one_line(error));
            if failing_since + HOST_FAILURE_TIMEOUT <= now && !self.is_committed() {
                self.fail_attempt(Failure::new(Cause::HostFailed, error));
            }
        }
        let delay = Span::between(failing_since, now).half();
        Action::Wait(now + delay.clamp(SHORTEST_HOST_RETRY, LONGEST_HOST_RETRY))
    }

    fn update_report(&mut self, orders: &Orders, order: Option<&Order>, now: Time) {
        if order.is_some()
            && let Some(attempt) = &mut self.attempt
            && attempt.progress.is_none()
            && attempt.started_at + REPORT_DOWNLOAD_AFTER <= now
        {
            attempt.set_step(Step::Downloading);
        }
        let progress = self.attempt.as_ref().and_then(|attempt| attempt.progress.as_ref());
        // The shadow's state and target version tell of updates alone.
        let update = order.filter(|order| is_update(order));
        let spec = orders.active_spec().filter(|spec| spec.order().is_none_or(is_update));
        self.reporter.update(spec, update, self.driver.report(), progress);
    }

    /// How `action` ranks against a changed report.
    fn classify(&self, action: &Action<D::Command>, now: Time) -> OtherWork {
        if matches!(action, Action::Execute(_)) {
            OtherWork::Command
        } else if self.driver.is_checking(now) {
            OtherWork::QuickCheck
        } else {
            OtherWork::CanWait
        }
    }

    fn set_empty(&mut self, is_empty: bool) {
        if let Some(attempt) = &mut self.attempt {
            attempt.is_empty = is_empty;
        }
    }

    fn learn_drain_progress(&mut self, progress: DrainProgress, now: Time) {
        self.set_empty(false);
        match progress {
            DrainProgress::Waiting { step, detail } => {
                if let Some(attempt) = &mut self.attempt {
                    attempt.set_step(step).detail = Some(detail);
                }
            }
            DrainProgress::Committed(commit) => {
                if let Some(attempt) = &mut self.attempt {
                    attempt.commit = Some(commit);
                }
            }
            DrainProgress::Failed(failure) => self.fail_attempt(failure),
            // The watch of the shadow is about to show that the admission is gone.
            DrainProgress::NotAdmitted => self.driver.back_off(now),
        }
    }

    fn learn_reboot_answer(&mut self, answer: Result<(), HostError>, now: Time) {
        match answer {
            // The shutdown can cut the answer off.
            Ok(()) | Err(HostError::NoAnswer(_)) => {
                if let Some(attempt) = &mut self.attempt {
                    attempt.record_reboot_request();
                }
            }
            Err(HostError::Unreachable(_) | HostError::Busy) => self.driver.back_off(now),
            Err(HostError::Refused(error)) => {
                if let Some(attempt) = &mut self.attempt {
                    attempt.record_reboot_refusal(Failure::new(Cause::HostFailed, error));
                }
            }
        }
    }

    fn fail_attempt(&mut self, failure: Failure) {
        if let Some(attempt) = &mut self.attempt {
            attempt.fail(failure);
        }
    }

    fn step(&self) -> Option<Step> {
        self.attempt.as_ref()?.step()
    }

    fn is_committed(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.commit.is_some())
    }

    /// The report as of the last decision.
    #[cfg(test)]
    pub(super) fn report(&self) -> &models::shadow::Report {
        self.reporter.report()
    }
}

fn is_update(order: &Order) -> bool {
    OperationType::of_attempt(&order.attempt).is_none()
}
