//! One round of an attempt: the order and the host go in, and the attempt's next action comes out.
//!
//! Before its commit, an attempt has the driver prepare the host, and then asks for the drain. After its commit, it has
//! the driver activate the update, and then reboots. An attempt that has failed or lost its order is reverted.
//!
//! An operation takes the same steps with nothing to prepare or activate, and maintenance leaves out the reboot too. A
//! requested reboot waits at each step while the driver sees an obstacle.

use models::{
    operation::OperationType,
    shadow::{Cause, Failure, Order, State, Step},
    time::{Span, Time},
    version::Version,
};

use super::{
    action::Action,
    orders::{Orders, Timing},
    state::Attempt,
};
use crate::driver::{Driver, Goal, Next, RebootReadiness};

/// How long an obstacle may hold up a reboot that has begun. Most runs of a package manager end sooner, and the drain is
/// then not wasted.
const OBSTACLE_TIMEOUT: Span = Span::minutes(5);

/// Everything that one round reads and changes. A round runs only while the host is not busy.
pub(super) struct Round<'a, D: Driver> {
    pub attempt: &'a mut Attempt,
    pub driver: &'a mut D,
    pub orders: &'a Orders,
    pub host: &'a D::Host,
    /// The version that the host runs.
    pub running: &'a Version,
    /// Whether the host's next boot would start an update.
    pub activated: bool,
    pub timing: Timing,
    pub now: Time,
}

