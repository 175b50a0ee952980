//! The apiserver's settings. Flags and environment variables go in, and [`Settings`] comes out. The doc comments of
//! `Settings` are the text of `--help`.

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
    #[arg(long, env = "CERTIFICATE_LIFETIME", default_value = "365d", value_parser = parse_lifetime)]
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

fn parse_lifetime(text: &str) -> Result<Span, BadValue> {
    let lifetime: Span = text.parse()?;
    // A shorter lifetime cannot work: certificates count in whole seconds, and a renewal has several stages.
    if lifetime < Span::seconds(16) {
        return Err(BadValue::new(text, "is shorter than 16s", "365d"));
    }
    Ok(lifetime)
}
