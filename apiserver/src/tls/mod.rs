//! Keeps the serving certificate current, and everybody's trust in it.

mod authority;
mod trust;

use std::sync::Arc;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt};
use models::{
    names,
    time::{Span, Time},
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::json;
use service::{RetryBackoff, client, describe, metrics::Metrics, now};
use tokio::sync::watch;

use self::authority::Authorities;
use crate::Settings;

const OWN_SECRET: &str = "brupop-apiserver-authority";
const AUTHORITIES_KEY: &str = "authorities.json";
/// How long a new authority from outside is published before its certificate is served.
const PUBLICATION_LEAD: Span = Span::seconds(2);

#[derive(Debug)]
struct Resolver(watch::Receiver<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.borrow().clone()
    }
}

/// Starts the upkeep in the background, and returns once there is a certificate to serve.
pub(crate) async fn start(settings: &Settings, client: Client, metrics: &Metrics) -> anyhow::Result<ServerConfig> {
    let (serving, mut served) = watch::channel(None);
    let (trusted, bundle) = watch::channel(Vec::new());
    trust::publish(&client, &settings.common.namespace, &bundle);
    let secrets = Api::namespaced(client, &settings.common.namespace);
    let keeper = Keeper {
        settings: settings.clone(),
        secrets,
        serving,
        trusted,
        authorities: Authorities::default(),
        source: String::new(),
        expiry: metrics
            .meter()
            .i64_gauge("brupop_certificate_expiry_timestamp_seconds")
            .with_description("When the serving certificate expires")
            .build(),
    };
    tokio::task::spawn_local(keeper.run());
    let _ = served.wait_for(Option::is_some).await;
    let config = ServerConfig::builder_with_provider(service::crypto()).with_safe_default_protocol_versions()?;
    Ok(config.with_no_client_auth().with_cert_resolver(Arc::new(Resolver(served))))
}

struct Keeper {
    settings: Settings,
    secrets: Api<Secret>,
    serving: watch::Sender<Option<Arc<CertifiedKey>>>,
    /// The authorities that clients must trust, in PEM.
    trusted: watch::Sender<Vec<String>>,
    /// Kept so that a Secret which somebody deletes is put back as it was.
    authorities: Authorities,
    /// What the served certificate was made from.
    source: String,
    expiry: opentelemetry::metrics::Gauge<i64>,
}

impl Keeper {
    async fn run(mut self) {
        let name = self.settings.tls_secret.clone().unwrap_or(OWN_SECRET.into());
        let mut secrets = service::watch_one(self.secrets.clone(), &name, &format!("the Secret {name}")).boxed_local();
        let mut trouble = RetryBackoff::new(format!("get a certificate from the Secret {name}"));
        let Some(mut secret) = secrets.next().await else { return };
        loop {
            let kept = match self.settings.tls_secret {
                Some(_) => self.use_theirs(secret.as_ref()).await,
                None => self.keep_ours(secret.as_ref()).await,
            };
            let wake_at = kept
                .inspect(|_| trouble.succeeded())
                .unwrap_or_else(|error| Some(now() + trouble.failed(&describe(error.as_ref()))));
            tokio::select! {
                Some(changed) = secrets.next() => secret = changed,
                () = service::sleep_until(wake_at) => {}
            }
        }
    }

    /// Serves only from authorities that are stored, so that all replicas agree. Returns when to look again.
    async fn keep_ours(&mut self, secret: Option<&Secret>) -> anyhow::Result<Option<Time>> {
        let Some(secret) = secret else {
            client::ensure(&self.secrets, OWN_SECRET).await?;
            return Ok(None);
        };
        let (lifetime, now) = (self.settings.certificate_lifetime, now());
        // An authority is worth nothing by itself, so one that cannot be read is simply replaced.
        let stored =
            field(secret, AUTHORITIES_KEY).ok().and_then(|text| serde_json::from_str::<Authorities>(text).ok());
        if let Some(stored) = &stored {
            self.authorities = stored.clone();
            self.trusted.send_replace(stored.valid(now).map(|authority| authority.certificate.clone()).collect());
            if let Some(signer) = stored.signer(now).filter(|signer| signer.certificate != self.source) {
                let service = format!("{}.{}", names::APISERVER, self.settings.common.namespace);
                let (certificate, key) =
                    signer.issue(vec![format!("{service}.svc"), service, names::APISERVER.into()])?;
                self.serve(&certificate, &key, &signer.certificate)?;
            }
        }
        let renewed = self.authorities.renewed(lifetime, now)?;
        if stored.as_ref() != Some(&renewed) {
            let data = json!({AUTHORITIES_KEY: ByteString(serde_json::to_vec(&renewed)?)});
            let patch = json!({"metadata": {"resourceVersion": secret.resource_version()}, "data": data});
            client::merge(&self.secrets, OWN_SECRET, &patch).await?;
        }
        Ok(renewed.next_change(lifetime, now))
    }

    async fn use_theirs(&mut self, secret: Option<&Secret>) -> anyhow::Result<Option<Time>> {
        let secret = secret.context("it does not exist; is cert-manager installed?")?;
        let (authority, certificate) = (field(secret, "ca.crt")?, field(secret, "tls.crt")?);
        // The other replica may serve under the last authority for a moment yet.
        let previous = self.trusted.borrow().last().cloned();
        if previous.as_deref() != Some(authority) {
            self.trusted.send_replace(previous.iter().cloned().chain([authority.to_owned()]).collect());
            service::sleep_until(Some(now() + if previous.is_some() { PUBLICATION_LEAD } else { Span::ZERO })).await;
        }
        if certificate != self.source {
            self.serve(certificate, field(secret, "tls.key")?, certificate)?;
        }
        Ok(None)
    }

    fn serve(&mut self, certificate: &str, key: &str, source: &str) -> anyhow::Result<()> {
        let chain = CertificateDer::pem_slice_iter(certificate.as_bytes())
            .collect::<Result<_, _>>()
            .context("bad certificate")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("bad key")?;
        let certified = CertifiedKey::from_der(chain, key, &service::crypto())?;
        self.serving.send_replace(Some(Arc::new(certified)));
        self.source = source.to_owned();
        service::expiries(certificate.as_bytes()).first().inspect(|expiry| self.expiry.record(expiry.timestamp(), &[]));
        tracing::info!("serving a new certificate");
        Ok(())
    }
}

fn field<'a>(secret: &'a Secret, key: &str) -> anyhow::Result<&'a str> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key)).with_context(|| format!("it has no {key}"))?;
    str::from_utf8(&bytes.0).with_context(|| format!("its {key} is not text"))
}