impl<D: Driver> Round<'_, D> {
    /// The attempt's next action, or `None` if the attempt does not need the host at the moment.
    pub fn next_action(&mut self, order: Option<&Order>) -> Option<Action<D::Command>> {
        let Some(order) = order else {
            return self.revert(false);
        };
        let inherited = self.orders.admission().is_some_and(|admission| admission.inherited);
        if self.orders.is_aborted() {
            return self.revert(inherited);
        }
        if self.is_back(order) {
            let progress = self.attempt.set_step(Step::Rebooted);
            progress.failure = None;
            return None;
        }
        if self.attempt.is_failed_or_reverted() {
            return self.revert(inherited);
        }

        let result = match (self.attempt.operation(), &self.attempt.commit) {
            (None, None) => self.prepare_and_drain(order),
            (Some(OperationType::Reboot), None) => self.unless_obstructed(|round| round.drain(order)),
            (Some(_), None) => Ok(self.drain(order)),
            (None | Some(OperationType::Reboot), Some(_)) => self.activate_and_reboot(order),
            (Some(_), Some(_)) => Ok(None),
        };
        match result {
            Ok(action) => action,
            Err(failure) => {
                self.attempt.fail(failure);
                self.revert(inherited)
            }
        }
    }

    /// Whether the attempt's work is done, and the host will stay up.
    fn is_back(&self, order: &Order) -> bool {
        match self.attempt.operation() {
            None => *self.running == order.version,
            Some(OperationType::Reboot) => self.attempt.commit.is_some() && self.has_rebooted(),
            Some(_) => self.orders.asks_for(State::MonitoringUpdate),
        }
    }

    fn prepare_and_drain(&mut self, order: &Order) -> Result<Option<Action<D::Command>>, Failure> {
        let action = match self.driver.next(Goal::Prepared(order), self.host, self.now) {
            Next::Execute(command) => Action::Execute(command),
            Next::Wait(until) => Action::Wait(until),
            Next::Done => return Ok(self.drain(order)),
            Next::Failed(failure) => return Err(failure),
        };
        // An attempt that had come further goes back a step if the host has lost its download.
        if self.attempt.step().is_some() && self.driver.needs_download(order) {
            self.attempt.set_step(Step::Downloading);
        }
        Ok(Some(action))
    }

    /// Asks for the drain of a prepared host, once the controller wants the reboot.
    fn drain(&mut self, order: &Order) -> Option<Action<D::Command>> {
        if matches!(self.attempt.step(), None | Some(Step::Downloading)) {
            self.attempt.set_step(Step::Downloaded);
        }
        if !self.orders.asks_for(State::RebootedIntoUpdate) {
            return None;
        }
        let is_reboot = self.attempt.operation() == Some(OperationType::Reboot);
        let must_look_again = D::HAS_REBOOT_OBSTACLES && is_reboot && !self.attempt.is_empty;
        let request = if must_look_again { Action::Empty } else { Action::Drain };
        Some(self.after_backoff(request(order.attempt.clone())))
    }

    /// Takes the next step of a requested reboot, if the host is ready for it.
    fn unless_obstructed(
        &mut self,
        step: impl FnOnce(&mut Self) -> Option<Action<D::Command>>,
    ) -> Result<Option<Action<D::Command>>, Failure> {
        match self.driver.before_reboot(self.host, self.now) {
            RebootReadiness::Ready => {
                self.attempt.obstructed_since = None;
                Ok(step(self))
            }
            RebootReadiness::Execute(command) => Ok(Some(Action::Execute(command))),
            RebootReadiness::Obstacle(obstacle) => {
                self.attempt.is_empty = false;
                if self.now < *self.attempt.obstructed_since.get_or_insert(self.now) + OBSTACLE_TIMEOUT {
                    return Ok(None);
                }
                Err(Failure::new(
                    Cause::HostFailed,
                    format!("the reboot has waited {OBSTACLE_TIMEOUT}, and {obstacle}"),
                ))
            }
        }
    }

    fn activate_and_reboot(&mut self, order: &Order) -> Result<Option<Action<D::Command>>, Failure> {
        if self.has_rebooted() {
            return Err(self.wrong_version_failure(order));
        }
        if let Some(deadline) = self.shutdown_deadline() {
            return Ok(Some(Action::Wait(deadline)));
        }
        if self.orders.uncordoned.as_ref() == Some(&order.attempt) {
            return Err(Failure::new(Cause::Interrupted, "somebody uncordoned the node before its reboot"));
        }

        if self.attempt.operation().is_some() {
            return self.unless_obstructed(|round| Some(round.reboot()));
        }
        match self.driver.next(Goal::Activated(order), self.host, self.now) {
            Next::Execute(command) => Ok(Some(Action::Execute(command))),
            Next::Wait(until) => Ok(Some(Action::Wait(until))),
            Next::Done => Ok(Some(self.reboot())),
            Next::Failed(failure) => Err(failure),
        }
    }

    fn reboot(&mut self) -> Action<D::Command> {
        self.attempt.announce_reboot(self.now);
        self.after_backoff(Action::Reboot)
    }

    /// Why a host that has rebooted does not run the ordered version.
    fn wrong_version_failure(&self, order: &Order) -> Failure {
        let ordered = &order.version;
        let running = self.running;
        let previous = self.orders.admission().and_then(|admission| admission.from_version.as_ref());
        if previous.is_some_and(|previous| previous != running) {
            return Failure::booted_another(running, ordered);
        }
        if self.attempt.reboot_asked_at().is_none() {
            return Failure::new(Cause::Interrupted, "the host restarted before the image was activated");
        }
        Failure::new(Cause::FellBack, format!("{ordered} did not boot, and the host fell back to {running}"))
    }

    /// Makes sure that the host is not going down and would not boot the update, and only then reports `Undone`.
    ///
    /// `inherited` says that the attempt was taken over from Brupop 1.4, which activates an update with no commit.
    fn revert(&mut self, inherited: bool) -> Option<Action<D::Command>> {
        if self.attempt.step() == Some(Step::Undone) {
            return None;
        }
        if let Some(deadline) = self.shutdown_deadline()
            && !self.has_rebooted()
        {
            return Some(Action::Wait(deadline));
        }

        // Before the commit, and in an operation, an activated update is somebody else's, and stays.
        let owns_activation = (self.attempt.commit.is_some() || inherited) && self.attempt.operation().is_none();
        let action = match self.driver.next(Goal::Reverted { owns_activation }, self.host, self.now) {
            Next::Execute(command) => Action::Execute(command),
            Next::Wait(until) => Action::Wait(until),
            Next::Done => {
                self.attempt.set_step(Step::Undone);
                return None;
            }
            // The step does not become `Undone`, so the node keeps its cordon and the next round tries again.
            Next::Failed(failure) => {
                self.attempt.fail(failure);
                return None;
            }
        };
        if let Some(error) = self.driver.revert_error(self.host) {
            let progress = self.attempt.set_step(Step::Rebooting);
            progress.detail = Some(error);
        }
        Some(action)
    }

    /// The time until which a host that was asked to reboot may still be going down, unless that time has passed.
    fn shutdown_deadline(&self) -> Option<Time> {
        let mut asked_at = self.attempt.reboot_asked_at()?;
        // Only the boot ID shows that an operation's reboot has happened, and the agent may start before the kubelet has
        // posted it. So a new process gives the kubelet the whole wait, however long the boot took.
        if self.attempt.operation().is_some() {
            asked_at = asked_at.max(self.attempt.started_at);
        }
        let deadline = asked_at + self.timing.reboot_retry;
        if self.now < deadline { Some(deadline) } else { None }
    }

    /// Whether the host has booted since the commit.
    ///
    /// A boot leaves no update activated. For an update, checking that too guards against a stale view of the Node, and is all there
    /// is to go by if the commit was deleted with its shadow.
    fn has_rebooted(&self) -> bool {
        let is_same_boot = self.attempt.commit.as_ref().is_some_and(|commit| commit.boot_id == self.orders.boot_id);
        if self.attempt.operation().is_some() {
            // The new boot ID may be that of a power cut just before this process asked for the reboot.
            let is_going_down = self.attempt.has_asked_to_reboot && self.shutdown_deadline().is_some();
            return !is_same_boot && !is_going_down;
        }
        !is_same_boot && !self.activated
    }

    /// Returns `action`, or a wait if the driver is backing off.
    fn after_backoff(&self, action: Action<D::Command>) -> Action<D::Command> {
        let until = self.driver.backoff_until();
        if self.now < until { Action::Wait(until) } else { action }
    }
}
