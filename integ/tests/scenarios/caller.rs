//! A client of the apiserver's node routes, with which a scenario makes the requests of an agent.

use reqwest::Method;

use crate::prelude::*;

const ROUTE_PREFIX: &str = "/bottlerocket-node-resource";

/// The identity that a request presents in its headers. A field that is empty is not sent.
#[derive(Clone)]
pub struct Caller {
    pub node: String,
    pub node_uid: String,
    pub token: String,
}

/// The apiserver's answer to a [`Caller`].
pub struct Response {
    pub status: u16,
    pub body: String,
}

impl Caller {
    /// The identity of a node's agent. The real agent is frozen, so that only the scenario makes its requests.
    pub async fn agent(s: &Sandbox, node: &str) -> Result<Self> {
        let agent = s.agent(node)?;
        agent.suspend();
        Self::pod(s, node, &agent.pod()).await
    }

    /// The identity of an agent's pod, whatever runs in that pod.
    pub async fn pod(s: &Sandbox, node: &str, pod: &str) -> Result<Self> {
        let node_uid = s.view().node(node)["metadata"]["uid"].as_str().context("no UID")?.to_owned();
        let binding = format!("--audience=brupop-apiserver --bound-object-kind=Pod --bound-object-name={pod}");
        let token = s.kubectl(&format!("create token brupop-agent-service-account {binding}")).await?;
        Ok(Self { node: node.into(), node_uid, token: token.trim().into() })
    }

    /// Makes a request. The empty `route` is that of the node's shadow.
    pub async fn call(&self, s: &Sandbox, method: Method, route: &str, body: impl ToString) -> Result<Response> {
        self.call_path(s, method, &format!("{ROUTE_PREFIX}{route}"), body).await
    }

    /// Makes a request for any path of the apiserver.
    pub async fn call_path(&self, s: &Sandbox, method: Method, path: &str, body: impl ToString) -> Result<Response> {
        let (http, url) = s.apiserver().await?;
        let mut request = http.request(method, format!("{url}{path}")).body(body.to_string());
        let headers =
            [("BrupopNodeName", &self.node), ("BrupopNodeUid", &self.node_uid), ("BrupopK8sAuthToken", &self.token)];
        for (name, value) in headers {
            if !value.is_empty() {
                request = request.header(name, value);
            }
        }
        let response = request.send().await?;
        let status = response.status().as_u16();
        let body = response.text().await?;
        Ok(Response { status, body })
    }

    /// Posts to a route that ignores its body, and returns the status code.
    pub async fn post(&self, s: &Sandbox, route: &str) -> Result<u16> {
        let response = self.call(s, Method::POST, route, "ignored").await?;
        Ok(response.status)
    }

    pub async fn put(&self, s: &Sandbox, route: &str, body: impl ToString) -> Result<Response> {
        self.call(s, Method::PUT, route, body).await
    }
}

/// A shadow's status as Brupop 1.4's agent reports it.
pub fn brupop_1_4_status(state: &str, running_version: &str) -> Value {
    json!({
        "current_version": running_version,
        "target_version": NEW,
        "current_state": state,
        "crash_count": 2,
        "state_transition_failure_timestamp": null,
    })
}
