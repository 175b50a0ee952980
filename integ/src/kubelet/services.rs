//! What kube-proxy does, for the one Service that anything connects to.

use std::{net::Ipv4Addr, rc::Rc};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::Cluster;

fn apiserver_service(cluster: &Cluster) -> Value {
    cluster.view.borrow().services.get("brupop-apiserver").map(|service| service["spec"].clone()).unwrap_or_default()
}

pub(crate) fn apiserver_address(cluster: &Cluster) -> Result<Ipv4Addr> {
    Ok(apiserver_service(cluster)["clusterIP"].as_str().context("the apiserver has no Service")?.parse()?)
}

/// Follows the Service through every installation.
pub(crate) async fn proxy_apiserver(cluster: Rc<Cluster>) -> Result<()> {
    loop {
        cluster.wait(|| apiserver_address(&cluster).is_ok()).await;
        let address = apiserver_address(&cluster)?;
        tokio::select! {
            failed = forward(&cluster, address) => return failed,
            () = cluster.wait(|| apiserver_address(&cluster).ok() != Some(address)) => {}
        }
    }
}

/// Forwards each connection to one of the Ready pods that the Service selects.
async fn forward(cluster: &Cluster, address: Ipv4Addr) -> Result<()> {
    let service = apiserver_service(cluster);
    let port =
        |name| service["ports"][0][name].as_u64().and_then(|port| u16::try_from(port).ok()).context("no such port");
    let listener = TcpListener::bind((address, port("port")?)).await?;
    let (selector, target) = (service["selector"].as_object().context("no selector")?, port("targetPort")?);
    loop {
        let (mut inbound, _) = listener.accept().await?;
        let containers = cluster.containers.borrow();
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
