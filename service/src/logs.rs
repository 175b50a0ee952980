//! Log lines.

use tracing_subscriber::{EnvFilter, Layer, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::settings::{Common, Format};

/// These log each failed request. We retry, and log a run of failures once.
const QUIETENED: &str = "kube_client=off,kube_runtime=error,actix_server=warn";

pub(crate) fn start(settings: &Common) {
    let lines = fmt::layer().with_ansi(settings.log_ansi);
    let lines = match settings.log_format {
        Format::Full => lines.boxed(),
        Format::Compact => lines.compact().boxed(),
        Format::Pretty => lines.pretty().boxed(),
        Format::Json => lines.json().boxed(),
    };
    // A word that is no level is read as the name of a module, and would leave every other module with no lines.
    let filter = EnvFilter::new(format!("error,{QUIETENED},{}", settings.log_filter));
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
}

/// For a command in a terminal: only what has been failing for a while, such as a watch.
pub fn warn_on_stderr() {
    let lines = fmt::layer().with_ansi(false).without_time().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines.with_filter(EnvFilter::new(format!("{QUIETENED},warn")))).init();
}
