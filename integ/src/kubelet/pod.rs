//! The life of one pod. Annotations under `sandbox/` say how a pretended one behaves.

use std::{future::pending, rc::Rc, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::{sync::watch::Receiver, time::sleep};

use super::{Container, Machine, machine::Power, status::Status};
use crate::{cluster::Cluster, host::Defect};

/// The operator's programs get no back-off, since scenarios kill them again and again.
const RESTART_DELAY: Duration = Duration::from_millis(300);
/// Stands for the kubelet's first back-off, of ten seconds.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
/// Stands for its longest, of five minutes.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(4);
/// How long a pod that flaps is Ready. Timestamps have whole seconds, and must show that it was.
const BETWEEN_CRASHES: Duration = Duration::from_secs(2);

struct Pod {
    cluster: Rc<Cluster>,
    machine: Rc<Machine>,
    object: Receiver<Value>,
    container: Option<Rc<Container>>,
    status: Status,
}

/// Runs a pod until it is gone.
pub(super) async fn run(cluster: Rc<Cluster>, machine: Rc<Machine>, mut object: Receiver<Value>) -> Result<()> {
    let first = object.borrow().clone();
    let container = Container::of(&cluster, &machine, &first);
    let (mut power, mut exists) = (machine.power.subscribe(), object.clone());
    let mut pod = Pod { cluster: cluster.clone(), machine, object: object.clone(), container, status: Status::new() };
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
                    Power::Lost => {
                        pod.lose_contact().await?;
                        pending().await
                    }
                    Power::Off => pending().await,
                    Power::Scrapped => Ok(()),
                }
            };
            tokio::select! {
                stopped = running => return stopped,
                _ = power.changed() => {}
            }
            pod.container.iter().for_each(|container| container.kill());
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

fn annotation<'p>(pod: &'p Value, key: &str) -> Option<&'p str> {
    pod["metadata"]["annotations"][format!("sandbox/{key}")].as_str()
}

impl Pod {
    /// Runs the pod for as long as its host is up. Until it has started, its status is that from before the boot.
    async fn live(&mut self) -> Result<()> {
        let finished = ["Succeeded", "Failed"].iter().any(|phase| self.object.borrow()["status"]["phase"] == *phase);
        if !finished {
            self.status.note_boot();
            sleep(self.duration("start").unwrap_or(self.cluster.pace.pod_start)).await;
            match self.container.clone() {
                Some(container) if self.never_restarts() => self.run_once(&container).await?,
                Some(container) => self.supervise(&container).await?,
                None => self.pretend().await?,
            }
        }
        pending().await
    }

    async fn supervise(&mut self, container: &Container) -> Result<()> {
        loop {
            self.status.start();
            container.start(&self.cluster).await?;
            let ready = async {
                if !container.becomes_ready_within(Duration::from_secs(1)).await {
                    self.post("Running", false).await?;
                    container.becomes_ready_within(Duration::MAX).await;
                }
                self.post("Running", true).await?;
                container.set_ready(&self.cluster);
                pending::<Result<()>>().await
            };
            tokio::select! {
                failed = ready => failed?,
                _ = container.ended() => {}
            }
            container.kill();
            self.cluster.meter.missed.update(|missed| missed + 1);
            self.status.terminate(137, "Error");
            self.post("Running", false).await?;
            sleep(RESTART_DELAY).await;
        }
    }

    async fn run_once(&mut self, container: &Container) -> Result<()> {
        self.status.start();
        container.start(&self.cluster).await?;
        self.post("Running", true).await?;
        let succeeded = container.ended().await;
        self.finish(succeeded).await
    }

    async fn finish(&mut self, succeeded: bool) -> Result<()> {
        let (phase, exit_code, reason) = if succeeded { ("Succeeded", 0, "Completed") } else { ("Failed", 1, "Error") };
        self.status.terminate(exit_code, reason);
        self.post(phase, false).await
    }

