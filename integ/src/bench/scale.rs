//! The controller and the apiserver beside 5,000 Nodes, on a real control plane. The Nodes have no machines.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{process::Child, time::sleep};

use super::{
    Row,
    fleet::{self, NODES},
};
use crate::{CRD_CHART, ControlPlane, NAMESPACE, OLD, OPERATOR_CHART, process, program, usage::Usage};

const IDLE: Duration = Duration::from_secs(30);
/// A kubelet posts its status this often when nothing has changed.
const HEARTBEAT: Duration = Duration::from_secs(300);
const PORT: &str = "8444";

pub(super) fn measure() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let plane = ControlPlane::start().await?;
        populate(&plane).await?;

        let controller = start_controller(&plane).await?;
        Row::new("Controller, 5,000 Nodes and 5,000 pods: peak resident", usage(&controller)?.peak_mib, " MiB")
            .brupop(258.0)
            .target(64.0)
            .print();
        let idle = millicores(&controller, async || sleep(IDLE).map(Ok).await).await?;
        Row::new("  idle CPU, in millicores", idle, "").brupop(99.0).target(5.0).print();
        let beating = millicores(&controller, async || beat(&plane).await).await?;
        Row::new("  the same, with every kubelet's heartbeat", beating, "").print();
        drop(controller);

        add_pods(&plane, NODES..10 * NODES).await?;
        let controller = start_controller(&plane).await?;
        Row::new("  peak resident with 50,000 pods", usage(&controller)?.peak_mib, " MiB").target(64.0).print();
        drop(controller);

        list_as_v1(&plane).await
    })
}

async fn populate(plane: &ControlPlane) -> Result<()> {
    let values = json!({"createNamespace": true, "apiserver_service_port": PORT});
    for chart in [CRD_CHART, OPERATOR_CHART] {
        plane.install_with(chart, &values).await?;
    }
    for namespace in (0..fleet::NAMESPACES).map(fleet::namespace) {
        plane.request("POST", "/api/v1/namespaces", Some(json!({"metadata": {"name": namespace}}))).await?;
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        plane.request("POST", &accounts, Some(json!({"metadata": {"name": "default"}}))).await?;
    }
    plane.kubectl("wait crd --all --for=condition=Established").await?;
    let nodes = stream::iter(0..NODES).map(async |number| {
        let node = plane.request("POST", "/api/v1/nodes", Some(fleet::node(number))).await?;
        create(plane, &shadows("v2"), fleet::shadow(&node, OLD)).await
    });
    nodes.buffer_unordered(16).try_collect::<()>().await?;
    add_pods(plane, 0..NODES).await
}

async fn add_pods(plane: &ControlPlane, numbers: Range<usize>) -> Result<()> {
    let pods = stream::iter(numbers).map(fleet::pod).map(async |pod| {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
        create(plane, &format!("/api/v1/namespaces/{namespace}/pods"), pod).await
    });
    pods.buffer_unordered(16).try_collect().await
}

/// Creates an object, and gives it its status.
async fn create(plane: &ControlPlane, collection: &str, mut object: Value) -> Result<()> {
    let status = object["status"].take();
    let mut stored = plane.request("POST", collection, Some(object)).await?;
    let path = format!("{collection}/{}/status", stored["metadata"]["name"].as_str().unwrap_or_default());
    stored["status"] = status;
    plane.request("PUT", &path, Some(stored)).await.map(drop)
}

/// Returns once the controller has listed everything, and has given every shadow a reason.
async fn start_controller(plane: &ControlPlane) -> Result<Child> {
    plane.kubectl("delete lease/brupop-controller updatepolicy/default --ignore-not-found").await?;
    let child = start(plane, "brupop-controller", &plane.address(2).to_string())?;
    plane.kubectl("wait updatepolicy/default --for=create --timeout=10m").await?;
    plane
        .kubectl(&format!("wait updatepolicy/default --for=jsonpath={{.status.upToDate}}={NODES} --timeout=10m"))
        .await?;
    // It writes them in order of name.
    let last = (0..NODES).map(fleet::node_name).max().unwrap_or_default();
    plane.kubectl(&format!("wait brs/brs-{last} --for=condition=UpToDate --timeout=20m")).await?;
    Ok(child)
}

fn start(plane: &ControlPlane, name: &str, address: &str) -> Result<Child> {
    let mut command = process::command(&program(name)?, &plane.path(&format!("logs/{name}")))?;
    command.env("KUBECONFIG", plane.path("kubeconfig")).env("APISERVER_INTERNAL_PORT", PORT);
    Ok(command.env("BIND_ADDRESS", address).spawn()?)
}

fn usage(child: &Child) -> Result<Usage> {
    child.id().and_then(Usage::of).context("the program has ended")
}

async fn millicores(child: &Child, meanwhile: impl AsyncFnOnce() -> Result<()>) -> Result<f64> {
    let (before, started) = (usage(child)?.cpu, Instant::now());
    meanwhile().await?;
    Ok((usage(child)?.cpu - before).as_secs_f64() * 1e3 / started.elapsed().as_secs_f64())
}

async fn beat(plane: &ControlPlane) -> Result<()> {
    let gap = HEARTBEAT / NODES as u32;
    let mut ticks = tokio::time::interval(gap);
    for number in 0..IDLE.div_duration_f64(gap) as usize {
        ticks.tick().await;
        let status = json!({"status": {"conditions": fleet::conditions(&models::time::show(service::now()))}});
        plane.request("PATCH", &format!("/api/v1/nodes/{}/status", fleet::node_name(number)), Some(status)).await?;
    }
    Ok(())
}

async fn list_as_v1(plane: &ControlPlane) -> Result<()> {
    let address = plane.kubectl("get service brupop-apiserver -o jsonpath={.spec.clusterIP}").await?;
    let apiserver = start(plane, "brupop-apiserver", &address)?;
    let bundle = "--for=jsonpath={.spec.conversion.webhook.clientConfig.caBundle}";
    plane.kubectl(&format!("wait crd/bottlerocketshadows.brupop.bottlerocket.aws {bundle}")).await?;
    for (version, what) in [("v1", "A v1 list of 5,000 shadows"), ("v2", "  the same list as v2, with no conversion")] {
        let started = Instant::now();
        let list = plane.kubectl(&format!("get --raw {}", shadows(version))).await?;
        let took = started.elapsed().as_secs_f64();
        let items = serde_json::from_str::<Value>(&list)?["items"].as_array().map(Vec::len);
        ensure!(items == Some(NODES), "the list has {items:?} items");
        Row::new(what, took, " s").print();
    }
    Row::new("  apiserver, peak resident", usage(&apiserver)?.peak_mib, " MiB").print();
    Ok(())
}

fn shadows(version: &str) -> String {
    format!("/apis/brupop.bottlerocket.aws/{version}/namespaces/{NAMESPACE}/bottlerocketshadows")
}
