//! Runs one pod from its binding to its deletion. Updates of the pod and its machine's power go in, and the pod's
//! status is posted. One of the operator's pods gets a real process; any other pod is simulated.

use std::{future::pending, rc::Rc, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::{sync::watch::Receiver, time::sleep};

use super::{
    behavior::Behavior,
    container::Container,
    launch,
    machine::{Machine, Power},
    status::Status,
};
use crate::{cluster::Cluster, objects};

/// The operator's programs get no back-off, since scenarios kill them again and again.
const RESTART_DELAY: Duration = Duration::from_millis(300);
/// Stands for a real kubelet's first back-off, of ten seconds.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
/// Stands for a real kubelet's longest back-off, of five minutes.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(4);
/// How long a pod that flaps is Ready. Timestamps have whole seconds, and must show that it was.
const BETWEEN_CRASHES: Duration = Duration::from_secs(2);

struct PodWorker {
    cluster: Rc<Cluster>,
    machine: Rc<Machine>,
    /// The latest state of the pod. The channel closes when the pod is gone from the API.
    object: Receiver<Value>,
    behavior: Behavior,
    /// The real process, if this is one of the operator's pods.
    container: Option<Rc<Container>>,
    status: Status,
}

/// Runs a pod until it is gone.
pub(super) async fn run(cluster: Rc<Cluster>, machine: Rc<Machine>, mut object: Receiver<Value>) -> Result<()> {
    let initial = object.borrow().clone();
    let mut worker = PodWorker {
        cluster: cluster.clone(),
        machine: machine.clone(),
        object: object.clone(),
        behavior: Behavior { cluster: cluster.clone(), machine: machine.clone(), object: object.clone() },
        container: launch::create(&cluster, &machine, &initial),
        status: Status::new(),
    };
    let result = tokio::select! {
        result = worker.run_until_stopped() => result,
        // No update meets this condition, so the wait ends only when the channel closes.
        _ = object.wait_for(|_| false) => Ok(()),
    };
    if let Some(container) = &worker.container {
        launch::remove(&cluster, container);
    }
    result?;
    delete(cluster, initial).await
}

/// Takes a pod that has stopped out of the API.
pub(super) async fn delete(cluster: Rc<Cluster>, pod: Value) -> Result<()> {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
    cluster.request_with_retry("DELETE", &api_path(&pod), Some(options)).await?;
    Ok(())
}

fn api_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", objects::namespace(pod), objects::name(pod))
}

impl PodWorker {
    /// Follows the machine's power. Each change of power kills the container, and the pod starts over.
    async fn run_until_stopped(&mut self) -> Result<()> {
        let mut power = self.machine.power.subscribe();
        loop {
            let current = *power.borrow_and_update();
            tokio::select! {
                result = self.run_with_power(current) => return result,
                _ = power.changed() => {}
            }
            if let Some(container) = &self.container {
                container.kill();
            }
        }
    }

    /// Does what the pod does in one power state. Returns only when the pod has stopped for good.
    async fn run_with_power(&mut self, power: Power) -> Result<()> {
        match power {
            Power::On => {
                let mut object = self.object.clone();
                tokio::select! {
                    biased;
                    _ = object.wait_for(objects::is_terminating) => {}
                    result = self.start_and_run() => result?,
                }
                self.stop().await;
                Ok(())
            }
            Power::Unreachable => {
                // The node lifecycle controller marks the pods of a silent node as not Ready.
                if self.status.is_running() {
                    self.post_not_ready().await?;
                }
                pending().await
            }
            Power::Off => pending().await,
            Power::Removed => Ok(()),
        }
    }

    /// Runs the pod, and returns only on an error. Until the pod has started, it keeps its status from before the boot.
    async fn start_and_run(&mut self) -> Result<()> {
        let is_finished = objects::is_finished(&self.object.borrow());
        if !is_finished {
            self.status.record_boot();
            sleep(self.behavior.start_time()).await;
            match self.container.clone() {
                Some(container) if self.behavior.never_restarts() => self.run_process_once(&container).await?,
                Some(container) => self.keep_process_running(&container).await?,
                None => self.simulate().await?,
            }
        }
        pending().await
    }

