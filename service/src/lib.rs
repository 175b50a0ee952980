//! What the three programs share at run time: start-up, the Kubernetes client, watches, logs, metrics and probes.
//! This crate is internal; its interface may change in any release.

mod checked;
pub mod client;
pub mod decommission;
pub mod http;
mod logs;
pub mod metrics;
pub mod policy;
mod program;
mod retry;
pub mod settings;
pub mod traces;
mod watch;

use std::sync::Arc;

pub use checked::Checked;
pub use logs::warn_on_stderr;
use models::time::{Span, Time};
pub use program::{NoUseRetrying, main, main_with, terminated};
pub use retry::{RetryBackoff, jittered};
use rustls::crypto::CryptoProvider;
pub use watch::{watch, watch_checked, watch_one, watch_one_checked};

/// The process's TLS provider, which this installs if there is none yet.
pub fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but is the provider that kube is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    #[expect(clippy::expect_used, reason = "either that line installed one, or one was there")]
    CryptoProvider::get_default().expect("a provider is installed").clone()
}

/// When the certificates in a PEM text expire, in their order.
pub fn expiries(pem: &[u8]) -> Vec<Time> {
    let blocks = x509_parser::pem::Pem::iter_from_buffer(pem).map_while(Result::ok);
    blocks
        .filter_map(|block| Time::from_timestamp(block.parse_x509().ok()?.validity().not_after.timestamp(), 0))
        .collect()
}

/// The time.
pub fn now() -> Time {
    chrono::Utc::now()
}

/// Sleeps until `deadline`, or for ever if there is none.
pub async fn sleep_until(deadline: Option<Time>) {
    let Some(deadline) = deadline else { return std::future::pending().await };
    // Timers stand still while a machine is suspended, and know nothing of the clock being set.
    while now() < deadline {
        tokio::time::sleep((Span::between(now(), deadline) + Span::millis(1)).min(Span::minutes(1)).duration()).await;
    }
}

/// An error with all of its causes, on one line.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        // The client's own text for an API error ends with a dump of the whole answer.
        let status = cause.downcast_ref::<kube::Error>().and_then(client::status);
        let line = status.map_or_else(|| cause.to_string(), |status| format!("{} ({})", status.message, status.code));
        if !text.contains(&line) {
            text = if text.is_empty() { line } else { format!("{text}: {line}") };
        }
        if status.is_some() {
            break;
        }
    }
    models::text::one_line(&text)
}
