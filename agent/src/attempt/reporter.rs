//! Keeps the agent's part of the shadow's status up to date, with few writes.
//!
//! What the agent knows and what the shadow is seen to say go in. Whether a report is due, and that report, come out.

use models::{
    operation::OperationType,
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Order, Progress, Report, State, Step},
    time::{Span, Time},
    version::Version,
};

/// The longest that a changed report waits for the agent's other work.
const REPORT_WITHIN: Span = Span::seconds(10);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Reporter {
    /// What the shadow should say.
    current: AgentStatus,
    /// What the shadow is known to say.
    reported: Option<AgentStatus>,
    /// When a changed report began to wait for its next try.
    unreported_since: Option<Time>,
}

/// The agent's part of a shadow's status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct AgentStatus {
    current_version: String,
    target_version: String,
    state: State,
    report: Report,
}

/// What the agent would do if it sent no report, as far as that decides whether a changed report goes first.
#[derive(Clone, Copy)]
pub(super) enum OtherWork {
    /// A command of the driver. It goes ahead of the report, so the host is served while the apiserver is unreachable.
    Command,
    /// Waiting for a check for updates. The check is soon over, and one report then covers both changes.
    QuickCheck,
    /// Anything else, which the report goes ahead of.
    CanWait,
}

impl Reporter {
    pub fn resume(status: &BottlerocketShadowStatus) -> Self {
        let current = AgentStatus::of(status);
        let reported = if status.agent.is_some() { Some(current.clone()) } else { None };
        Self { current, reported, unreported_since: None }
    }

    /// Takes in the status that a watch shows, unless that status is older than the agent's last report.
    pub fn see_status(&mut self, status: Option<&BottlerocketShadowStatus>) {
        let Some(status) = status.filter(|status| status.agent.is_some()) else {
            self.reported = None;
            return;
        };
        let seen = AgentStatus::of(status);
        if seen.report.sequence >= self.current.report.sequence {
            self.current.report.sequence = seen.report.sequence;
            self.reported = Some(seen);
        }
    }

    pub fn has_reported(&self) -> bool {
        self.reported.is_some()
    }

    pub fn set_running_version(&mut self, version: &Version) {
        self.current.current_version = version.to_string();
    }

    /// Works out what the shadow should say, from the driver's report and the attempt's progress.
    pub fn update(
        &mut self,
        spec: Option<&BottlerocketShadowSpec>,
        order: Option<&Order>,
        driver_report: &Report,
        progress: Option<&Progress>,
    ) {
        let current = &mut self.current;
        let sequence = current.report.sequence;
        current.report = Report { sequence, progress: progress.cloned(), ..driver_report.clone() };

        let target = order.map(|order| &order.version).or(driver_report.chosen.as_ref());
        current.target_version = match target {
            Some(version) => version.to_string(),
            None => current.current_version.clone(),
        };

        let wanted_state = spec.map_or(State::Idle, |spec| spec.state);
        // If Brupop 1.4's controller asked for a state, the reported one stays until this controller has taken over.
        let awaits_takeover = order.is_none() && wanted_state != State::Idle;
        if !awaits_takeover {
            current.state = reached_state(wanted_state, progress.map(|progress| progress.step));
        }
    }

    /// Whether a report goes out before `other_work`. The first call after a change starts the clock for that report.
    pub fn poll_due(&mut self, has_shadow: bool, other_work: OtherWork, now: Time) -> bool {
        let can_report = has_shadow && !self.current.current_version.is_empty();
        if !can_report || self.reported.as_ref() == Some(&self.current) {
            self.unreported_since = None;
            return false;
        }

        let unreported_since = *self.unreported_since.get_or_insert(now);
        if unreported_since + REPORT_WITHIN <= now {
            return true;
        }
        match other_work {
            OtherWork::Command => false,
            // The report that the host is back, or is ready for an operation's drain, cannot wait for a check.
            OtherWork::QuickCheck => !self.has_reported_running_version() || self.has_unreported_operation(),
            OtherWork::CanWait => true,
        }
    }

    fn has_reported_running_version(&self) -> bool {
        self.reported.as_ref().is_some_and(|reported| reported.current_version == self.current.current_version)
    }

    fn has_unreported_operation(&self) -> bool {
        let progress = &self.current.report.progress;
        let is_operation =
            progress.as_ref().is_some_and(|progress| OperationType::of_attempt(&progress.attempt).is_some());
        is_operation && self.reported.as_ref().is_none_or(|reported| reported.report.progress != *progress)
    }

    /// The status to send, under a new sequence number.
    pub fn next_report(&mut self) -> BottlerocketShadowStatus {
        self.unreported_since = None;
        self.current.report.sequence = self.current.report.sequence.wrapping_add(1);
        self.current.to_shadow_status()
    }

    /// Notes that the apiserver has stored the last report.
    pub fn record_delivery(&mut self) {
        self.reported = Some(self.current.clone());
    }

    #[cfg(test)]
    pub fn report(&self) -> &Report {
        &self.current.report
    }
}

/// The state that a node has reached, given the state that the controller wants and the step of the attempt.
fn reached_state(wanted: State, step: Option<Step>) -> State {
    if wanted == State::Idle {
        return State::Idle;
    }
    match step {
        None | Some(Step::Downloading) => State::Idle,
        Some(Step::Undone) => State::ErrorReset,
        Some(Step::Rebooted) if wanted == State::MonitoringUpdate => State::MonitoringUpdate,
        Some(Step::Rebooted) => State::RebootedIntoUpdate,
        Some(_) => State::StagedAndPerformedUpdate,
    }
}

impl AgentStatus {
    fn of(status: &BottlerocketShadowStatus) -> Self {
        Self {
            current_version: status.current_version.clone(),
            target_version: status.target_version.clone(),
            state: status.current_state,
            report: status.agent.clone().unwrap_or_default(),
        }
    }

    fn to_shadow_status(&self) -> BottlerocketShadowStatus {
        BottlerocketShadowStatus {
            current_version: self.current_version.clone(),
            target_version: self.target_version.clone(),
            current_state: self.state,
            agent: Some(self.report.clone()),
            ..BottlerocketShadowStatus::default()
        }
    }
}
