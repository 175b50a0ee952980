//! How a scenario reaches the running operator. A component or a node goes in, and a [`Process`], a token or a client
//! for the operator's apiserver comes out.

use anyhow::{Context, Result};
use reqwest::{Certificate, Client};

use super::{Sandbox, process::Process};
use crate::{
    NAMESPACE,
    kubelet::{launch, services},
};

impl Sandbox {
    /// The running processes of `agent`, `controller` or `apiserver`.
    pub fn processes(&self, component: &str) -> Vec<Process> {
        let mut processes = Vec::new();
        for container in self.cluster.containers.borrow().values() {
            if container.component() == component && container.pid().is_some() {
                processes.push(Process { container: container.clone() });
            }
        }
        processes
    }

    /// The agent of a node.
    pub fn agent(&self, node: &str) -> Result<Process> {
        let agent = self.processes("agent").into_iter().find(|agent| agent.node() == node);
        agent.with_context(|| format!("{node} runs no agent"))
    }

    /// The controller that holds the Lease.
    pub async fn leader(&self) -> Result<Process> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/brupop-controller");
        let lease = self.request("GET", &path, None).await?;
        let holder = &lease["spec"]["holderIdentity"];
        let leader = self.processes("controller").into_iter().find(|controller| *holder == controller.pod());
        leader.context("nobody leads")
    }

    /// A ServiceAccount token that is bound to a process's pod.
    pub async fn token(&self, process: &Process, audience: &str) -> Result<String> {
        launch::request_token(&self.cluster, &process.container.pod, Some(audience)).await
    }

    /// A client for the operator's apiserver, and the apiserver's base URL. The client reaches the Service under its
    /// DNS name, and trusts the same authorities as the agents.
    pub async fn apiserver(&self) -> Result<(Client, String)> {
        let host = format!("brupop-apiserver.{NAMESPACE}.svc");
        let address = services::apiserver_address(&self.cluster)?;
        let bundle = self.view().trust_bundle().context("no authority is published")?.to_owned();
        let authorities = Certificate::from_pem_bundle(bundle.as_bytes())?;

        let builder = Client::builder().no_proxy().tls_certs_only(authorities);
        let client = builder.resolve(&host, (address, 0).into()).build()?;
        let port = self.values.borrow()["apiserver_service_port"].clone();
        Ok((client, format!("https://{host}:{port}")))
    }
}
