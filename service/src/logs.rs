//! Setting up the log: the format and the filter go in, and the process's `tracing` subscriber is installed.

use tracing_subscriber::{EnvFilter, Layer, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::settings::{Common, Format};

/// These libraries log each failed request. The programs retry, and log consecutive failures only once.
const QUIET_LIBRARIES: &str = "kube_client=off,kube_runtime=error";

/// Logs to standard output, as the settings say.
pub(crate) fn start(settings: &Common) {
    let lines = fmt::layer().with_ansi(settings.log_ansi);
    let lines = match settings.log_format {
        Format::Full => lines.boxed(),
        Format::Compact => lines.compact().boxed(),
        Format::Pretty => lines.pretty().boxed(),
        Format::Json => lines.json().boxed(),
    };
    // The filter starts with `error` because a word that is not a level is read as the name of a module, which would
    // silence every other module.
    let filter = EnvFilter::new(format!("error,{QUIET_LIBRARIES},{}", settings.log_filter));
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
}

/// Sets up the log for a command in a terminal. Only warnings and errors show, such as a watch that keeps failing.
pub fn warn_on_stderr() {
    let lines = fmt::layer().with_ansi(false).without_time().with_target(false).with_writer(std::io::stderr);
    let filter = EnvFilter::new(format!("{QUIET_LIBRARIES},warn"));
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
}
