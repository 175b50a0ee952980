//! The seam between an update attempt and one kind of host.
//!
//! A driver has two halves. The pure half, [`Driver`], takes a [`Goal`] and the host's state, and returns the next
//! command. The I/O half, `DriverIo`, observes the host and executes those commands. Simulations run the pure half
//! with I/O of their own.

pub mod bottlerocket;
pub mod linux;

use models::{
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, Failure, Order, Report, Step},
    time::{Span, Time},
    version::Version,
};

use crate::{apiserver::Apiserver, view::View};

/// How old the reported time of the last check may get while nothing changes. Renewing that time costs a write.
const CHECKED_AT_MAX_AGE: Span = Span::minutes(60);

/// The pure half of a driver: every decision that depends on the kind of host.
///
/// In each round the agent calls [`see_host`](Self::see_host) first. Unless the host is busy, the agent then calls
/// [`next`](Self::next) for the goal of its attempt, and [`idle`](Self::idle) if the attempt has nothing to do.
pub trait Driver: Default {
    /// The state of the host, as the I/O half observes it.
    type Host;
    /// What the I/O half executes.
    type Command;
    /// What the I/O half returns for a command.
    type CommandResult;

    /// Whether [`before_reboot`](Self::before_reboot) can find an obstacle. A drain then stops short of its commit, so that the
    /// agent can look once more.
    const HAS_REBOOT_OBSTACLES: bool = false;

    /// A driver that continues from the status that an earlier agent process reported.
    fn resume(status: &BottlerocketShadowStatus, now: Time) -> Self;

    /// Forgets the previous attempt, because another has begun or the order is gone.
    fn reset_attempt(&mut self, now: Time);

