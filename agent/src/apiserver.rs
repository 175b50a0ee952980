//! A client for brupop-apiserver, which is the agent's only way to change anything in the cluster.
//!
//! A route and a body go in, and the parsed answer comes out. The client finds the apiserver's address and its
//! certificate authorities through the Kubernetes API.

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

use crate::settings::Settings;

/// The apiserver answers a drain within twenty seconds, and one request of its own may take as long again.
const TIMEOUT: Duration = Duration::from_secs(45);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// An idle connection is closed soon, since the replica at its other end may go down with its node.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// The variable in which the kubelet passes the Service's address as the container starts. The agent tries that
/// address first, which saves a request after each reboot.
const SERVICE_HOST_VARIABLE: &str = "BRUPOP_APISERVER_SERVICE_HOST";

pub(crate) struct Apiserver {
    settings: Settings,
    config_maps: Api<ConfigMap>,
    services: Api<Service>,
    connection: Option<Connection>,
}

/// An HTTP client, and what it was built from.
struct Connection {
    http: reqwest::Client,
    /// The certificate authorities that the client trusts, as PEM.
    ca_bundle: String,
    address: IpAddr,
}

impl Apiserver {
    pub fn new(settings: &Settings, client: kube::Client) -> Self {
        Self {
            config_maps: Api::namespaced(client.clone(), &settings.common.namespace),
            services: Api::namespaced(client, &settings.common.namespace),
            settings: settings.clone(),
            connection: None,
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
        if self.connection.is_none() {
            self.refresh_connection().await?;
        }
        let mut result = self.send(node_uid, method.clone(), route, body).await;
        // A new authority is published long before it signs, so the ConfigMap has any that the agent does not know.
        if result.as_ref().is_err_and(is_connect_error) {
            let has_changed = self.refresh_connection().await?;
            if has_changed {
                result = self.send(node_uid, method, route, body).await;
            }
        }

        let response = result?;
        let code = response.status();
        if !code.is_success() {
            let text = response.text().await.unwrap_or_default();
            bail!("{code}: {text}");
        }
        response.json().await.context("its answer cannot be read")
    }

    async fn send(
        &self,
        node_uid: &str,
        method: Method,
        route: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<Response> {
        let connection = self.connection.as_ref().context("no authority to trust")?;
        let token = self.read_token()?;
        let url = format!("https://{}:{}{route}", self.server_name(), self.settings.apiserver_service_port);
        let request = connection
            .http
            .request(method, url)
            .header(protocol::TOKEN_HEADER, token)
            .header(protocol::NODE_NAME_HEADER, &self.settings.node_name)
            .header(protocol::NODE_UID_HEADER, node_uid)
            .json(body);
        Ok(request.send().await?)
    }

    /// Reads the token for one request. The kubelet replaces the file before the token expires.
    fn read_token(&self) -> anyhow::Result<HeaderValue> {
        let path = &self.settings.apiserver_token_file;
        let shown = path.display();
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read the token {shown}"))?;
        let mut token = HeaderValue::from_str(text.trim()).with_context(|| format!("{shown} is not a token"))?;
        token.set_sensitive(true);
        Ok(token)
    }

    /// Reads the apiserver's address and its authorities, and returns whether either has changed.
    async fn refresh_connection(&mut self) -> anyhow::Result<bool> {
        let ca_bundle = self.read_ca_bundle().await?;
        let address = self.find_address().await?;
        if let Some(connection) = &self.connection
            && connection.ca_bundle == ca_bundle
            && connection.address == address
        {
            return Ok(false);
        }

        let authorities = Certificate::from_pem_bundle(ca_bundle.as_bytes()).with_context(no_authority_message)?;
        let http = reqwest::Client::builder()
            .tls_certs_only(authorities)
            .no_proxy()
            .timeout(TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .resolve(&self.server_name(), SocketAddr::new(address, 0))
            .build()?;
        self.connection = Some(Connection { http, ca_bundle, address });
        Ok(true)
    }

    async fn read_ca_bundle(&self) -> anyhow::Result<String> {
        let config_map = with_timeout(self.config_maps.get(names::TRUST)).await.with_context(no_authority_message)?;
        let mut data = config_map.data.unwrap_or_default();
        data.remove(names::TRUST_KEY).with_context(no_authority_message)
    }

    /// Finds the apiserver without cluster DNS, whose pods may be waiting for this very node to come back.
    async fn find_address(&self) -> anyhow::Result<IpAddr> {
        if let Some(address) = self.settings.apiserver_address {
            return Ok(address);
        }
        if self.connection.is_none()
            && let Ok(from_kubelet) = std::env::var(SERVICE_HOST_VARIABLE)
            && let Ok(address) = from_kubelet.parse::<IpAddr>()
        {
            return Ok(address);
        }
        let service = with_timeout(self.services.get(names::APISERVER)).await?;
        let cluster_ip = service.spec.and_then(|spec| spec.cluster_ip);
        cluster_ip.and_then(|text| text.parse::<IpAddr>().ok()).context("its Service has no cluster IP")
    }

    /// The name in the apiserver's certificate.
    fn server_name(&self) -> String {
        format!("{}.{}.svc", names::APISERVER, self.settings.common.namespace)
    }
}

fn is_connect_error(error: &anyhow::Error) -> bool {
    error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_connect)
}

fn no_authority_message() -> String {
    format!("the ConfigMap {}, which the apiserver writes, has no authority", names::TRUST)
}
