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

    pub fn pod_address(&self) -> std::net::Ipv4Addr {
        self.plane.address(self.next_address.replace(self.next_address.get() + 1))
    }
}
