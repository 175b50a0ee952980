//! A simulated machine: its host, its Node, and its power.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use semver::Version;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::timestamp;
use crate::{
    cluster::Cluster,
    host::{self, Defect, Host, Settings},
};

/// Stands for the 40 seconds that Kubernetes takes to notice a silent node. A quick reboot never shows.
const SILENCE_NOTICED: Duration = Duration::from_secs(1);
const GPU: &str = "nvidia.com/gpu";
const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";

pub(crate) struct Machine {
    pub name: String,
    pub host: RefCell<Host>,
    /// What the host's settings must be when the operator is done with it.
    pub owners_settings: RefCell<Settings>,
    pub socket: PathBuf,
    /// How many requests the host has answered.
    pub requests: Cell<usize>,
    pub power: watch::Sender<Power>,
    /// Follows the fault of that name, so that a thousand servers do not wake at every change in the cluster.
    pub socket_dead: watch::Sender<bool>,
    pub pods: RefCell<BTreeMap<String, watch::Sender<Value>>>,
    gpus: Cell<u32>,
    csi_drivers: RefCell<Vec<String>>,
    serial: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Power {
    On,
    Off,
    /// Off for so long that the control plane has noticed.
    Lost,
    Scrapped,
}

impl Machine {
    pub async fn join(cluster: &Rc<Cluster>, name: &str, version: Version, labels: Value) -> Result<()> {
        let serial = fastrand::u32(..);
        let machine = Rc::new(Self {
            name: name.into(),
            host: RefCell::new(Host::new(name, version)),
            owners_settings: RefCell::default(),
            socket: cluster.plane.path(&format!("{serial:08x}.sock")),
            requests: Cell::new(0),
            power: watch::Sender::new(Power::On),
            socket_dead: watch::Sender::new(false),
            pods: RefCell::default(),
            gpus: Cell::new(0),
            csi_drivers: RefCell::default(),
            serial,
        });
        cluster.machines.borrow_mut().insert(name.into(), machine.clone());
        let (server, mut power) = (host::server::serve(cluster.clone(), machine.clone()), machine.power.subscribe());
        cluster.spawn(async move {
            tokio::select! {
                failed = server => failed,
                _ = power.wait_for(|power| *power == Power::Scrapped) => Ok(()),
            }
        });

        let mut node = json!({"metadata": {"name": name, "labels": labels}, "status": machine.status(cluster)});
        node["metadata"]["labels"]["kubernetes.io/os"] = json!("linux");
        node["metadata"]["labels"]["kubernetes.io/hostname"] =
            json!(name[..name.len().min(63)].trim_end_matches(['-', '.']));
        cluster.insist("POST", "/api/v1/nodes", Some(node)).await.map(drop)
    }

    /// Goes down, and comes back if it can.
    pub async fn restart(&self, cluster: &Cluster) -> Result<()> {
        self.switch(Power::Off);
        sleep(cluster.pace.reboot).await;
        self.stay_down_while(cluster, || self.host.borrow().faults.boot_stalls).await?;
        self.host.borrow_mut().boot(&cluster.repository.borrow());
        cluster.changed();
        self.stay_down_while(cluster, || self.defect(cluster) == Some(Defect::NoKubelet)).await?;
        self.post_csi_drivers(cluster).await?;
        // The pods may start before the Node's new boot ID is posted, as they can under a real kubelet.
        self.switch(Power::On);
        self.post_status(cluster).await?;
        if matches!(self.defect(cluster), Some(Defect::NodeNotReady | Defect::NoGpu | Defect::NoCsiDriver)) {
            let boots = self.host.borrow().boots;
            cluster.wait(|| self.defect(cluster).is_none() || self.host.borrow().boots != boots).await;
            if self.host.borrow().boots == boots {
                self.post_csi_drivers(cluster).await?;
                self.post_status(cluster).await?;
            }
        }
        Ok(())
    }

    async fn stay_down_while(&self, cluster: &Cluster, condition: impl Fn() -> bool) -> Result<()> {
        if tokio::time::timeout(SILENCE_NOTICED, cluster.wait(|| !condition())).await.is_err() {
            self.switch(Power::Lost);
            self.patch_status(cluster, json!({"conditions": [ready("Unknown")]})).await?;
            cluster.wait(|| !condition()).await;
        }
        Ok(())
    }

    pub fn defect(&self, cluster: &Cluster) -> Option<Defect> {
        cluster.repository.borrow().defect(&self.host.borrow().version)
    }

    pub fn switch(&self, to: Power) {
        self.power.send_if_modified(|power| *power != Power::Scrapped && std::mem::replace(power, to) != to);
    }

    /// Does what a device plugin has the kubelet do.
    pub async fn offer_gpus(&self, cluster: &Cluster, count: u32) -> Result<()> {
        self.gpus.set(count);
        let room = self.room(cluster);
        self.patch_status(cluster, json!({"capacity": room, "allocatable": room})).await
    }

    /// Registers a CSI driver. Only a machine that has one gets a CSINode, which `owner` then owns.
    pub async fn register_csi_driver(&self, cluster: &Cluster, driver: &str, owner: Value) -> Result<()> {
        self.csi_drivers.borrow_mut().push(driver.into());
        let csi_node = json!({"metadata": {"name": self.name, "ownerReferences": [owner]}, "spec": {"drivers": []}});
        cluster.insist("POST", CSI_NODES, Some(csi_node)).await?;
        self.post_csi_drivers(cluster).await
    }

    async fn post_csi_drivers(&self, cluster: &Cluster) -> Result<()> {
        let mut names = self.csi_drivers.borrow().clone();
        if names.is_empty() {
            return Ok(());
        }
        if self.defect(cluster) == Some(Defect::NoCsiDriver) {
            names.clear();
        }
        let drivers: Vec<Value> = names.iter().map(|name| json!({"name": name, "nodeID": self.name})).collect();
        let patch = json!({"spec": {"drivers": drivers}});
        cluster.insist("PATCH", &format!("{CSI_NODES}/{}", self.name), Some(patch)).await.map(drop)
    }

    async fn post_status(&self, cluster: &Cluster) -> Result<()> {
        self.patch_status(cluster, self.status(cluster)).await
    }

    async fn patch_status(&self, cluster: &Cluster, status: Value) -> Result<()> {
        if *self.power.borrow() != Power::Scrapped {
            cluster
                .insist("PATCH", &format!("/api/v1/nodes/{}/status", self.name), Some(json!({"status": status})))
                .await?;
        }
        Ok(())
    }

    fn room(&self, cluster: &Cluster) -> Value {
        let mut room = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
        if self.gpus.get() > 0 {
            // A kubelet goes on listing a resource whose plugin has gone, with a count of zero.
            let working = if self.defect(cluster) == Some(Defect::NoGpu) { 0 } else { self.gpus.get() };
            room[GPU] = json!(working.to_string());
        }
        room
    }

    fn status(&self, cluster: &Cluster) -> Value {
        let room = self.room(cluster);
        let host = self.host.borrow();
        json!({
            "capacity": room, "allocatable": room,
            "conditions": [ready(if self.defect(cluster) == Some(Defect::NodeNotReady) { "False" } else { "True" })],
            "nodeInfo": {"bootID": format!("{:08x}-{}", self.serial, host.boots), "osImage": host.os_image(), "kubeletVersion": "v1.34.0"},
        })
    }
}

fn ready(status: &str) -> Value {
    json!({"type": "Ready", "status": status, "lastTransitionTime": timestamp(), "lastHeartbeatTime": timestamp()})
}
