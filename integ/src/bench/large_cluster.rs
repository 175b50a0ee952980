//! A real control plane with thousands of Nodes that have no machines. A [`Fleet`] goes in, and the operator's programs can
//! then be started beside it and measured.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::process::Child;

use super::{
    fleet::{self, Fleet},
    seed,
};
use crate::{CRD_CHART, ControlPlane, NAMESPACE, NEW, OPERATOR_CHART, process, program, usage::Usage};

pub(super) const POD_CHANGES_PER_SECOND: u32 = 100;
const APISERVER_PORT: &str = "8444";
const CONCURRENT_REQUESTS: usize = 16;
/// Pods change in steps of this many, which is prime, so that the changes are spread over nodes and workloads.
const POD_STRIDE: usize = 7919;

pub(super) struct LargeCluster {
    pub plane: ControlPlane,
    pub fleet: Fleet,
}

/// One of the operator's programs. It runs until this is dropped.
pub(super) struct Program(Child);

/// What a program has used during some activity.
pub(super) struct Cost {
    pub cpu: Duration,
    pub elapsed: Duration,
}

impl LargeCluster {
    /// Installs the charts, and adds the fleet. Every node is up to date.
    pub async fn start(fleet: Fleet) -> Result<Self> {
        let plane = ControlPlane::start().await?;
        let values = json!({"createNamespace": true, "apiserver_service_port": APISERVER_PORT});
        for chart in [CRD_CHART, OPERATOR_CHART] {
            plane.install_with(chart, &values).await?;
        }
        plane.kubectl("wait crd --all --for=condition=Established").await?;
        seed::add_fleet(&plane, fleet).await?;
        Ok(Self { plane, fleet })
    }

    /// Starts the controller with this limit, and waits until it has given every shadow a reason. Also returns how long the
    /// controller took to write its first decision, which is the status of the default policy.
    pub async fn start_controller(&self, limit: usize) -> Result<(Program, Duration)> {
        let plane = &self.plane;
        let started = Instant::now();
        // With `SURGE_ENABLED`, the controller holds the Deployments too.
        let variables = [("SURGE_ENABLED", "true"), ("MAX_CONCURRENT_UPDATE", &limit.to_string())];
        let controller = self.start_program("brupop-controller", &plane.address(2).to_string(), &variables)?;
        let policy = "/apis/brupop.bottlerocket.aws/v1/updatepolicies/default";
        seed::wait_for_object(plane, policy, |policy| policy["status"]["upToDate"] == self.fleet.nodes).await?;
        let until_first_decision = started.elapsed();

        self.wait_for_last_shadow(|status| status["reason"] == "UpToDate").await?;
        Ok((controller, until_first_decision))
    }

    pub fn start_program(&self, name: &str, address: &str, variables: &[(&str, &str)]) -> Result<Program> {
        let mut command = process::command(&program(name)?, &self.plane.log_path(name))?;
        command.env("KUBECONFIG", self.plane.path("kubeconfig"));
        command.env("APISERVER_INTERNAL_PORT", APISERVER_PORT);
        command.env("BIND_ADDRESS", address);
        command.envs(variables.iter().copied());
        Ok(Program(command.spawn()?))
    }

    /// Has every host report a new release, and waits until every shadow says that it is due.
    pub async fn offer_release(&self) -> Result<()> {
        let reports = stream::iter(0..self.fleet.nodes).map(async |number| {
            let offered = fleet::shadow(&fleet::node(number), NEW)["status"]["agent"].take();
            self.patch_shadow_status(number, json!({"agent": offered})).await
        });
        reports.buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        self.wait_for_last_shadow(|status| status["due"]["version"] == NEW).await
    }

    /// Changes pods at a steady rate: one after the other stops being Ready, and is Ready again.
    pub async fn change_pods(&self, changes: usize) -> Result<()> {
        let Fleet { nodes, pods } = self.fleet;
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / POD_CHANGES_PER_SECOND);
        for change in 0..changes {
            ticks.tick().await;
            let pod = nodes + (change / 2 * POD_STRIDE) % (pods - nodes);
            self.set_pod_ready(pod, change % 2 == 1).await?;
        }
        Ok(())
    }

    pub async fn set_pod_ready(&self, pod: usize, is_ready: bool) -> Result<()> {
        let status = if is_ready { "True" } else { "False" };
        let ready =
            json!({"type": "Ready", "status": status, "lastTransitionTime": models::time::show(service::now())});
        self.patch_status(&self.fleet.pod_path(pod), json!({"conditions": [ready]})).await
    }

    pub async fn patch_shadow_status(&self, node: usize, status: Value) -> Result<()> {
        self.patch_status(&format!("{}/brs-{}", shadows_path("v2"), fleet::node_name(node)), status).await
    }

    pub async fn patch_status(&self, path: &str, status: Value) -> Result<()> {
        self.plane.request("PATCH", &format!("{path}/status"), Some(json!({"status": status}))).await?;
        Ok(())
    }

    /// The controller writes the shadows in order of name, so the last one tells of them all.
    pub async fn wait_for_last_shadow(&self, accepts_status: impl Fn(&Value) -> bool) -> Result<()> {
        let last_node = (0..self.fleet.nodes).map(fleet::node_name).max().unwrap_or_default();
        let path = format!("{}/brs-{last_node}", shadows_path("v2"));
        seed::wait_for_object(&self.plane, &path, |shadow| accepts_status(&shadow["status"])).await
    }
}

impl Program {
    pub fn peak_mib(&self) -> Result<f64> {
        Ok(self.usage()?.peak_mib)
    }

    pub fn cpu(&self) -> Result<Duration> {
        Ok(self.usage()?.cpu)
    }

    /// What the program uses while `activity` runs.
    pub async fn cost_of(&self, activity: impl Future<Output = Result<()>>) -> Result<Cost> {
        let cpu_before = self.cpu()?;
        let started = Instant::now();
        activity.await?;
        Ok(Cost { cpu: self.cpu()? - cpu_before, elapsed: started.elapsed() })
    }

    fn usage(&self) -> Result<Usage> {
        self.0.id().and_then(Usage::of).context("the program has ended")
    }
}

impl Cost {
    pub fn millicores(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e3 / self.elapsed.as_secs_f64()
    }

    /// The milliseconds of CPU for each of `count` things.
    pub fn millis_for_each(&self, count: usize) -> f64 {
        self.cpu.as_secs_f64() * 1e3 / count as f64
    }
}

pub(super) fn shadows_path(version: &str) -> String {
    format!("/apis/brupop.bottlerocket.aws/{version}/namespaces/{NAMESPACE}/bottlerocketshadows")
}
