//! Runs one scenario. Its settings and its story go in: a sandbox is set up, the story runs in it, and the observer
//! makes its final checks. An error comes out if the story fails or a promise is broken, and the logs are then kept.

use std::{fs, io, path::Path, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::task::LocalSet;

use crate::{
    CRD_CHART, ControlPlane, OLD, OPERATOR_CHART, Observer, Pace, Sandbox, checkout_root, cluster::Cluster,
    kubelet::services, watches,
};

/// How every JSON Web Token begins: `{"alg"` in Base64.
const TOKEN_PREFIX: &str = "eyJhbGci";

/// The settings of a sandbox that has not started yet.
pub struct Scenario {
    nodes: usize,
    pace: Pace,
    values: Value,
    installs_charts: bool,
}

/// A cluster of `nodes` nodes, `node-1` and up, with the operator installed. The operator behaves as it does by
/// default, except that its waits are shorter.
pub fn scenario(nodes: usize) -> Scenario {
    let values = json!({
        "createNamespace": true,
        // Port 443 would need root.
        "apiserver_service_port": 8444,
        "logging": {"formatter": "full", "ansi_enabled": false},
        "agent": {"updateCheckInterval": "1s"},
        "controller": {"autoscalerGrace": "0s"},
    });
    Scenario { nodes, pace: Pace::FAST, values, installs_charts: true }
}

/// Runs `story` in a second cluster, from within the story of another scenario. That cluster is gone afterwards.
pub async fn scenario_beside(nodes: usize, story: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
    // The tasks of a sandbox own its processes, and end with their `LocalSet`.
    LocalSet::new().run_until(Box::pin(scenario(nodes).run_in_new_sandbox(story))).await
}

impl Scenario {
    /// Sets a chart value, such as `controller.retryBackoff`.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        let mut field = &mut self.values;
        for key in path.split('.') {
            field = &mut field[key];
        }
        *field = value.into();
        self
    }

    /// Sets `max_concurrent_updates`.
    pub fn limit(self, limit: usize) -> Self {
        self.set("max_concurrent_updates", limit)
    }

    /// Sets how long simulated things take.
    pub fn pace(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    /// Uses the chart's defaults for the waits that scenarios otherwise shorten.
    pub fn with_default_waits(self) -> Self {
        self.set("agent", json!({})).set("controller", json!({}))
    }

    /// Leaves installing the charts to the story.
    pub fn uninstalled(self) -> Self {
        Self { installs_charts: false, ..self }
    }

    /// Runs `story`. The scenario fails if the story does, or if a promise is broken on the way.
    pub fn run(self, story: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
        self.run_until(std::future::pending(), story)?;
        Ok(())
    }

    /// Does as [`Self::run`] does, but cleans up and returns false if `interrupted` completes first.
    pub fn run_until(
        self,
        interrupted: impl Future<Output = ()>,
        story: impl AsyncFnOnce(&Sandbox) -> Result<()>,
    ) -> Result<bool> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let run_or_interrupt = async {
            tokio::select! {
                biased;
                () = interrupted => Ok(false),
                result = self.run_in_new_sandbox(story) => result.map(|()| true),
            }
        };
        // The tasks own child processes, so their `LocalSet` is dropped while the runtime is still entered.
        runtime.block_on(async { LocalSet::new().run_until(run_or_interrupt).await })
    }

    async fn run_in_new_sandbox(&self, story: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
        let control_plane = ControlPlane::start().await?;
        let cluster = Cluster::new(control_plane, self.pace, Observer::new(self.configured_limit()));
        let sandbox = Sandbox::new(Rc::new(cluster), self.values.clone());
        let steps = async {
            self.set_up(&sandbox).await?;
            story(&sandbox).await?;
            run_final_checks(&sandbox).await
        };
        steps.await.with_context(|| report_failure(&sandbox))
    }

    /// How many nodes the chart's values allow out of service. The observer enforces no limit that is not a number.
    fn configured_limit(&self) -> usize {
        let value = &self.values["max_concurrent_updates"];
        match value.as_u64() {
            Some(limit) => limit as usize,
            None if value.is_null() => 1,
            None => usize::MAX,
        }
    }

    async fn set_up(&self, sandbox: &Sandbox) -> Result<()> {
        sandbox.publish(OLD)?;
        for number in 1..=self.nodes {
            sandbox.add_node(&format!("node-{number}")).await?;
        }
        if self.installs_charts {
            sandbox.install(CRD_CHART).await?;
            sandbox.install(OPERATOR_CHART).await?;
        }
        let cluster = &sandbox.cluster;
        watches::start(cluster);
        cluster.spawn(services::proxy_apiserver(cluster.clone()));
        sandbox.start_controllers()?;
        if self.installs_charts {
            sandbox.wait_for_operator().await?;
        }
        Ok(())
    }
}

/// Waits until the operator is idle, and then checks the whole history and the logs.
async fn run_final_checks(sandbox: &Sandbox) -> Result<()> {
    let became_idle = sandbox.until("the operator is idle", |_| sandbox.idle_violations().is_empty()).await;
    if became_idle.is_err() {
        let mut violations = sandbox.violations();
        violations.extend(sandbox.idle_violations());
        bail!("promises are broken: {violations:#?}");
    }

    let hosts = sandbox.cluster.host_snapshots();
    let audit_log = sandbox.audit()?;
    let violations = sandbox.observer().review(&hosts, &sandbox.cluster.repository.borrow(), &audit_log);
    ensure!(violations.is_empty(), "promises are broken: {violations:#?}");

    let logs = sandbox.logs("brupop-")?;
    ensure!(!logs.contains("panicked"), "a program panicked");
    ensure!(!logs.contains(TOKEN_PREFIX), "a token was logged");
    Ok(())
}

/// Saves the logs of a failed scenario. Returns a message that says where they are, and what state the nodes are in.
fn report_failure(sandbox: &Sandbox) -> String {
    // The test harness names each thread after its test.
    let test_name = std::thread::current().name().unwrap_or("sandbox").replace("::", "-");
    let folder = checkout_root().join("target/sandbox-logs").join(test_name);
    let whereabouts = match save_logs(sandbox, &folder) {
        Ok(()) => format!("are in {}", folder.display()),
        Err(error) => format!("were lost ({error})"),
    };
    format!("the scenario failed; its logs {whereabouts}\n{}", sandbox.view().table())
}

fn save_logs(sandbox: &Sandbox, folder: &Path) -> io::Result<()> {
    // The folder exists only if the same test has failed before.
    fs::remove_dir_all(folder).ok();
    fs::create_dir_all(folder)?;
    for log in fs::read_dir(sandbox.path("logs"))?.flatten() {
        fs::copy(log.path(), folder.join(log.file_name()))?;
    }
    let view = sandbox.view();
    let objects = json!({
        "nodes": view.nodes,
        "shadows": view.shadows,
        "pods": view.pods,
        "policies": view.policies,
        "operations": view.operations,
        "ledger": view.ledger(),
    });
    fs::write(folder.join("objects.json"), format!("{objects:#}"))
}