    async fn keep_process_running(&mut self, container: &Container) -> Result<()> {
        loop {
            self.status.start();
            launch::start(&self.cluster, &self.machine, container).await?;
            tokio::select! {
                result = self.report_readiness(container) => result?,
                () = container.wait_for_exit() => {}
            }
            container.kill();
            self.cluster.meter.missed.update(|missed| missed + 1);
            self.status.terminate(137, "Error");
            self.post_not_ready().await?;
            sleep(RESTART_DELAY).await;
        }
    }

    /// Posts the pod as Ready once its probe passes. Returns only on an error.
    async fn report_readiness(&mut self, container: &Container) -> Result<()> {
        if !container.becomes_ready_within(Duration::from_secs(1)).await {
            self.post_not_ready().await?;
            container.becomes_ready_within(Duration::MAX).await;
        }
        self.post_ready().await?;
        container.ready.set(true);
        self.cluster.notify_changed();
        pending().await
    }

    async fn run_process_once(&mut self, container: &Container) -> Result<()> {
        self.status.start();
        launch::start(&self.cluster, &self.machine, container).await?;
        self.post_ready().await?;
        container.wait_for_exit().await;
        if container.has_succeeded() { self.succeed().await } else { self.fail().await }
    }

    /// Simulates a container, and restarts it whenever it crashes: at once the first time, and then ever later.
    async fn simulate(&mut self) -> Result<()> {
        let mut back_off = Duration::ZERO;
        loop {
            self.status.start();
            if self.behavior.flaps() {
                // With no readiness probe, a pod is Ready between its crashes.
                self.post_ready().await?;
                sleep(BETWEEN_CRASHES).await;
            } else if !self.behavior.crashes() {
                return self.simulate_without_crash().await;
            }

            // The container has crashed.
            if self.behavior.never_restarts() {
                return self.fail().await;
            }
            self.status.terminate(1, "Error");
            if !back_off.is_zero() {
                self.status.back_off();
            }
            self.post_not_ready().await?;
            sleep(back_off).await;
            back_off = (back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        }
    }

    /// Simulates a container that does not crash. Only a Job's container ever ends.
    async fn simulate_without_crash(&mut self) -> Result<()> {
        if self.behavior.hangs() {
            self.post_not_ready().await?;
            self.cluster.wait_until(|| !self.behavior.hangs()).await;
        }
        if let Some(app) = self.behavior.value("needs") {
            return self.depend_on(&app).await;
        }
        self.post_ready().await?;
        let Some(run_time) = self.behavior.run_time() else { return pending().await };
        sleep(run_time).await;
        self.cluster.wait_until(|| !self.behavior.has("lingers")).await;
        if self.behavior.has("fails") { self.fail().await } else { self.succeed().await }
    }

    /// Keeps the pod Ready only while `app` has a Ready pod.
    async fn depend_on(&mut self, app: &str) -> Result<()> {
        let cluster = self.cluster.clone();
        let is_available = || cluster.view.borrow().ready_pods(app) > 0;
        loop {
            let ready = is_available();
            self.post("Running", ready).await?;
            cluster.wait_until(|| is_available() != ready).await;
        }
    }

    async fn stop(&self) {
        match &self.container {
            Some(container) => container.terminate().await,
            None => sleep(self.behavior.stop_time()).await,
        }
        self.cluster.wait_until(|| !self.behavior.has("never-stops")).await;
    }

    async fn succeed(&mut self) -> Result<()> {
        self.status.terminate(0, "Completed");
        self.post("Succeeded", false).await
    }

    async fn fail(&mut self) -> Result<()> {
        self.status.terminate(1, "Error");
        self.post("Failed", false).await
    }

    async fn post_ready(&mut self) -> Result<()> {
        self.post("Running", true).await
    }

    async fn post_not_ready(&mut self) -> Result<()> {
        self.post("Running", false).await
    }

    async fn post(&mut self, phase: &str, ready: bool) -> Result<()> {
        let pod = self.object.borrow().clone();
        let status = self.status.report(&pod, phase, ready);
        // The UID keeps the patch from a later pod with the same name.
        let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
        let path = format!("{}/status", api_path(&pod));
        self.cluster.request_with_retry("PATCH", &path, Some(patch)).await?;
        Ok(())
    }
}
