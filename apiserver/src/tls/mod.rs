//! The server's TLS. The settings go in, and a configuration comes out whose certificate is renewed with no restart.
//!
//! `rotation.rs` keeps the serving certificate current. It comes from the Secret that `--tls-secret` names, or else
//! from the apiserver's own certificate authorities (`authority.rs`). `ca_bundle.rs` publishes the authorities
//! wherever clients look for them.

mod authority;
mod ca_bundle;
mod rotation;

use std::sync::Arc;

use kube::Client;
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use service::metrics::Metrics;
use tokio::sync::watch;

use self::rotation::CertificateRotator;
use crate::Settings;

/// Gives each new connection the latest certificate.
#[derive(Debug)]
struct LatestCertificate(watch::Receiver<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for LatestCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.borrow().clone()
    }
}

/// Starts the rotation and the publication in the background, and returns once there is a certificate to serve.
pub(crate) async fn start(settings: &Settings, client: Client, metrics: &Metrics) -> anyhow::Result<ServerConfig> {
    let (certificate_sender, mut certificate) = watch::channel(None);
    let (ca_bundle_sender, ca_bundle) = watch::channel(Vec::new());
    ca_bundle::publish(&client, &settings.common.namespace, &ca_bundle);
    let rotator = CertificateRotator::new(settings, client, metrics, certificate_sender, ca_bundle_sender);
    tokio::task::spawn_local(rotator.run());

    // The wait fails only if the rotator has ended, and the rotator runs for as long as the process.
    certificate.wait_for(Option::is_some).await.ok();
    let config = ServerConfig::builder_with_provider(service::crypto()).with_safe_default_protocol_versions()?;
    Ok(config.with_no_client_auth().with_cert_resolver(Arc::new(LatestCertificate(certificate))))
}
