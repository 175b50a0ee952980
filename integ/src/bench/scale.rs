//! Measures the controller and the operator's apiserver beside 5,000 Nodes, on a real control plane. Their memory, CPU
//! and conversion time are printed. The Nodes have no simulated machines, so nothing is updated.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{process::Child, time::sleep};

use super::{
    fleet::{self, NODES, PODS},
    row::Row,
};
use crate::{CRD_CHART, ControlPlane, NAMESPACE, OLD, OPERATOR_CHART, objects, process, program, usage::Usage};

/// How long each measurement of CPU lasts.
const CPU_SAMPLE: Duration = Duration::from_secs(30);
/// A kubelet posts its status this often when nothing has changed.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(300);
const APISERVER_PORT: &str = "8444";
const CONCURRENT_REQUESTS: usize = 16;

pub(super) fn measure() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let plane = ControlPlane::start().await?;
        populate(&plane).await?;
        measure_controller(&plane).await?;
        add_pods(&plane, NODES..PODS).await?;
        measure_controller_with_all_pods(&plane).await?;
        measure_conversion(&plane).await
    })
}

async fn measure_controller(plane: &ControlPlane) -> Result<()> {
    let controller = start_controller(plane).await?;
    let peak = usage(&controller)?.peak_mib;
    let description = "Controller, 5,000 Nodes and 5,000 pods: peak resident";
    Row::new(description, peak, " MiB").brupop_1_4(258.0).target(64.0).print();

    let idle = millicores(&controller, stay_idle()).await?;
    Row::new("  idle CPU, in millicores", idle, "").brupop_1_4(99.0).target(5.0).print();
    let with_heartbeats = millicores(&controller, send_heartbeats(plane)).await?;
    Row::new("  the same, with every kubelet's heartbeat", with_heartbeats, "").print();
    Ok(())
}

async fn measure_controller_with_all_pods(plane: &ControlPlane) -> Result<()> {
    let controller = start_controller(plane).await?;
    Row::new("  peak resident with 50,000 pods", usage(&controller)?.peak_mib, " MiB").target(64.0).print();
    Ok(())
}

/// Lists the shadows as v1, which goes through the apiserver's conversion webhook, and as v2, which does not.
async fn measure_conversion(plane: &ControlPlane) -> Result<()> {
    let address = plane.kubectl("get service brupop-apiserver -o jsonpath={.spec.clusterIP}").await?;
    let apiserver = start_program(plane, "brupop-apiserver", &address)?;
    let has_ca_bundle = "--for=jsonpath={.spec.conversion.webhook.clientConfig.caBundle}";
    plane.kubectl(&format!("wait crd/bottlerocketshadows.brupop.bottlerocket.aws {has_ca_bundle}")).await?;

    Row::new("A v1 list of 5,000 shadows", seconds_to_list_shadows(plane, "v1").await?, " s").print();
    Row::new("  the same list as v2, with no conversion", seconds_to_list_shadows(plane, "v2").await?, " s").print();
    Row::new("  apiserver, peak resident", usage(&apiserver)?.peak_mib, " MiB").print();
    Ok(())
}

async fn seconds_to_list_shadows(plane: &ControlPlane, version: &str) -> Result<f64> {
    let started = Instant::now();
    let printed = plane.kubectl(&format!("get --raw {}", shadows_path(version))).await?;
    let seconds = started.elapsed().as_secs_f64();

    let list: Value = serde_json::from_str(&printed)?;
    let items = list["items"].as_array().map(Vec::len);
    ensure!(items == Some(NODES), "the list has {items:?} items");
    Ok(seconds)
}

/// Installs the charts, and creates the namespaces, the Nodes, their shadows and one pod on each Node.
async fn populate(plane: &ControlPlane) -> Result<()> {
    let values = json!({"createNamespace": true, "apiserver_service_port": APISERVER_PORT});
    for chart in [CRD_CHART, OPERATOR_CHART] {
        plane.install_with(chart, &values).await?;
    }
    for namespace in (0..fleet::NAMESPACES).map(fleet::namespace) {
        plane.request("POST", "/api/v1/namespaces", Some(json!({"metadata": {"name": namespace}}))).await?;
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        plane.request("POST", &accounts, Some(json!({"metadata": {"name": "default"}}))).await?;
    }
    plane.kubectl("wait crd --all --for=condition=Established").await?;

    let creations = stream::iter(0..NODES).map(|number| add_node(plane, number));
    creations.buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
    add_pods(plane, 0..NODES).await
}

