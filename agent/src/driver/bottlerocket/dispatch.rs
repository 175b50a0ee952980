//! Implements [`Driver`] for Bottlerocket: each call goes to the file that holds its rule.
//!
//! Every command that those files choose passes through here, where the backoff is applied to it.

use models::{
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Order, Report, Step},
    time::Time,
};

use super::{
    command::{Command, CommandResult},
    state::{AttemptState, Bottlerocket},
};
use crate::{
    driver::{Context, Driver, Goal, HostSummary, Idle, Next},
    host::Host,
};

impl Driver for Bottlerocket {
    type Host = Host;
    type Command = Command;
    type CommandResult = CommandResult;

    fn resume(status: &BottlerocketShadowStatus, now: Time) -> Self {
        let reported = status.agent.clone().unwrap_or_default();
        let mut attempt = AttemptState { started_at: now, ..AttemptState::default() };
        if let Some(progress) = &reported.progress {
            attempt.verified = progress.step != Step::Downloading;
            attempt.may_have_activated = status.commit(&progress.attempt).is_some();
        }
        let report = Report { sequence: 0, progress: None, ..reported };
        Self { report, attempt, ..Self::default() }
    }

    fn reset_attempt(&mut self, now: Time) {
        self.attempt = AttemptState { started_at: now, ..AttemptState::default() };
        self.commands.reset_tries();
    }

    fn see_host(&mut self, host: &Host, context: Context<'_>, now: Time) -> HostSummary {
        self.interpret(host, context, now)
    }

    fn next(&mut self, goal: Goal<'_>, host: &Host, now: Time) -> Next<Command> {
        let Some(status) = &host.status else {
            return Next::Wait(self.commands.next_poll(now));
        };
        let next = match goal {
            Goal::Prepared(order) => self.prepare(order, host, status, now),
            Goal::Activated(order) => self.activate(order, host, status, now),
            Goal::Reverted { owns_activation } => self.revert(owns_activation, status, now),
        };
        if let Next::Execute(command) = &next
            && let Some(until) = self.commands.delay_for(command, now)
        {
            return Next::Wait(until);
        }
        next
    }

    fn idle(&mut self, spec: Option<&BottlerocketShadowSpec>, host: &Host, now: Time) -> Idle<Command> {
        let Some(command) = self.idle_command(spec, host, now) else {
            return Idle::Wait(self.next_check);
        };
        match self.commands.delay_for(&command, now) {
            Some(until) => Idle::Wait(until),
            None => Idle::Execute(command),
        }
    }

    fn will_execute(&mut self, command: &Command) {
        self.pin.will_execute(command);
    }

    fn learn(&mut self, result: CommandResult, now: Time) {
        match result {
            CommandResult::Started(command, answer) => self.commands.record_start(command, answer, now),
            CommandResult::Set(answer) => self.commands.record_settings_change(answer, now),
            CommandResult::Saved(saved) => self.pin.set_saved(saved),
        }
    }

    fn is_write(command: &Command) -> bool {
        matches!(command, Command::Set(_) | Command::Save(_) | Command::Forget(_))
    }

    fn report(&self) -> &Report {
        &self.report
    }

    fn report_error(&mut self, message: String) {
        self.report.check_error = Some(message);
    }

    fn needs_download(&self, order: &Order) -> bool {
        !self.has_verified_image(order)
    }

    fn revert_error(&self, host: &Host) -> Option<String> {
        self.deactivation_error(host)
    }

    fn is_checking(&self, now: Time) -> bool {
        self.commands.is_checking(now)
    }

    fn backoff_until(&self) -> Time {
        self.commands.backoff_until()
    }

    fn back_off(&mut self, now: Time) {
        self.commands.back_off(now);
    }
}
