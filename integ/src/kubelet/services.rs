//! What kube-proxy does, for the one Service that anything connects to.

use std::{net::Ipv4Addr, rc::Rc};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use crate::{NAMESPACE, cluster::Cluster};

async fn apiserver_service(cluster: &Cluster) -> Result<Value> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/services/brupop-apiserver");
    Ok(cluster.insist("GET", &path, None).await?.context("the apiserver has no Service")?["spec"].take())
}

pub(crate) async fn apiserver_address(cluster: &Cluster) -> Result<Ipv4Addr> {
    Ok(apiserver_service(cluster).await?["clusterIP"].as_str().context("no cluster IP")?.parse()?)
}

/// Forwards each connection to one of the Ready pods that the Service selects.
pub(crate) async fn proxy_apiserver(cluster: Rc<Cluster>) -> Result<()> {
    let service = apiserver_service(&cluster).await?;
    let port =
        |name| service["ports"][0][name].as_u64().and_then(|port| u16::try_from(port).ok()).context("no such port");
    let listener = TcpListener::bind((apiserver_address(&cluster).await?, port("port")?)).await?;
    let (selector, target) = (service["selector"].as_object().context("no selector")?, port("targetPort")?);
    loop {
        let (mut inbound, _) = listener.accept().await?;
        let containers = cluster.containers.borrow().clone();
        let endpoints = containers.values().filter(|container| {
            let labels = container.pod.metadata.labels.as_ref();
            container.ready.get()
                && selector.iter().all(|(key, value)| labels.and_then(|l| l.get(key)).is_some_and(|own| value == own))
        });
        let Some(address) = fastrand::choice(endpoints.map(|container| container.address).collect::<Vec<_>>()) else {
            continue;
        };
        tokio::task::spawn_local(async move {
            let mut outbound = TcpStream::connect((address, target)).await?;
            inbound.set_nodelay(true).and(outbound.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut inbound, &mut outbound).await
        });
    }
}
