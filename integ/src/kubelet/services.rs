//! Stands in for kube-proxy, for the one Service that anything connects to: that of the operator's apiserver. A
//! connection to the Service's address goes in, and is forwarded to a Ready pod.

use std::{io, net::Ipv4Addr, rc::Rc};

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::{Map, Value};
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::Cluster;

/// The spec of the apiserver's Service, or null if there is none.
fn service_spec(cluster: &Cluster) -> Value {
    let view = cluster.view.borrow();
    view.services.get("brupop-apiserver").map(|service| service["spec"].clone()).unwrap_or_default()
}

pub(crate) fn apiserver_address(cluster: &Cluster) -> Result<Ipv4Addr> {
    let spec = service_spec(cluster);
    let address = spec["clusterIP"].as_str().context("the apiserver has no Service")?;
    Ok(address.parse()?)
}

/// Proxies the Service, and follows it to its new address whenever the chart is installed again.
pub(crate) async fn proxy_apiserver(cluster: Rc<Cluster>) -> Result<()> {
    loop {
        cluster.wait_until(|| apiserver_address(&cluster).is_ok()).await;
        let address = apiserver_address(&cluster)?;
        tokio::select! {
            result = listen(&cluster, address) => return result,
            () = cluster.wait_until(|| apiserver_address(&cluster).ok() != Some(address)) => {}
        }
    }
}

/// Forwards each connection to a random endpoint. A connection is closed if there is none.
async fn listen(cluster: &Cluster, address: Ipv4Addr) -> Result<()> {
    let spec = service_spec(cluster);
    let listener = TcpListener::bind((address, port(&spec, "port")?)).await?;
    let selector = spec["selector"].as_object().context("no selector")?;
    let target_port = port(&spec, "targetPort")?;
    loop {
        let (inbound, _) = listener.accept().await?;
        if let Some(endpoint) = fastrand::choice(ready_endpoints(cluster, selector)) {
            tokio::task::spawn_local(forward(inbound, endpoint, target_port));
        }
    }
}

fn port(spec: &Value, field: &str) -> Result<u16> {
    let number = spec["ports"][0][field].as_u64();
    number.and_then(|number| u16::try_from(number).ok()).context("no such port")
}

/// The addresses of the Ready pods that `selector` selects.
fn ready_endpoints(cluster: &Cluster, selector: &Map<String, Value>) -> Vec<Ipv4Addr> {
    let mut endpoints = Vec::new();
    for container in cluster.containers.borrow().values() {
        let labels = container.pod.labels();
        let is_selected = selector.iter().all(|(key, wanted)| labels.get(key).is_some_and(|label| wanted == label));
        if is_selected && container.ready.get() {
            endpoints.push(container.address);
        }
    }
    endpoints
}

async fn forward(mut inbound: TcpStream, endpoint: Ipv4Addr, port: u16) -> io::Result<()> {
    let mut outbound = TcpStream::connect((endpoint, port)).await?;
    inbound.set_nodelay(true)?;
    outbound.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut inbound, &mut outbound).await?;
    Ok(())
}
