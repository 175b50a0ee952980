//! What the programs share of TLS: the process's crypto provider, and the expiry dates in a PEM text.

use std::sync::Arc;

use models::time::Time;
use rustls::crypto::CryptoProvider;
use x509_parser::pem::Pem;

/// Returns the process's TLS provider, after installing one if there is none yet.
pub fn crypto() -> Arc<CryptoProvider> {
    // Installing fails only if the process already has a provider.
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but is the provider that kube is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    #[expect(clippy::expect_used, reason = "either that line installed one, or one was there")]
    CryptoProvider::get_default().expect("a provider is installed").clone()
}

/// When the certificates in a PEM text expire, in their order.
pub fn expiries(pem: &[u8]) -> Vec<Time> {
    let blocks = Pem::iter_from_buffer(pem).map_while(Result::ok);
    blocks.filter_map(|block| expiry(&block)).collect()
}

/// When the certificate in a PEM block expires, or `None` if the block is not a certificate.
fn expiry(block: &Pem) -> Option<Time> {
    let certificate = block.parse_x509().ok()?;
    let not_after = certificate.validity().not_after.timestamp();
    Time::from_timestamp(not_after, 0)
}
