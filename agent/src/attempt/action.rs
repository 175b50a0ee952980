//! What passes between the agent's decisions and its I/O: actions go out, and outcomes come back.

use models::{protocol::DrainProgress, shadow::BottlerocketShadowStatus, time::Time};

use crate::driver::HostError;

/// One thing for the agent to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action<Command> {
    /// Send this status to the apiserver.
    Report(Box<BottlerocketShadowStatus>),
    /// Tell the apiserver that this agent can carry out the NodeOperation with this UID.
    Answer(String),
    /// Have the apiserver continue the drain of the attempt with this ID.
    Drain(String),
    /// The same, but without the commit at its end.
    Empty(String),
    /// Execute a command of the driver.
    Execute(Command),
    /// Reboot the host.
    Reboot,
    /// Do nothing until this time, or until the orders change.
    Wait(Time),
}

/// The result of an [`Action`]. A failed request to the apiserver has no outcome: the agent asks for it again.
#[derive(Clone, Debug)]
pub enum Outcome<CommandResult> {
    /// The apiserver has stored the status of [`Action::Report`].
    Reported,
    /// The apiserver's answer to [`Action::Drain`] or [`Action::Empty`].
    Drain(DrainProgress),
    /// [`Action::Empty`] has left only the commit to do.
    Emptied,
    /// The result of [`Action::Execute`].
    Executed(CommandResult),
    /// The host's answer to [`Action::Reboot`].
    Reboot(Result<(), HostError>),
}
