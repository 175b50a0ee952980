//! What all requests share. The server builds one [`AppState`], and each handler takes what it needs from it.

use kube::Client;
use opentelemetry::metrics::Counter;
use service::metrics::Metrics;

use crate::{auth::Authenticator, caller::Caller, drain::EvictionLimiter, node_client::NodeClient};

pub(crate) struct AppState {
    pub client: Client,
    /// The operator's namespace.
    pub namespace: String,
    pub authenticator: Authenticator,
    pub eviction_limiter: EvictionLimiter,
    pub metrics: Metrics,
    /// Counts the requests that have been answered.
    pub requests: Counter<u64>,
}

impl AppState {
    pub fn new(client: Client, namespace: &str, metrics: Metrics) -> Self {
        let requests = metrics
            .meter()
            .u64_counter("brupop_apiserver_requests_total")
            .with_description("Requests answered")
            .build();
        Self {
            authenticator: Authenticator::new(client.clone(), namespace),
            client,
            namespace: namespace.into(),
            eviction_limiter: EvictionLimiter::default(),
            metrics,
            requests,
        }
    }

    /// A client for the Node and the shadow of `caller`.
    pub fn node_client(&self, caller: Caller) -> NodeClient {
        NodeClient::new(self.client.clone(), &self.namespace, caller)
    }
}
