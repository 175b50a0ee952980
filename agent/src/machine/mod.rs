//! Every decision of the agent, with no I/O: [`Agent::next`] says what to do, and [`Agent::learn`] takes the result.
//!
//! Decisions rest on what the host shows now. What must outlive a crash is in the shadow's status or on the Node.

mod commands;
mod install;
mod offers;
mod pin;
mod rate;
mod reboot;
mod settings;

use models::{
    protocol::{DrainProgress, HostSettings, SavedSettings},
    shadow::{
        Admission, BottlerocketShadowSpec, BottlerocketShadowStatus, Cause, Commit, Failure, Order, Progress, Report,
        State, Step,
    },
    text::one_line,
    time::{Span, Time},
};

use self::{commands::Commands, pin::Pin, rate::WriteLimit};
use crate::host::{Command, Host, HostError, Status};

/// How long the host's API may fail before an attempt is given up.
const HOST_PATIENCE: Span = Span::minutes(2);
/// An attempt that is over sooner than this is reported once, when it is.
const WORTH_REPORTING: Span = Span::seconds(10);
/// A changed report waits no longer than this for the agent's other work.
const REPORT_WITHIN: Span = Span::seconds(10);

/// What the agent sees of its shadow and its Node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Orders {
    /// The shadow's spec, if there is a shadow.
    pub spec: Option<BottlerocketShadowSpec>,
    /// The commit in its status.
    pub commit: Option<Commit>,
    /// The Node's boot ID.
    pub boot_id: String,
    /// The attempt whose cordon somebody has lifted.
    pub uncordoned: Option<String>,
}

impl Orders {
    fn admission(&self) -> Option<&Admission> {
        self.spec.as_ref()?.admission.as_deref()
    }

    fn is_called_off(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.state == State::ErrorReset)
            || self.admission().is_some_and(|admission| admission.failure.is_some())
    }
}

/// The settings that decisions depend on.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// From one check for updates to the next.
    pub check_interval: Span,
    /// How long a host may take to go down.
    pub reboot_retry: Span,
}

/// One thing to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Send this status to the apiserver.
    Report(Box<BottlerocketShadowStatus>),
    /// Have the apiserver save the owner's settings.
    Save(SavedSettings),
    /// Have it forget them.
    Forget(SavedSettings),
    /// Have it carry on with the drain of this attempt.
    Drain(String),
    /// Start a command on the host.
    Run(Command),
    /// Change the host's settings.
    Set(HostSettings),
    /// Reboot the host.
    Reboot,
    /// Nothing, until then or until the orders change.
    Wait(Time),
}

/// What came of an action. A request to the apiserver that fails is simply asked for again.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// Of [`Action::Report`].
    Reported,
    /// Of [`Action::Save`] and [`Action::Forget`]: what is saved now.
    Saved(Option<SavedSettings>),
    /// Of [`Action::Drain`].
    Drain(DrainProgress),
    /// Of [`Action::Run`].
    Ran(Command, Result<(), HostError>),
    /// Of [`Action::Set`].
    Set(Result<(), HostError>),
    /// Of [`Action::Reboot`].
    Reboot(Result<(), HostError>),
}

/// The agent's part of a shadow's status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Facts {
    running: String,
    target: String,
    state: State,
    report: Report,
}

/// What the agent remembers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Agent {
    facts: Facts,
    /// What the shadow is known to say.
    reported: Option<Facts>,
    attempt: Option<Attempt>,
    commands: Commands,
    pin: Pin,
    next_check: Time,
    next_look_past_waves: Time,
    host_failing_since: Option<Time>,
    /// Since when a changed report has been waiting for its next try.
    unreported_since: Option<Time>,
    writes: WriteLimit,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Attempt {
    id: String,
    since: Time,
    /// A check made for this attempt has shown that the version is still on offer.
    verified: bool,
    commit: Option<Commit>,
    /// A check made after the commit has shown that the version has not been recalled.
    still_offered: bool,
    /// How many such checks have not listed the version.
    checks_in_vain: u8,
    /// The agent has asked for the activation, or an earlier run of it may have.
    may_have_activated: bool,
    /// The intent to reboot is noted, and the host has not been asked yet.
    about_to_reboot: bool,
}

impl Agent {
    /// An agent that carries on from the status that its shadow has.
    pub fn resume(status: Option<&BottlerocketShadowStatus>, now: Time) -> Self {
        let Some(status) = status else { return Self::default() };
        let facts = Facts::of(status);
        let attempt = facts.report.progress.as_ref().map(|progress| Attempt {
            id: progress.attempt.clone(),
            since: now,
            verified: progress.step != Step::Downloading,
            commit: status.commit(&progress.attempt).cloned(),
            may_have_activated: status.commit(&progress.attempt).is_some(),
            ..Attempt::default()
        });
        Self { reported: status.agent.is_some().then(|| facts.clone()), facts, attempt, ..Self::default() }
    }

