//! What all requests share. The server builds one [`AppState`], and each handler takes what it needs from it.

use kube::Client;

use crate::{caller::Caller, drain::EvictionLimiter, node_client::NodeClient};

pub(crate) struct AppState {
    pub client: Client,
    /// The operator's namespace.
    pub namespace: String,
    pub eviction_limiter: EvictionLimiter,
}

impl AppState {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into(), eviction_limiter: EvictionLimiter::default() }
    }

    /// A client for the Node and the shadow of `caller`.
    pub fn node_client(&self, caller: Caller) -> NodeClient {
        NodeClient::new(self.client.clone(), &self.namespace, caller)
    }
}
