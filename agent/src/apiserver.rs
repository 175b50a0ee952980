//! The agent's only way to change anything in the cluster.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::Api;
use models::{names, protocol};
use reqwest::{Certificate, Method, Response, header::HeaderValue};
use serde::{Serialize, de::DeserializeOwned};
use service::client::with_timeout;

use crate::Settings;

/// The apiserver answers a drain within twenty seconds, and one request of its own may take as long again.
const TIMEOUT: Duration = Duration::from_secs(45);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The kubelet sets it as the container starts. It is tried first, and saves a request after each reboot.
const SERVICE_HOST: &str = "BRUPOP_APISERVER_SERVICE_HOST";

pub(crate) struct Apiserver {
    settings: Settings,
    config_maps: Api<ConfigMap>,
    services: Api<Service>,
    /// With the authorities that it trusts, and the address that it connects to.
    http: Option<(reqwest::Client, (String, IpAddr))>,
}

impl Apiserver {
    pub fn new(settings: &Settings, client: kube::Client) -> Self {
        Self {
            config_maps: Api::namespaced(client.clone(), &settings.common.namespace),
            services: Api::namespaced(client, &settings.common.namespace),
            settings: settings.clone(),
            http: None,
        }
    }

    /// Calls a route as the agent of the Node with `node_uid`.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        node_uid: &str,
        method: Method,
        route: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        if self.http.is_none() {
            self.look_up().await?;
        }
        let mut answer = self.send(node_uid, method.clone(), route, body).await;
        // A new authority is published long before it signs, so one that we do not know is there to be read.
        let unconnected = |error: &anyhow::Error| error.downcast_ref().is_some_and(reqwest::Error::is_connect);
        if answer.as_ref().is_err_and(unconnected) && self.look_up().await? {
            answer = self.send(node_uid, method, route, body).await;
        }
        let answer = answer?;
        if !answer.status().is_success() {
            bail!("{}: {}", answer.status(), answer.text().await.unwrap_or_default());
        }
        answer.json().await.context("its answer cannot be read")
    }

    async fn send(
        &self,
        node_uid: &str,
        method: Method,
        route: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<Response> {
        let (http, _) = self.http.as_ref().context("no authority to trust")?;
        // The kubelet replaces the file before the token expires.
        let path = &self.settings.apiserver_token_file;
        let token =
            std::fs::read_to_string(path).with_context(|| format!("cannot read the token {}", path.display()))?;
        let mut token =
            HeaderValue::from_str(token.trim()).with_context(|| format!("{} is not a token", path.display()))?;
        token.set_sensitive(true);
        let url = format!("https://{}:{}{route}", self.host(), self.settings.apiserver_service_port);
        let request = http.request(method, url).header(protocol::TOKEN_HEADER, token);
        let request = request
            .header(protocol::NODE_NAME_HEADER, &self.settings.node_name)
            .header(protocol::NODE_UID_HEADER, node_uid);
        Ok(request.json(body).send().await?)
    }

    /// Reads where the apiserver is and whom to trust, and returns whether that has changed.
    async fn look_up(&mut self) -> anyhow::Result<bool> {
        let missing = || format!("the ConfigMap {}, which the apiserver writes, has no authority", names::TRUST);
        let config_map = with_timeout(self.config_maps.get(names::TRUST)).await.with_context(missing)?;
        let bundle = config_map.data.and_then(|mut data| data.remove(names::TRUST_KEY)).with_context(missing)?;
        // Not through DNS: its pods may be among those that wait for this very node to come back.
        let from_kubelet = std::env::var(SERVICE_HOST).ok().filter(|_| self.http.is_none());
        let address = match self.settings.apiserver_address.or_else(|| from_kubelet?.parse().ok()) {
            Some(address) => address,
            None => {
                let service = with_timeout(self.services.get(names::APISERVER)).await?;
                service.spec.and_then(|spec| spec.cluster_ip?.parse().ok()).context("its Service has no cluster IP")?
            }
        };
        if self.http.as_ref().is_some_and(|(_, known)| (&known.0, known.1) == (&bundle, address)) {
            return Ok(false);
        }
        let builder = reqwest::Client::builder()
            .tls_certs_only(Certificate::from_pem_bundle(bundle.as_bytes()).with_context(missing)?)
            .no_proxy()
            .timeout(TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT)
            // The replica at its other end may have gone down with its node meanwhile.
            .pool_idle_timeout(Duration::from_secs(3))
            .resolve(&self.host(), SocketAddr::new(address, 0));
        self.http = Some((builder.build()?, (bundle, address)));
        Ok(true)
    }

    /// The name in its certificate.
    fn host(&self) -> String {
        format!("{}.{}.svc", names::APISERVER, self.settings.common.namespace)
    }
}
