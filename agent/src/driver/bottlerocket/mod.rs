//! The driver for Bottlerocket hosts: a goal and the state of the host's update API go in, and commands come out.
//!
//! | File | Job |
//! |---|---|
//! | `dispatch` | Implements [`Driver`](crate::driver::Driver) with the next four files |
//! | `observation` | Interprets the host's state, and the results of its background commands |
//! | `download` | Reaches the goal `Prepared` |
//! | `activation` | Reaches the goals `Activated` and `Reverted` |
//! | `checks` | Checks for updates while idle, also past Bottlerocket's waves |
//! | `state` | What the driver remembers |
//! | `tracker` | Follows background commands, counts their tries and backs off |
//! | `pin` | Overrides the host's update settings, and restores them |
//! | `command`, `io` | The commands, and the I/O half that executes them |

mod activation;
mod checks;
mod command;
mod dispatch;
mod download;
mod io;
mod observation;
mod pin;
mod state;
mod tracker;

pub use command::{Command, CommandResult};
pub(crate) use io::BottlerocketIo;
pub use state::Bottlerocket;

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod tests;