    /// Notes the status that the shadow is seen to have, so that one which was lost or altered is sent again.
    pub fn see_status(&mut self, status: Option<&BottlerocketShadowStatus>) {
        let seen = status.filter(|status| status.agent.is_some()).map(Facts::of);
        let sequence = &mut self.facts.report.sequence;
        if seen.as_ref().is_none_or(|seen| seen.report.sequence >= *sequence) {
            *sequence = seen.as_ref().map_or(*sequence, |seen| seen.report.sequence);
            self.reported = seen;
        }
    }

    /// Notes settings that the Node's record is seen to hold.
    pub fn see_saved(&mut self, saved: SavedSettings) {
        self.pin.hint(saved);
    }

    /// Whether the shadow has a report from this agent, or from its last run.
    pub fn has_reported(&self) -> bool {
        self.reported.is_some()
    }

    /// Decides what to do.
    pub fn next(&mut self, orders: &Orders, host: Result<&Host, &HostError>, timing: Timing, now: Time) -> Action {
        let spec = orders.spec.as_ref().filter(|spec| spec.admission.as_ref().is_none_or(|admission| !admission.ended));
        let order = self.follow(spec.and_then(BottlerocketShadowSpec::order), orders, now);
        let action = match host {
            Ok(host) => self.with_host(orders, order, host, timing, now),
            Err(error) => self.without_host(&error.to_string(), now),
        };
        if order.is_some()
            && self.progress().is_none()
            && self.attempt.as_ref().is_some_and(|a| a.since + WORTH_REPORTING <= now)
        {
            self.set_step(Step::Downloading);
        }
        self.summarize(spec, order);

        let must_report = self.must_report(orders, &action, now);
        let is_write = must_report || matches!(action, Action::Save(_) | Action::Forget(_) | Action::Set(_));
        if is_write && let Err(allowed_at) = self.writes.take(now) {
            return Action::Wait(allowed_at);
        }
        if must_report {
            self.unreported_since = None;
            self.facts.report.sequence = self.facts.report.sequence.wrapping_add(1);
            return Action::Report(self.facts.status().into());
        }
        self.pin.about_to(&action);
        action
    }

    /// Whether a report goes out before `action`.
    fn must_report(&mut self, orders: &Orders, action: &Action, now: Time) -> bool {
        if orders.spec.is_none() || self.facts.running.is_empty() || self.reported.as_ref() == Some(&self.facts) {
            self.unreported_since = None;
            return false;
        }
        let is_overdue = *self.unreported_since.get_or_insert(now) + REPORT_WITHIN <= now;
        // What only concerns the host goes ahead even while the apiserver is out of reach.
        let can_wait = matches!(action, Action::Wait(_) | Action::Drain(_) | Action::Reboot);
        // A check is soon over, and one report then does for both. That the host is back cannot wait.
        let is_back = self.reported.as_ref().is_none_or(|reported| reported.running != self.facts.running);
        is_overdue || (can_wait && (is_back || !self.commands.is_checking(now)))
    }

    /// Takes in what came of the last action.
    pub fn learn(&mut self, outcome: Outcome, now: Time) {
        match outcome {
            Outcome::Reported => self.reported = Some(self.facts.clone()),
            Outcome::Saved(saved) => self.pin.saved(saved),
            Outcome::Ran(command, result) => self.commands.started(command, result, now),
            Outcome::Set(result) => self.commands.settings_written(result, now),
            Outcome::Drain(progress) => self.drained(progress, now),
            Outcome::Reboot(result) => self.asked_to_reboot(result, now),
        }
    }

