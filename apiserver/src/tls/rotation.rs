//! Keeps the serving certificate current. A watched Secret goes in. The certificate to serve, and the authorities that
//! clients must trust, come out on two channels.

use std::sync::Arc;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt};
use models::{
    names,
    time::{Span, Time},
};
use opentelemetry::metrics::Gauge;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde_json::json;
use service::{RetryBackoff, client, describe, metrics::Metrics, now};
use tokio::sync::watch;

use super::authority::Authorities;
use crate::Settings;

/// The Secret in which the replicas share the authorities that the apiserver makes for itself.
const AUTHORITY_SECRET: &str = "brupop-apiserver-authority";
const AUTHORITIES_KEY: &str = "authorities.json";
/// How long a new external authority is published before its certificate is served.
const PUBLICATION_LEAD: Span = Span::seconds(2);

pub(super) struct CertificateRotator {
    settings: Settings,
    secrets: Api<Secret>,
    certificate: watch::Sender<Option<Arc<CertifiedKey>>>,
    /// The authorities that clients must trust, in PEM, with the newest last.
    ca_bundle: watch::Sender<Vec<String>>,
    /// The authorities that were last read, so that a Secret which somebody deletes is put back as it was.
    authorities: Authorities,
    /// What the served certificate came from, in PEM: the authority that signed it, or the external certificate itself.
    served_source: String,
    expiry_gauge: Gauge<i64>,
}

impl CertificateRotator {
    pub fn new(
        settings: &Settings,
        client: Client,
        metrics: &Metrics,
        certificate: watch::Sender<Option<Arc<CertifiedKey>>>,
        ca_bundle: watch::Sender<Vec<String>>,
    ) -> Self {
        let expiry_gauge = metrics
            .meter()
            .i64_gauge("brupop_certificate_expiry_timestamp_seconds")
            .with_description("When the serving certificate expires")
            .build();
        Self {
            settings: settings.clone(),
            secrets: Api::namespaced(client, &settings.common.namespace),
            certificate,
            ca_bundle,
            authorities: Authorities::default(),
            served_source: String::new(),
            expiry_gauge,
        }
    }

    /// Reconciles whenever the Secret changes, a renewal is due, or a failure is to be retried.
    pub async fn run(mut self) {
        let name = self.settings.tls_secret.clone().unwrap_or(AUTHORITY_SECRET.into());
        let mut changes = service::watch_one(self.secrets.clone(), &name, &format!("the Secret {name}")).boxed_local();
        let mut backoff = RetryBackoff::new(format!("get a certificate from the Secret {name}"));
        let Some(mut secret) = changes.next().await else { return };
        loop {
            let wake_at = match self.reconcile(secret.as_ref()).await {
                Ok(wake_at) => {
                    backoff.succeeded();
                    wake_at
                }
                Err(error) => {
                    let delay = backoff.failed(&describe(error.as_ref()));
                    Some(now() + delay)
                }
            };
            tokio::select! {
                Some(changed) = changes.next() => secret = changed,
                () = service::sleep_until(wake_at) => {}
            }
        }
    }

    /// Returns when to reconcile again if the Secret does not change before then.
    async fn reconcile(&mut self, secret: Option<&Secret>) -> anyhow::Result<Option<Time>> {
        if self.settings.tls_secret.is_some() {
            self.reconcile_external(secret).await?;
            return Ok(None);
        }
        self.reconcile_self_signed(secret).await
    }

    /// Renews the apiserver's own authorities. It serves only from those that are stored, so that all replicas agree.
    async fn reconcile_self_signed(&mut self, secret: Option<&Secret>) -> anyhow::Result<Option<Time>> {
        let Some(secret) = secret else {
            client::ensure(&self.secrets, AUTHORITY_SECRET).await?;
            return Ok(None);
        };
        let now = now();
        let stored = stored_authorities(secret);
        if let Some(stored) = &stored {
            self.serve_from(stored, now)?;
        }

        let lifetime = self.settings.certificate_lifetime;
        let renewed = self.authorities.renewed(lifetime, now)?;
        if stored.as_ref() != Some(&renewed) {
            let data = json!({AUTHORITIES_KEY: ByteString(serde_json::to_vec(&renewed)?)});
            let patch = json!({"metadata": {"resourceVersion": secret.resource_version()}, "data": data});
            client::merge(&self.secrets, AUTHORITY_SECRET, &patch).await?;
        }
        Ok(renewed.next_change(lifetime, now))
    }

    /// Publishes the `stored` authorities, and issues a new serving certificate if another of them is to sign.
    fn serve_from(&mut self, stored: &Authorities, now: Time) -> anyhow::Result<()> {
        self.authorities = stored.clone();
        let ca_bundle = stored.valid(now).map(|authority| authority.certificate.clone()).collect();
        self.ca_bundle.send_replace(ca_bundle);

        if let Some(signer) = stored.signer(now)
            && signer.certificate != self.served_source
        {
            let service_name = format!("{}.{}", names::APISERVER, self.settings.common.namespace);
            let dns_names = vec![format!("{service_name}.svc"), service_name, names::APISERVER.into()];
            let issued = signer.issue(dns_names)?;
            self.serve(&issued.certificate, &issued.key, &signer.certificate)?;
        }
        Ok(())
    }

    /// Serves the certificate in a Secret that something else, such as cert-manager, keeps current.
    async fn reconcile_external(&mut self, secret: Option<&Secret>) -> anyhow::Result<()> {
        let secret = secret.context("it does not exist; is cert-manager installed?")?;
        let authority = text_field(secret, "ca.crt")?;
        let certificate = text_field(secret, "tls.crt")?;

        let previous_authority = self.ca_bundle.borrow().last().cloned();
        if previous_authority.as_deref() != Some(authority) {
            let mut ca_bundle = Vec::new();
            let mut serve_at = now();
            if let Some(previous_authority) = previous_authority {
                // The previous authority stays trusted, since the other replica may serve under it for a moment yet.
                ca_bundle.push(previous_authority);
                serve_at = now() + PUBLICATION_LEAD;
            }
            ca_bundle.push(authority.to_owned());
            self.ca_bundle.send_replace(ca_bundle);
            service::sleep_until(Some(serve_at)).await;
        }
        if certificate != self.served_source {
            self.serve(certificate, text_field(secret, "tls.key")?, certificate)?;
        }
        Ok(())
    }

    /// Serves `certificate` to new connections. All three arguments are PEM.
    fn serve(&mut self, certificate: &str, key: &str, source: &str) -> anyhow::Result<()> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect();
        let chain = chain.context("bad certificate")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("bad key")?;
        let certified_key = CertifiedKey::from_der(chain, key, &service::crypto())?;
        self.certificate.send_replace(Some(Arc::new(certified_key)));
        self.served_source = source.to_owned();

        if let Some(expiry) = service::expiries(certificate.as_bytes()).first() {
            self.expiry_gauge.record(expiry.timestamp(), &[]);
        }
        tracing::info!("serving a new certificate");
        Ok(())
    }
}

/// The authorities in the Secret. An authority is worth nothing by itself, so one that cannot be read is replaced.
fn stored_authorities(secret: &Secret) -> Option<Authorities> {
    let text = text_field(secret, AUTHORITIES_KEY).ok()?;
    serde_json::from_str(text).ok()
}

fn text_field<'a>(secret: &'a Secret, key: &str) -> anyhow::Result<&'a str> {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    let ByteString(bytes) = value.with_context(|| format!("it has no {key}"))?;
    str::from_utf8(bytes).with_context(|| format!("its {key} is not text"))
}
