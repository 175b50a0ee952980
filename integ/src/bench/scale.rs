//! Measures the controller and the operator's apiserver beside 5,000 Nodes, on a real control plane. Their memory, CPU and
//! times come out.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    fleet::{self, Fleet},
    hosts::Hosts,
    large_cluster::{LargeCluster, POD_CHANGES_PER_SECOND, shadows_path},
    row::Row,
};
use crate::{ControlPlane, Pace};

const NODES: usize = 5000;
/// The limit of the rollout. The stand-ins for more hosts at once would take both cores.
const LIMIT: usize = 50;
/// How long each measurement of CPU lasts.
const CPU_SAMPLE: Duration = Duration::from_secs(30);
/// A kubelet posts its status this often when nothing has changed.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(300);

/// 50,000 pods, none of which changes.
pub(super) async fn measure_quiet() -> Result<Vec<Row>> {
    let cluster = LargeCluster::start(Fleet { nodes: NODES, pods: 10 * NODES }).await?;
    let (controller, until_first_decision) = cluster.start_controller(LIMIT).await?;
    let idle = controller.cost_of(stay_idle()).await?;
    let with_heartbeats = controller.cost_of(send_heartbeats(&cluster)).await?;

    let mut rows = vec![
        Row::new("Controller, 5,000 Nodes, 50,000 pods: peak resident", controller.peak_mib()?, " MiB").target(64.0),
        Row::new("  from its start to its first decision", until_first_decision.as_secs_f64(), " s").target(10.0),
        Row::new("  idle CPU, in millicores", idle.millicores(), "").brupop_1_4(99.0).target(5.0),
        Row::new("  the same, with every kubelet's heartbeat", with_heartbeats.millicores(), ""),
    ];
    rows.extend(measure_conversion(&cluster).await?);
    Ok(rows)
}

/// 150,000 pods that change all the time, before and during a rollout.
pub(super) async fn measure_busy() -> Result<Vec<Row>> {
    let cluster = LargeCluster::start(Fleet { nodes: NODES, pods: 30 * NODES }).await?;
    let (controller, until_first_decision) = cluster.start_controller(LIMIT).await?;
    let changes = CPU_SAMPLE.as_secs() as usize * POD_CHANGES_PER_SECOND as usize;
    let busy = controller.cost_of(cluster.change_pods(changes)).await?;
    let peak_before_rollout = controller.peak_mib()?;

    cluster.offer_release().await?;
    let hosts = Hosts::new(&cluster, Pace::WATCHABLE);
    let rollout = controller.cost_of(hosts.during(async {
        tokio::select! {
            result = hosts.wait_until_updated(1 + 2 * LIMIT) => result,
            result = cluster.change_pods(usize::MAX) => result,
        }
    }));
    let rollout = rollout.await?;

    Ok(vec![
        Row::new("Controller, 5,000 Nodes, 150,000 changing pods: millicores", busy.millicores(), "").target(50.0),
        Row::new("  pod changes a second", changes as f64 / busy.elapsed.as_secs_f64(), ""),
        Row::new("  from its start to its first decision", until_first_decision.as_secs_f64(), " s"),
        Row::new("  peak resident", peak_before_rollout, " MiB"),
        Row::new("  peak resident during a rollout at a limit of 50", controller.peak_mib()?, " MiB").target(64.0),
        Row::new("  millicores during that rollout", rollout.millicores(), ""),
    ])
}

/// Lists the shadows as v1, which goes through the apiserver's conversion webhook, and as v2, which does not.
async fn measure_conversion(cluster: &LargeCluster) -> Result<Vec<Row>> {
    let plane = &cluster.plane;
    let address = plane.kubectl("get service brupop-apiserver -o jsonpath={.spec.clusterIP}").await?;
    let apiserver = cluster.start_program("brupop-apiserver", &address, &[])?;
    let has_ca_bundle = "--for=jsonpath={.spec.conversion.webhook.clientConfig.caBundle}";
    plane.kubectl(&format!("wait crd/bottlerocketshadows.brupop.bottlerocket.aws {has_ca_bundle}")).await?;

    let as_v1 = seconds_to_list_shadows(plane, "v1").await?;
    let as_v1_again = seconds_to_list_shadows(plane, "v1").await?;
    let as_v2 = seconds_to_list_shadows(plane, "v2").await?;
    Ok(vec![
        Row::new("A v1 list of 5,000 shadows", as_v1, " s").target(5.0),
        Row::new("  the same list again", as_v1_again, " s"),
        Row::new("  the same list as v2, with no conversion", as_v2, " s"),
        Row::new("  apiserver, all its CPU so far", apiserver.cpu()?.as_secs_f64(), " s"),
        Row::new("  apiserver, peak resident", apiserver.peak_mib()?, " MiB"),
    ])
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

async fn stay_idle() -> Result<()> {
    sleep(CPU_SAMPLE).await;
    Ok(())
}

/// Posts the status of Nodes at the rate at which all their kubelets together would.
async fn send_heartbeats(cluster: &LargeCluster) -> Result<()> {
    let gap = HEARTBEAT_INTERVAL / NODES as u32;
    let heartbeats = CPU_SAMPLE.div_duration_f64(gap) as usize;
    let mut ticks = tokio::time::interval(gap);
    for number in 0..heartbeats {
        ticks.tick().await;
        let conditions = fleet::node_conditions(&models::time::show(service::now()));
        let path = format!("/api/v1/nodes/{}", fleet::node_name(number));
        cluster.patch_status(&path, json!({"conditions": conditions})).await?;
    }
    Ok(())
}