    /// Takes up the order's attempt, unless one that may have activated an image has to be undone first.
    fn follow<'o>(&mut self, order: Option<&'o Order>, orders: &Orders, now: Time) -> Option<&'o Order> {
        let (wanted, current) = (order.map(|order| &order.attempt), self.attempt.as_ref().map(|attempt| &attempt.id));
        if wanted != current {
            if self.commit().is_some() && !matches!(self.step(), Some(Step::Undone | Step::Rebooted)) {
                return None;
            }
            self.attempt = wanted.map(|id| Attempt { id: id.clone(), since: now, ..Attempt::default() });
            self.facts.report.progress = None;
            self.commands.forget_tries();
        }
        if let Some(attempt) = self.attempt.as_mut().filter(|attempt| attempt.commit.is_none()) {
            attempt.commit = orders.commit.clone().filter(|commit| commit.attempt == attempt.id);
        }
        order
    }

    fn with_host(&mut self, orders: &Orders, order: Option<&Order>, host: &Host, timing: Timing, now: Time) -> Action {
        if self.host_failing_since.take().is_some() {
            self.next_check = now;
        }
        self.note_host(host);
        let Some(status) = &host.status else { return self.while_busy(order, now) };
        match self.commands.settle(status, now) {
            Some((Command::Refresh, result)) => self.refreshed(result, status, order, timing, now),
            Some((Command::Prepare, Ok(()))) => self.prepared(status, order),
            _ => {}
        }
        self.note_image(status);

        let installing = self.install(orders, order, host, status, timing, now);
        installing.unwrap_or_else(|| self.at_rest(orders, order, host, now))
    }

    fn without_host(&mut self, error: &str, now: Time) -> Action {
        let since = *self.host_failing_since.get_or_insert(now);
        // A host that is going down stops answering first.
        if self.step() != Some(Step::Rebooting) {
            self.facts.report.check_error = Some(one_line(error));
            if since + HOST_PATIENCE <= now && self.commit().is_none() {
                self.fail(Failure::new(Cause::HostFailed, error));
            }
        }
        Action::Wait(now + Span::between(since, now).half().clamp(Span::millis(250), Span::seconds(30)))
    }

    fn summarize(&mut self, spec: Option<&BottlerocketShadowSpec>, order: Option<&Order>) {
        let target = order.map(|order| &order.version).or(self.facts.report.chosen.as_ref());
        self.facts.target = target.map_or_else(|| self.facts.running.clone(), ToString::to_string);
        let asked = spec.map_or(State::Idle, |spec| spec.state);
        self.facts.state = match self.step() {
            // A state that Brupop's controller asked for stands until ours has taken it over.
            _ if order.is_none() && asked != State::Idle => self.facts.state,
            _ if asked == State::Idle => State::Idle,
            None | Some(Step::Downloading) => State::Idle,
            Some(Step::Undone) => State::ErrorReset,
            Some(Step::Rebooted) if asked == State::MonitoringUpdate => asked,
            Some(Step::Rebooted) => State::RebootedIntoUpdate,
            Some(_) => State::StagedAndPerformedUpdate,
        };
    }

    fn progress(&self) -> Option<&Progress> {
        self.facts.report.progress.as_ref()
    }

    fn step(&self) -> Option<Step> {
        self.progress().map(|progress| progress.step)
    }

    fn commit(&self) -> Option<&Commit> {
        self.attempt.as_ref()?.commit.as_ref()
    }

    fn set_step(&mut self, step: Step) -> Option<&mut Progress> {
        let attempt = self.attempt.as_ref()?.id.clone();
        let fresh = Progress { attempt, step, detail: None, reboot_asked_at: None, failure: None };
        let progress = self.facts.report.progress.get_or_insert(fresh);
        (progress.step, progress.detail) = (step, None);
        Some(progress)
    }

    /// Gives the attempt up. The first cause is the one that is told.
    fn fail(&mut self, failure: Failure) {
        if let Some(progress) = self.set_step(self.step().unwrap_or(Step::Downloading)) {
            progress.failure.get_or_insert(failure);
        }
    }

    /// Notes the version on the spare partition, if the agent has seen it written. The host's own label may be wrong.
    fn note_image(&mut self, status: &Status) {
        let known = self.facts.report.downloaded.take();
        let may_have_activated = self.attempt.as_ref().is_some_and(|attempt| attempt.may_have_activated);
        let trusted = |staged: &&_| match &status.most_recent_command {
            Some(last) if last.is(Command::Prepare) => last.wrote(staged),
            // A failed activation may mean that the partition is not valid after all.
            Some(last) if last.is(Command::Activate) && !last.succeeded() && self.commit().is_none() => false,
            // Somebody else has activated it, and may have written another image first.
            _ if status.activated().is_some() && !may_have_activated => false,
            _ => known.as_ref() == Some(*staged),
        };
        self.facts.report.downloaded = status.staged().filter(trusted).cloned();
    }
}

impl Facts {
    fn of(status: &BottlerocketShadowStatus) -> Self {
        Self {
            running: status.current_version.clone(),
            target: status.target_version.clone(),
            state: status.current_state,
            report: status.agent.clone().unwrap_or_default(),
        }
    }

    fn status(&self) -> BottlerocketShadowStatus {
        BottlerocketShadowStatus {
            current_version: self.running.clone(),
            target_version: self.target.clone(),
            current_state: self.state,
            agent: Some(self.report.clone()),
            ..BottlerocketShadowStatus::default()
        }
    }
}

#[cfg(test)]
mod tests;
