//! What passes between the halves of the Bottlerocket driver: commands go to the I/O half, and results come back.

use models::protocol::{HostSettings, SavedSettings};

use crate::{driver::HostError, host::UpdateCommand};

/// One thing that the Bottlerocket driver wants done.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Start an update command on the host.
    Run(UpdateCommand),
    /// Change the host's update settings.
    Set(HostSettings),
    /// Have the apiserver save the settings of the host's owner on the Node.
    Save(SavedSettings),
    /// Have the apiserver remove these saved settings from the Node.
    Forget(SavedSettings),
}

/// The result of a [`Command`].
#[derive(Clone, Debug)]
pub enum CommandResult {
    /// Whether the host accepted [`Command::Run`]. The update command then runs in the background.
    Started(UpdateCommand, Result<(), HostError>),
    /// Whether the host accepted [`Command::Set`].
    Set(Result<(), HostError>),
    /// The settings that the Node holds after [`Command::Save`] or [`Command::Forget`].
    Saved(Option<SavedSettings>),
}