    /// Takes in the host's state, including the end of any command that ran in the background.
    fn see_host(&mut self, host: &Self::Host, context: Context<'_>, now: Time) -> HostSummary;

    /// The next command towards `goal`. The agent may drop the command and ask again.
    fn next(&mut self, goal: Goal<'_>, host: &Self::Host, now: Time) -> Next<Self::Command>;

    /// Whether a requested reboot may go on. The agent asks before the drain, before the commit and before the reboot.
    fn before_reboot(&self, _host: &Self::Host, _now: Time) -> RebootReadiness<Self::Command> {
        RebootReadiness::Ready
    }

    /// What to do while no attempt needs the host, such as checking for updates.
    fn idle(&mut self, spec: Option<&BottlerocketShadowSpec>, host: &Self::Host, now: Time) -> Idle<Self::Command>;

    /// Notes that the agent hands `command` to the I/O half. The result may never arrive.
    fn will_execute(&mut self, command: &Self::Command);

    /// Takes in the result of a command.
    fn learn(&mut self, result: Self::CommandResult, now: Time);

    /// Whether `command` counts against the agent's limit on writes.
    fn is_write(command: &Self::Command) -> bool;

    /// What the driver knows of the host. The agent fills in `sequence` and `progress`.
    fn report(&self) -> &Report;

    /// Puts into the report why the host could not be observed.
    fn report_error(&mut self, message: String);

    /// Whether the update of `order` has yet to be downloaded or verified.
    fn needs_download(&self, order: &Order) -> bool;

    /// What keeps the host from [`Goal::Reverted`], if a command has failed on the way there.
    fn revert_error(&self, host: &Self::Host) -> Option<String>;

    /// Whether a check for updates has only just begun, so that a report does well to wait for its result.
    fn is_checking(&self, now: Time) -> bool;

    /// When the driver's current backoff ends. Requests to drain and to reboot wait for that too.
    fn backoff_until(&self) -> Time;

    /// Starts a short backoff.
    fn back_off(&mut self, now: Time);
}

/// The I/O half of the driver `D`.
pub(crate) trait DriverIo<D: Driver> {
    async fn observe(&self) -> Result<D::Host, HostError>;

    /// Executes a command. A command may store something on the Node, through the apiserver.
    ///
    /// An error means that a request to the apiserver failed. The host's errors are part of the result.
    async fn execute(
        &self,
        command: D::Command,
        apiserver: &mut Apiserver,
        node_uid: &str,
    ) -> anyhow::Result<D::CommandResult>;

    async fn reboot(&self) -> Result<(), HostError>;

    /// Shows the driver what only its kind of host keeps in the cluster, if that differs between the two views.
    fn pass_on_changes(driver: &mut D, previous: &View, view: &View);

    fn log(command: &D::Command);

    /// Whether `result` is an answer of the apiserver.
    fn is_from_apiserver(result: &D::CommandResult) -> bool;

    /// The name of the span for `command`, if it goes on in the background.
    fn span_name(_command: &D::Command) -> Option<String> {
        None
    }

    /// Whether a command is running in the background.
    fn is_busy(_host: &D::Host) -> bool {
        false
    }
}

/// The state that an attempt wants the host to reach.
#[derive(Clone, Copy, Debug)]
pub enum Goal<'a> {
    /// The host holds the ordered update, but a reboot would not start it. The drain waits for this goal.
    Prepared(&'a Order),
    /// The next boot starts the ordered update. An attempt has this goal only after its commit.
    Activated(&'a Order),
    /// No reboot starts an update of this attempt.
    Reverted {
        /// Whether an activated update is the attempt's. If not, somebody else activated it, and it stays.
        owns_activation: bool,
    },
}

/// A driver's answer to a [`Goal`].
#[derive(Clone, Debug, PartialEq)]
pub enum Next<Command> {
    /// This command brings the host closer to the goal.
    Execute(Command),
    /// Nothing can be done before this time.
    Wait(Time),
    /// The host has reached the goal.
    Done,
    /// The host cannot reach the goal.
    Failed(Failure),
}

/// Whether a host may be rebooted.
#[derive(Clone, Debug, PartialEq)]
pub enum RebootReadiness<Command> {
    /// Nothing is in the way.
    Ready,
    /// This command comes first.
    Execute(Command),
    /// The reboot must wait, for this reason. The driver's [`idle`](Driver::idle) says when to look again.
    Obstacle(String),
}

/// What a driver does while it has no goal.
#[derive(Clone, Debug, PartialEq)]
pub enum Idle<Command> {
    /// This command is due.
    Execute(Command),
    /// Nothing is due before this time.
    Wait(Time),
}

/// What a driver needs to know of the agent to interpret the host's state.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The order that the current attempt carries out, unless the order was withdrawn.
    pub order: Option<&'a Order>,
    /// The step of the current attempt, once it has one.
    pub step: Option<Step>,
    /// Whether the current attempt has its commit.
    pub committed: bool,
    /// Whether the previous observation of the host failed.
    pub host_was_failing: bool,
    /// The time from one check for updates to the next.
    pub check_interval: Span,
}

/// What an attempt needs to know of any kind of host.
#[derive(Clone, Debug, PartialEq)]
pub struct HostSummary {
    /// The version that the host runs.
    pub running: Version,
    /// Whether the host is free for a command.
    pub activity: Activity,
    /// Why the current attempt must fail, if the host's state shows a reason.
    pub failure: Option<Failure>,
}

/// Whether a host is free for a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// A command is running, and the rest of the host's state is unknown.
    Busy {
        /// When to observe the host again.
        poll_at: Time,
    },
    /// No command is running.
    Free {
        /// Whether the next boot would start an update.
        activated: bool,
    },
}

/// Why the host did not do as it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum HostError {
    /// Another command holds the host's lock.
    #[error("the host is busy with another command")]
    Busy,
    /// The host refused the request, or its answer makes no sense.
    #[error("{0}")]
    Refused(String),
    /// The request was never sent.
    #[error("{0}")]
    Unreachable(String),
    /// The request was sent, and may have been carried out.
    #[error("{0}")]
    NoAnswer(String),
}
