//! What the parts of a sandbox share. They all run on one thread.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    ControlPlane, Pace, View,
    host::Repository,
    kubelet::{Container, Machine},
    observer::Observer,
    usage::{Meter, Usage},
};

pub(crate) struct Cluster {
    pub plane: ControlPlane,
    pub pace: Pace,
    pub repository: RefCell<Repository>,
    pub machines: RefCell<BTreeMap<String, Rc<Machine>>>,
    /// The operator's processes, by pod.
    pub containers: RefCell<BTreeMap<String, Rc<Container>>>,
    pub view: RefCell<View>,
    pub observer: RefCell<Observer>,
    pub meter: Rc<Meter>,
    pub next_address: Cell<u16>,
    pub changes: watch::Sender<()>,
}

impl Cluster {
    /// Wakes whoever waits for a condition.
    pub fn changed(&self) {
        self.changes.send_replace(());
    }

    pub async fn wait(&self, condition: impl Fn() -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition() {
            let _ = changes.changed().await;
        }
    }

    /// Runs a part of the simulation. If it fails, so does the scenario.
    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = Result<()>> + 'static) {
        let cluster = Rc::downgrade(self);
        tokio::task::spawn_local(async move {
            if let (Err(error), Some(cluster)) = (task.await, cluster.upgrade()) {
                cluster.observer.borrow_mut().broken.push(format!("the sandbox itself failed: {error:#}"));
                cluster.changed();
            }
        });
    }

    /// A request that outlasts a restart of kube-apiserver, as a kubelet's do. `None` if the object is gone.
    pub async fn insist(&self, method: &str, path: &str, body: Option<Value>) -> Result<Option<Value>> {
        loop {
            let error = match self.plane.request(method, path, body.clone()).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(error) => error,
            };
            match error.downcast_ref().and_then(service::client::status) {
                Some(status) if [404, 409].contains(&status.code) || status.message.contains("metadata.uid") => {
                    return Ok(None);
                }
                Some(status) if [400, 422].contains(&status.code) => return Err(error),
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// What each program has used so far, the control plane's and the simulation among them.
    pub fn usage(&self) -> BTreeMap<String, Usage> {
        self.containers.borrow().values().for_each(|container| container.read_meter());
        self.plane.pids().into_iter().for_each(|(program, pid)| self.meter.read(program, pid));
        self.meter.read("the simulation", std::process::id());
        self.meter.totals()
    }

    pub fn pod_address(&self) -> std::net::Ipv4Addr {
        self.plane.address(self.next_address.replace(self.next_address.get() + 1))
    }
}