async fn add_node(plane: &ControlPlane, number: usize) -> Result<()> {
    let node = plane.request("POST", "/api/v1/nodes", Some(fleet::node(number))).await?;
    create_with_status(plane, &shadows_path("v2"), fleet::shadow(&node, OLD)).await
}

async fn add_pods(plane: &ControlPlane, numbers: Range<usize>) -> Result<()> {
    let creations = stream::iter(numbers).map(|number| add_pod(plane, number));
    creations.buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
}

/// Adds a pod, with its volume or its Deployment.
async fn add_pod(plane: &ControlPlane, number: usize) -> Result<()> {
    if let Some(volume) = fleet::volume(number) {
        create_with_status(plane, "/api/v1/persistentvolumes", volume).await?;
    }
    if let Some(deployment) = fleet::deployment(number) {
        let collection = format!("/apis/apps/v1/namespaces/{}/deployments", objects::namespace(&deployment));
        plane.request("POST", &collection, Some(deployment)).await?;
    }
    let pod = fleet::pod(number);
    let collection = format!("/api/v1/namespaces/{}/pods", objects::namespace(&pod));
    create_with_status(plane, &collection, pod).await
}

/// Creates an object, and then writes its status, which a creation ignores.
async fn create_with_status(plane: &ControlPlane, collection: &str, mut object: Value) -> Result<()> {
    let status = object["status"].take();
    let mut stored = plane.request("POST", collection, Some(object)).await?;
    let path = format!("{collection}/{}/status", objects::name(&stored));
    stored["status"] = status;
    plane.request("PUT", &path, Some(stored)).await?;
    Ok(())
}

/// Returns once the controller has listed everything, and has given every shadow a reason. The controller runs until
/// the result is dropped.
async fn start_controller(plane: &ControlPlane) -> Result<Child> {
    plane.kubectl("delete lease/brupop-controller updatepolicy/default --ignore-not-found").await?;
    let controller = start_program(plane, "brupop-controller", &plane.address(2).to_string())?;
    plane.kubectl("wait updatepolicy/default --for=create --timeout=10m").await?;
    let all_up_to_date = format!("--for=jsonpath={{.status.upToDate}}={NODES}");
    plane.kubectl(&format!("wait updatepolicy/default {all_up_to_date} --timeout=10m")).await?;
    // The controller writes the shadows in order of name.
    let last_node = (0..NODES).map(fleet::node_name).max().unwrap_or_default();
    plane.kubectl(&format!("wait brs/brs-{last_node} --for=condition=UpToDate --timeout=20m")).await?;
    Ok(controller)
}

fn start_program(plane: &ControlPlane, name: &str, address: &str) -> Result<Child> {
    let mut command = process::command(&program(name)?, &plane.log_path(name))?;
    command.env("KUBECONFIG", plane.path("kubeconfig"));
    command.env("APISERVER_INTERNAL_PORT", APISERVER_PORT);
    command.env("BIND_ADDRESS", address);
    // With this, the controller holds the Deployments too.
    command.env("SURGE_ENABLED", "true");
    Ok(command.spawn()?)
}

fn usage(child: &Child) -> Result<Usage> {
    child.id().and_then(Usage::of).context("the program has ended")
}

/// The mean CPU use of a process while `activity` runs.
async fn millicores(child: &Child, activity: impl Future<Output = Result<()>>) -> Result<f64> {
    let cpu_before = usage(child)?.cpu;
    let started = Instant::now();
    activity.await?;
    let cpu = usage(child)?.cpu - cpu_before;
    Ok(cpu.as_secs_f64() * 1e3 / started.elapsed().as_secs_f64())
}

async fn stay_idle() -> Result<()> {
    sleep(CPU_SAMPLE).await;
    Ok(())
}

/// Posts the status of Nodes at the rate at which all their kubelets together would.
async fn send_heartbeats(plane: &ControlPlane) -> Result<()> {
    let gap = HEARTBEAT_INTERVAL / NODES as u32;
    let heartbeats = CPU_SAMPLE.div_duration_f64(gap) as usize;
    let mut ticks = tokio::time::interval(gap);
    for number in 0..heartbeats {
        ticks.tick().await;
        let conditions = fleet::node_conditions(&models::time::show(service::now()));
        let path = format!("/api/v1/nodes/{}/status", fleet::node_name(number));
        plane.request("PATCH", &path, Some(json!({"status": {"conditions": conditions}}))).await?;
    }
    Ok(())
}

fn shadows_path(version: &str) -> String {
    format!("/apis/brupop.bottlerocket.aws/{version}/namespaces/{NAMESPACE}/bottlerocketshadows")
}
