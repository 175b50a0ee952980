//! Sets a sandbox up, runs a scenario in it, and has the observer's last word.

use std::{
    cell::{Cell, RefCell},
    fs,
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tokio::{sync::watch, task::LocalSet};

use crate::{
    CRD_CHART, ControlPlane, OLD, OPERATOR_CHART, Pace, Sandbox, cluster::Cluster, observer, repository, view,
};

/// A sandbox to be.
pub struct Scenario {
    nodes: usize,
    pace: Pace,
    values: Value,
    installed: bool,
}

/// A cluster of `nodes` nodes, `node-1` and up, with the operator installed. Only waits are shorter than by default.
pub fn scenario(nodes: usize) -> Scenario {
    let values = json!({
        "createNamespace": true,
        // Port 443 would need root.
        "apiserver_service_port": 8444,
        "logging": {"formatter": "full", "ansi_enabled": false},
        "agent": {"updateCheckInterval": "1s"},
        "controller": {"autoscalerGrace": "0s"},
    });
    Scenario { nodes, pace: Pace::BRISK, values, installed: true }
}

impl Scenario {
    /// Sets a chart value, such as `controller.retryBackoff`.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.values, |parent, key| &mut parent[key]) = value.into();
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

    /// Leaves the waits that scenarios shorten as the chart has them.
    pub fn with_default_waits(self) -> Self {
        self.set("agent", json!({})).set("controller", json!({}))
    }

    /// Leaves installing the charts to the scenario.
    pub fn uninstalled(self) -> Self {
        Self { installed: false, ..self }
    }

    /// Runs `story`. It fails if that does, or if a promise is broken on the way.
    pub fn run(self, story: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Result<()> {
        self.run_until(std::future::pending(), story).map(drop)
    }

    /// The same, but cleans up and returns false if `interrupted` completes first.
    pub fn run_until(
        self,
        interrupted: impl Future<Output = ()>,
        story: impl AsyncFnOnce(&Sandbox) -> Result<()>,
    ) -> Result<bool> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let whole = async {
            let sandbox = self.start().await?;
            let told = async {
                self.populate(&sandbox).await?;
                story(&sandbox).await?;
                conclude(&sandbox).await
            };
            told.await.with_context(|| post_mortem(&sandbox))
        };
        runtime.block_on(async {
            LocalSet::new()
                .run_until(async {
                    tokio::select! {
                        biased;
                        () = interrupted => Ok(false),
                        ended = whole => ended.map(|()| true),
                    }
                })
                .await
        })
    }

    async fn start(&self) -> Result<Sandbox> {
        let cluster = Rc::new(Cluster {
            plane: ControlPlane::start().await?,
            pace: self.pace,
            repository: RefCell::default(),
            machines: RefCell::default(),
            containers: RefCell::default(),
            view: RefCell::default(),
            observer: RefCell::default(),
            meter: Rc::default(),
            next_address: Cell::new(512),
            changes: watch::Sender::new(()),
        });
        let limit = &self.values["max_concurrent_updates"];
        cluster.observer.borrow_mut().limit =
            limit.as_u64().map_or(if limit.is_null() { 1 } else { usize::MAX }, |n| n as usize);
        // A busy machine can leave the operator, or the observer's own watches, this far behind.
        cluster.observer.borrow_mut().history.lag = chrono::TimeDelta::seconds(20);
        Ok(Sandbox::new(cluster, self.values.clone()))
    }

    async fn populate(&self, sandbox: &Sandbox) -> Result<()> {
        let cluster = &sandbox.cluster;
        sandbox.publish(OLD)?;
        for number in 1..=self.nodes {
            sandbox.add_node(&format!("node-{number}")).await?;
        }
        if self.installed {
            sandbox.install(CRD_CHART).await?;
            sandbox.install(OPERATOR_CHART).await?;
        }
        view::watch(cluster);
        cluster.plane.start_controllers()?;
        if self.installed {
            sandbox.operator_is_up().await?;
        }
        Ok(())
    }
}

async fn conclude(sandbox: &Sandbox) -> Result<()> {
    let cluster = &sandbox.cluster;
    if sandbox.until("things come to rest", |_| observer::loose_ends(cluster).is_empty()).await.is_err() {
        bail!(
            "promises are broken: {:#?}",
            [cluster.observer.borrow().broken.clone(), observer::loose_ends(cluster)].concat()
        );
    }
    let broken = observer::review(cluster)?;
    ensure!(broken.is_empty(), "promises are broken: {broken:#?}");
    let logs = sandbox.logs("brupop-")?;
    ensure!(!logs.contains("panicked"), "a program panicked");
    ensure!(!logs.contains("eyJhbGci"), "a token was logged");
    Ok(())
}

/// Keeps the logs of a failed scenario, and says how things stood.
fn post_mortem(sandbox: &Sandbox) -> String {
    let name = std::thread::current().name().unwrap_or("sandbox").replace("::", "-");
    let kept = repository().join("target/sandbox-logs").join(name);
    let view = sandbox.cluster.view.borrow();
    let keep = || -> std::io::Result<()> {
        let _ = fs::remove_dir_all(&kept);
        fs::create_dir_all(&kept)?;
        for log in fs::read_dir(sandbox.path("logs"))?.flatten() {
            fs::copy(log.path(), kept.join(log.file_name()))?;
        }
        let objects = json!({"nodes": view.nodes, "shadows": view.shadows, "pods": view.pods, "policies": view.policies, "ledger": view.ledger()});
        fs::write(kept.join("objects.json"), format!("{objects:#}"))
    };
    let logs = keep().map_or_else(|error| format!("were lost ({error})"), |()| format!("are in {}", kept.display()));
    format!("the scenario failed; its logs {logs}\n{}", view.table())
}
