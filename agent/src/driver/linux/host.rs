//! What passes between the two halves of the Linux driver: the host's state and results go in, and commands come out.

use models::linux::LinuxReport;

/// The state of a Linux host, apart from whether it is due a reboot. Finding that out can be slow, and so is a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinuxHost {
    /// The kernel's boot ID.
    pub boot_id: String,
    /// The release of the running kernel.
    pub kernel: String,
    /// A fingerprint of the installed packages.
    pub installed: String,
    /// What keeps the host from rebooting at the moment, if anything does. An error says why that cannot be known.
    pub obstacle: Result<Option<String>, String>,
}

/// What the Linux driver has its I/O half do.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Find out whether a reboot is due.
    Check,
    /// Store this report on the shadow, through the apiserver.
    Store(Box<LinuxReport>),
}

/// The result of a [`Command`].
#[derive(Clone, Debug)]
pub enum CommandResult {
    /// The packages that need a reboot, which may be unknown and so empty, or `None` if no reboot is due. An error says why
    /// the check could not run.
    Checked(Result<Option<Vec<String>>, String>),
    /// The apiserver has stored this report.
    Stored(Box<LinuxReport>),
}