    /// Starts the container again whenever it crashes: at once the first time, and then ever later.
    async fn pretend(&mut self) -> Result<()> {
        let mut back_off = Duration::ZERO;
        loop {
            self.status.start();
            if self.flaps() {
                // With no readiness probe, a pod is Ready between its crashes.
                self.post("Running", true).await?;
                sleep(BETWEEN_CRASHES).await;
            } else if !self.crashes() {
                let mut object = self.object.clone();
                let last_request = self.setting("restart");
                tokio::select! {
                    finished = self.serve() => return finished,
                    Ok(_) = object.wait_for(|pod| annotation(pod, "restart") != last_request.as_deref()) => {}
                }
            }

            if self.never_restarts() {
                return self.finish(false).await;
            }
            self.status.terminate(1, "Error");
            if !back_off.is_zero() {
                self.status.back_off();
            }
            self.post("Running", false).await?;
            sleep(back_off).await;
            back_off = (back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        }
    }

    /// The life of a container that does not crash. Only that of a Job ends.
    async fn serve(&mut self) -> Result<()> {
        if self.hangs() {
            self.post("Running", false).await?;
            self.cluster.wait(|| !self.hangs()).await;
        }
        if let Some(app) = self.setting("needs") {
            return self.depend_on(&app).await;
        }
        self.post("Running", true).await?;
        let Some(duration) = self.duration("runs") else { return pending().await };
        sleep(duration).await;
        self.cluster.wait(|| !self.has("lingers")).await;
        let succeeded = !self.has("fails");
        self.finish(succeeded).await
    }

    /// Keeps the pod Ready only while `app` has a Ready pod.
    async fn depend_on(&mut self, app: &str) -> Result<()> {
        let cluster = self.cluster.clone();
        let is_served = || cluster.view.borrow().ready(app) > 0;
        loop {
            let ready = is_served();
            self.post("Running", ready).await?;
            cluster.wait(|| is_served() != ready).await;
        }
    }

    async fn stop(&mut self) -> Result<()> {
        match &self.container {
            Some(container) => container.terminate().await,
            None => sleep(self.duration("stop").unwrap_or(self.cluster.pace.pod_stop)).await,
        }
        self.cluster.wait(|| !self.has("never-stops")).await;
        Ok(())
    }

    /// Does what the node lifecycle controller does to the pods of a silent node.
    async fn lose_contact(&mut self) -> Result<()> {
        if self.status.is_running() {
            self.post("Running", false).await?;
        }
        Ok(())
    }

    async fn post(&mut self, phase: &str, ready: bool) -> Result<()> {
        let pod = self.object.borrow().clone();
        let status = self.status.report(&pod, phase, ready);
        let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
        self.cluster.insist("PATCH", &format!("{}/status", path(&pod)), Some(patch)).await.map(drop)
    }

    fn crashes(&self) -> bool {
        let defects = [Defect::DaemonsCrash, Defect::StaticPodsCrash, Defect::AppsCrash];
        self.has("crashes") || self.suffers(&defects)
    }

    fn flaps(&self) -> bool {
        self.has("flaps") || self.suffers(&[Defect::DaemonsFlap, Defect::AppsFlap])
    }

    fn hangs(&self) -> bool {
        self.has("hangs") || self.suffers(&[Defect::AppsHang])
    }

    /// Whether the host's version has one of these defects, and it strikes this kind of pod.
    fn suffers(&self, defects: &[Defect]) -> bool {
        let Some(defect) = self.machine.defect(&self.cluster) else { return false };
        let pod = self.object.borrow();
        let strikes = match pod["metadata"]["ownerReferences"][0]["kind"].as_str() {
            Some("DaemonSet") => matches!(defect, Defect::DaemonsCrash | Defect::DaemonsFlap),
            Some("Node") => defect == Defect::StaticPodsCrash,
            _ => matches!(defect, Defect::AppsCrash | Defect::AppsFlap | Defect::AppsHang),
        };
        strikes && defects.contains(&defect)
    }

    fn never_restarts(&self) -> bool {
        self.object.borrow()["spec"]["restartPolicy"] == "Never"
    }

    fn has(&self, habit: &str) -> bool {
        self.setting(habit).is_some()
    }

    fn duration(&self, of: &str) -> Option<Duration> {
        let millis = self.setting(&format!("{of}-ms"))?;
        millis.parse().ok().map(Duration::from_millis)
    }

    fn setting(&self, key: &str) -> Option<String> {
        let pod = self.object.borrow();
        annotation(&pod, key).map(str::to_owned)
    }
}
