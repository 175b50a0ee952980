//! The apiserver's settings.

use models::{text::BadValue, time::Span};
use service::settings::{self, Common};

/// Authenticates agents, cordons and drains for them, and serves the webhooks.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "brupop-apiserver", version)]
pub struct Settings {
    /// The HTTPS port
    #[arg(long, env = "APISERVER_INTERNAL_PORT", default_value = "8443", value_parser = settings::port)]
    pub(crate) port: u16,

    /// How long each authority that the apiserver makes for itself is valid. It is replaced halfway
    #[arg(long, env = "CERTIFICATE_LIFETIME", default_value = "365d", value_parser = lifetime)]
    pub(crate) certificate_lifetime: Span,

    /// A Secret with tls.crt, tls.key and ca.crt that something else, such as cert-manager, keeps current
    #[arg(long, env = "TLS_SECRET", value_parser = settings::name)]
    pub(crate) tls_secret: Option<String>,

    #[command(flatten)]
    pub(crate) common: Common,
}

impl AsRef<Common> for Settings {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}

fn lifetime(text: &str) -> Result<Span, BadValue> {
    // Certificates count in whole seconds, and a renewal has several stages.
    let lifetime = Some(text.parse()?).filter(|span| *span >= Span::seconds(16));
    lifetime.ok_or_else(|| BadValue::new(text, "is shorter than 16s", "365d"))
}
