//! A simulated Bottlerocket host, with no clock and no I/O. An API request goes in, and a [`Reply`] comes out.
//!
//! Work that outlasts its request, such as a download or a reboot, ends only when the caller says so: see [`Started`].

mod api;
mod disk;
mod reply;
mod repository;
mod settings;
mod state;
mod update_status;
mod updater;

#[cfg(test)]
mod transcripts;

pub use reply::{Reply, Started};
pub use repository::{Defect, ImageFault, Release, Repository};
pub use state::{Faults, Host, Settings, VARIANT};
pub use update_status::Command;
