//! The life of one pod. Annotations under `sandbox/` say how a pretended one behaves.

use std::{future::pending, rc::Rc, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::{sync::watch::Receiver, time::sleep};

use super::{Container, Machine, machine::Power, timestamp};
use crate::{cluster::Cluster, host::Defect};

/// Stands for the kubelet's back-off of ten seconds and more.
const RESTART_DELAY: Duration = Duration::from_millis(300);
const CRASH_LOOP_DELAY: Duration = Duration::from_secs(1);

struct Pod {
    cluster: Rc<Cluster>,
    machine: Rc<Machine>,
    object: Receiver<Value>,
    container: Option<Rc<Container>>,
    starts: u32,
    last_end: Value,
    ready: Option<(bool, String)>,
}

/// Runs a pod until it is gone.
pub(super) async fn run(cluster: Rc<Cluster>, machine: Rc<Machine>, mut object: Receiver<Value>) -> Result<()> {
    let first = object.borrow().clone();
    let container = Container::of(&cluster, &machine, &first);
    let (mut power, mut exists) = (machine.power.subscribe(), object.clone());
    let mut pod = Pod {
        cluster: cluster.clone(),
        machine,
        object: object.clone(),
        container,
        starts: 0,
        last_end: Value::Null,
        ready: None,
    };
    let life = async {
        loop {
            let state = *power.borrow_and_update();
            let running = async {
                match state {
                    Power::On => {
                        tokio::select! {
                            biased;
                            _ = object.wait_for(|pod| pod["metadata"]["deletionTimestamp"].is_string()) => {}
                            ended = pod.live() => ended?,
                        }
                        pod.stop().await
                    }
                    Power::Lost => pod.post("Running", false, json!({"running": {}})).await.and(pending().await),
                    Power::Off => pending().await,
                    Power::Scrapped => Ok(()),
                }
            };
            tokio::select! {
                stopped = running => return stopped,
                _ = power.changed() => {}
            }
            pod.container.iter().for_each(|container| container.kill());
            pod.last_end = json!({"exitCode": 255, "reason": "Unknown", "finishedAt": timestamp()});
        }
    };
    let ended = tokio::select! {
        ended = life => ended,
        _ = exists.wait_for(|_| false) => Ok(()),
    };
    pod.container.iter().for_each(|container| container.retire(&cluster));
    ended?;
    remove(cluster, first).await
}

/// Takes a pod that has stopped out of the API.
pub(super) async fn remove(cluster: Rc<Cluster>, pod: Value) -> Result<()> {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
    cluster.insist("DELETE", &path(&pod), Some(options)).await.map(drop)
}

fn path(pod: &Value) -> String {
    let field = |name| pod["metadata"][name].as_str().unwrap_or_default();
    format!("/api/v1/namespaces/{}/pods/{}", field("namespace"), field("name"))
}

impl Pod {
    /// Runs the pod for as long as its host is up. Until it has started, its status is that from before the boot.
    async fn live(&mut self) -> Result<()> {
        let finished = ["Succeeded", "Failed"].iter().any(|phase| self.object.borrow()["status"]["phase"] == *phase);
        if !finished {
            sleep(self.duration("start").unwrap_or(self.cluster.pace.pod_start)).await;
            match self.container.clone() {
                Some(container) if self.object.borrow()["spec"]["restartPolicy"] == "Never" => {
                    self.run_once(&container).await?
                }
                Some(container) => self.supervise(&container).await?,
                None => self.pretend().await?,
            }
        }
        pending().await
    }

    async fn supervise(&mut self, container: &Container) -> Result<()> {
        loop {
            self.starts += 1;
            container.start(&self.cluster).await?;
            let ready = async {
                if !container.becomes_ready_within(Duration::from_secs(1)).await {
                    self.post("Running", false, json!({"running": {}})).await?;
                    container.becomes_ready_within(Duration::MAX).await;
                }
                self.post("Running", true, json!({"running": {}})).await?;
                container.set_ready(&self.cluster);
                pending::<Result<()>>().await
            };
            tokio::select! {
                failed = ready => failed?,
                _ = container.ended() => {}
            }
            container.kill();
            self.cluster.meter.missed.update(|missed| missed + 1);
            self.last_end = json!({"exitCode": 137, "reason": "Error", "finishedAt": timestamp()});
            self.post("Running", false, json!({"terminated": self.last_end})).await?;
            sleep(RESTART_DELAY).await;
        }
    }

    async fn run_once(&mut self, container: &Container) -> Result<()> {
        container.start(&self.cluster).await?;
        self.post("Running", true, json!({"running": {}})).await?;
        let succeeded = container.ended().await;
        self.finish(succeeded).await
    }

    async fn finish(&mut self, succeeded: bool) -> Result<()> {
        let (phase, code) = if succeeded { ("Succeeded", 0) } else { ("Failed", 1) };
        self.post(phase, false, json!({"terminated": {"exitCode": code, "finishedAt": timestamp()}})).await
    }

    async fn pretend(&mut self) -> Result<()> {
        self.starts += 1;
        while self.has("crashes") || self.suffers(Defect::DaemonsCrash) || self.suffers(Defect::AppsCrash) {
            // With no readiness probe, a pod is Ready between its crashes.
            if self.has("flaps") {
                self.post("Running", true, json!({"running": {}})).await?;
                sleep(RESTART_DELAY).await;
            }
            self.last_end = json!({"exitCode": 1, "reason": "Error", "finishedAt": timestamp()});
            self.post("Running", false, json!({"waiting": {"reason": "CrashLoopBackOff"}})).await?;
            sleep(CRASH_LOOP_DELAY).await;
            self.starts += 1;
        }
        if self.has("hangs") || self.suffers(Defect::AppsHang) {
            self.post("Running", false, json!({"running": {}})).await?;
            self.cluster.wait(|| !self.has("hangs") && !self.suffers(Defect::AppsHang)).await;
        }
        self.post("Running", true, json!({"running": {}})).await?;
        if let Some(duration) = self.duration("runs") {
            sleep(duration).await;
            self.cluster.wait(|| !self.has("lingers")).await;
            self.finish(!self.has("fails")).await?;
        }
        Ok(())
    }

    async fn stop(&mut self) -> Result<()> {
        match &self.container {
            Some(container) => container.terminate().await,
            None => sleep(self.duration("stop").unwrap_or(self.cluster.pace.pod_stop)).await,
        }
        self.cluster.wait(|| !self.has("never-stops")).await;
        Ok(())
    }

    async fn post(&mut self, phase: &str, ready: bool, state: Value) -> Result<()> {
        let (_, since) = self.ready.take().filter(|(was, _)| *was == ready).unwrap_or_else(|| (ready, timestamp()));
        self.ready = Some((ready, since.clone()));
        let pod = self.object.borrow().clone();
        let container = json!({
            "name": pod["spec"]["containers"][0]["name"], "image": "simulated", "imageID": "", "ready": ready,
            "containerID": format!("sandbox://{}-{}", pod["metadata"]["uid"], self.starts),
            "restartCount": self.starts.saturating_sub(1), "state": state, "lastState": {"terminated": self.last_end},
        });
        let condition =
            json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": since});
        let status = json!({"phase": phase, "conditions": [condition], "containerStatuses": [container], "startTime": pod["metadata"]["creationTimestamp"]});
        let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
        self.cluster.insist("PATCH", &format!("{}/status", path(&pod)), Some(patch)).await.map(drop)
    }

    fn suffers(&self, defect: Defect) -> bool {
        let is_daemon = self.object.borrow()["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
        self.machine.defect(&self.cluster) == Some(defect) && is_daemon == (defect == Defect::DaemonsCrash)
    }

    fn has(&self, habit: &str) -> bool {
        self.object.borrow()["metadata"]["annotations"][format!("sandbox/{habit}")].is_string()
    }

    fn duration(&self, of: &str) -> Option<Duration> {
        self.object.borrow()["metadata"]["annotations"][format!("sandbox/{of}-ms")]
            .as_str()?
            .parse()
            .ok()
            .map(Duration::from_millis)
    }
}
