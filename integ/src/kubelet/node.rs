//! What a kubelet does for its Node. A machine goes in; its Node and its CSINode are created, and their status is
//! posted as the machine goes down and comes back.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    machine::{Machine, Power},
    status::timestamp,
};
use crate::{MANAGED_LABEL, cluster::Cluster, host::Defect};

/// Stands for the 40 seconds that Kubernetes takes to notice a silent node. A quicker reboot never shows on the Node.
const NODE_MONITOR_GRACE_PERIOD: Duration = Duration::from_secs(1);
const MAX_LABEL_VALUE_LENGTH: usize = 63;
const GPU: &str = "nvidia.com/gpu";
const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";

/// Creates the machine's Node, with the label that makes it managed.
pub(crate) async fn register(cluster: &Cluster, machine: &Machine) -> Result<()> {
    let name = &machine.name;
    let hostname = name[..name.len().min(MAX_LABEL_VALUE_LENGTH)].trim_end_matches(['-', '.']);
    let labels = json!({MANAGED_LABEL: "2.0.0", "kubernetes.io/os": "linux", "kubernetes.io/hostname": hostname});
    let node = json!({"metadata": {"name": name, "labels": labels}, "status": node_status(cluster, machine)});
    cluster.request_with_retry("POST", "/api/v1/nodes", Some(node)).await?;
    Ok(())
}

/// Powers the machine off, and brings it back as far as its faults and its release allow.
pub(crate) async fn reboot(cluster: &Cluster, machine: &Machine) -> Result<()> {
    machine.set_power(Power::Off);
    sleep(cluster.pace.reboot).await;
    stay_down_while(cluster, machine, || machine.host.borrow().faults.boot_stalls).await?;

    machine.host.borrow_mut().boot(&cluster.repository.borrow());
    cluster.notify_changed();
    stay_down_while(cluster, machine, || cluster.defect_of(machine) == Some(Defect::NoKubelet)).await?;

    post_csi_drivers(cluster, machine).await?;
    // The pods may start before the Node's new boot ID is posted, as they can under a real kubelet.
    machine.set_power(Power::On);
    post_status(cluster, machine).await?;

    if matches!(cluster.defect_of(machine), Some(Defect::NodeNotReady | Defect::NoGpu | Defect::NoCsiDriver)) {
        post_when_repaired(cluster, machine).await?;
    }
    Ok(())
}

/// Waits while `is_down` holds. If that takes long, the Node's readiness becomes `Unknown`.
async fn stay_down_while(cluster: &Cluster, machine: &Machine, is_down: impl Fn() -> bool) -> Result<()> {
    let came_back = timeout(NODE_MONITOR_GRACE_PERIOD, cluster.wait_until(|| !is_down())).await;
    if came_back.is_err() {
        machine.set_power(Power::Unreachable);
        patch_status(cluster, machine, json!({"conditions": [ready_condition("Unknown")]})).await?;
        cluster.wait_until(|| !is_down()).await;
    }
    Ok(())
}

/// Posts a healthy status once the scenario takes the defect out of the release, unless the machine reboots first.
async fn post_when_repaired(cluster: &Cluster, machine: &Machine) -> Result<()> {
    let boots = machine.boots();
    cluster.wait_until(|| cluster.defect_of(machine).is_none() || machine.boots() != boots).await;
    if machine.boots() == boots {
        post_csi_drivers(cluster, machine).await?;
        post_status(cluster, machine).await?;
    }
    Ok(())
}

/// Advertises GPUs, as a device plugin has the kubelet do.
pub(crate) async fn advertise_gpus(cluster: &Cluster, machine: &Machine, count: u32) -> Result<()> {
    machine.gpus.set(count);
    let capacity = capacity(cluster, machine);
    patch_status(cluster, machine, json!({"capacity": capacity, "allocatable": capacity})).await
}

/// Registers a CSI driver. Only a machine that has a driver gets a CSINode, with `owner` as its owner reference.
pub(crate) async fn register_csi_driver(
    cluster: &Cluster,
    machine: &Machine,
    driver: &str,
    owner: Value,
) -> Result<()> {
    machine.csi_drivers.borrow_mut().push(driver.into());
    let csi_node = json!({"metadata": {"name": machine.name, "ownerReferences": [owner]}, "spec": {"drivers": []}});
    cluster.request_with_retry("POST", CSI_NODES, Some(csi_node)).await?;
    post_csi_drivers(cluster, machine).await
}

async fn post_csi_drivers(cluster: &Cluster, machine: &Machine) -> Result<()> {
    let mut names = machine.csi_drivers.borrow().clone();
    if names.is_empty() {
        return Ok(());
    }
    if cluster.defect_of(machine) == Some(Defect::NoCsiDriver) {
        names.clear();
    }
    let drivers: Vec<Value> = names.iter().map(|name| json!({"name": name, "nodeID": machine.name})).collect();
    let path = format!("{CSI_NODES}/{}", machine.name);
    cluster.request_with_retry("PATCH", &path, Some(json!({"spec": {"drivers": drivers}}))).await?;
    Ok(())
}

async fn post_status(cluster: &Cluster, machine: &Machine) -> Result<()> {
    patch_status(cluster, machine, node_status(cluster, machine)).await
}

async fn patch_status(cluster: &Cluster, machine: &Machine, status: Value) -> Result<()> {
    if machine.is_removed() {
        return Ok(());
    }
    let path = format!("/api/v1/nodes/{}/status", machine.name);
    cluster.request_with_retry("PATCH", &path, Some(json!({"status": status}))).await?;
    Ok(())
}

fn node_status(cluster: &Cluster, machine: &Machine) -> Value {
    let capacity = capacity(cluster, machine);
    let ready = if cluster.defect_of(machine) == Some(Defect::NodeNotReady) { "False" } else { "True" };
    let os_image = machine.host.borrow().os_image();
    json!({
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [ready_condition(ready)],
        "nodeInfo": {"bootID": machine.boot_id(), "osImage": os_image, "kubeletVersion": "v1.34.0"},
    })
}

fn capacity(cluster: &Cluster, machine: &Machine) -> Value {
    let mut capacity = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
    let gpus = machine.gpus.get();
    if gpus > 0 {
        // A kubelet goes on listing a resource whose plugin has gone, with a count of zero.
        let working = if cluster.defect_of(machine) == Some(Defect::NoGpu) { 0 } else { gpus };
        capacity[GPU] = json!(working.to_string());
    }
    capacity
}

fn ready_condition(status: &str) -> Value {
    json!({"type": "Ready", "status": status, "lastTransitionTime": timestamp(), "lastHeartbeatTime": timestamp()})
}
