//! The driver for Linux hosts that patch themselves. The host's state goes in. A report on whether it is due a reboot comes
//! out, and the controller makes the request for that reboot.
//!
//! | File | Job |
//! |---|---|
//! | `decide` | Implements [`Driver`](crate::driver::Driver): when to check, what to report, and what holds a reboot back |
//! | `host` | The host's state, the commands and their results |
//! | `io` | The I/O half, which calls the next four files |
//! | `sentinel`, `check_command` | The two ways to find out whether a reboot is due |
//! | `packages` | The locks and the databases of package managers |
//! | `logind` | The inhibitors and the reboot, over D-Bus |
//! | `host_root` | Where the host's folders are in the container |

pub mod check_command;
mod decide;
mod host;
mod host_root;
mod io;
mod logind;
mod packages;
mod sentinel;

pub use decide::Linux;
pub use host::{Command, CommandResult, LinuxHost};
pub(crate) use host_root::HostRoot;
pub(crate) use io::{Check, LinuxIo};

#[cfg(test)]
mod tests;
