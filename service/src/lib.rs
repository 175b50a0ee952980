//! What the controller, the apiserver and the agent share at run time: start-up, the Kubernetes client, watches,
//! retries, logs, metrics, traces and probes. The kubectl plugin uses the client and the watches too.
//!
//! This crate is internal; its interface may change in any release.

pub mod audit;
mod checked;
pub mod client;
mod clock;
pub mod decommission;
mod errors;
pub mod http;
mod lenient;
mod logs;
pub mod metrics;
pub mod policy;
mod program;
mod retry;
pub mod settings;
pub mod surge;
mod tls;
pub mod traces;
mod unparsed;
mod watch;

pub use checked::Checked;
pub use clock::{now, sleep_until};
pub use errors::describe;
pub use logs::warn_on_stderr;
pub use program::{NoUseRetrying, main, main_with, terminated};
pub use retry::{RetryBackoff, exponential_delay, jittered};
pub use tls::{crypto, expiries};
pub use watch::{watch, watch_checked, watch_many, watch_one, watch_one_checked, watch_one_optional, watch_optional};
