//! The agents' settings: flags and environment variables go in, and validated values come out.
//!
//! The comments on the fields are the text of `--help`.

mod bottlerocket;
mod linux;
mod shared;

pub use bottlerocket::BottlerocketSettings;
pub use linux::LinuxSettings;
pub(crate) use shared::Settings;
