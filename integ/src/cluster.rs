//! The state that the tasks of a sandbox share: the control plane, the machines, the view and the observer.
//!
//! All tasks run on one thread, so the state is in `RefCell`s. A task that changes it calls
//! [`Cluster::notify_changed`], which wakes the tasks in [`Cluster::wait_until`].

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    net::Ipv4Addr,
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    ControlPlane, Observer, Pace, View,
    host::{Defect, Repository},
    kubelet::{container::Container, machine::Machine},
    observer::HostSnapshot,
    usage::{Meter, Usage},
};

/// The host number of the first pod's address. The numbers below it are for the control plane and the Services.
const FIRST_POD_ADDRESS: u16 = 512;
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct Cluster {
    pub control_plane: ControlPlane,
    pub pace: Pace,
    /// The update repository from which the hosts download.
    pub repository: RefCell<Repository>,
    /// The machines, by node name.
    pub machines: RefCell<BTreeMap<String, Rc<Machine>>>,
    /// The operator's processes, by pod name.
    pub containers: RefCell<BTreeMap<String, Rc<Container>>>,
    pub view: RefCell<View>,
    pub observer: RefCell<Observer>,
    pub meter: Rc<Meter>,
    next_pod_address: Cell<u16>,
    changes: watch::Sender<()>,
}

impl Cluster {
    pub fn new(control_plane: ControlPlane, pace: Pace, observer: Observer) -> Self {
        Self {
            control_plane,
            pace,
            repository: RefCell::default(),
            machines: RefCell::default(),
            containers: RefCell::default(),
            view: RefCell::default(),
            observer: RefCell::new(observer),
            meter: Rc::default(),
            next_pod_address: Cell::new(FIRST_POD_ADDRESS),
            changes: watch::Sender::new(()),
        }
    }

    /// Wakes every task that waits for a condition.
    pub fn notify_changed(&self) {
        self.changes.send_replace(());
    }

    pub async fn wait_until(&self, condition: impl Fn() -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition() {
            // The channel cannot close, because `self` holds its sender.
            changes.changed().await.ok();
        }
    }

    /// Runs a part of the simulation. If the task fails, so does the scenario.
    pub fn spawn(self: &Rc<Self>, task: impl Future<Output = Result<()>> + 'static) {
        let cluster = Rc::downgrade(self);
        tokio::task::spawn_local(async move {
            let result = task.await;
            if let Err(error) = result
                && let Some(cluster) = cluster.upgrade()
            {
                cluster.observer.borrow_mut().violations.push(format!("the sandbox itself failed: {error:#}"));
                cluster.notify_changed();
            }
        });
    }

    /// Makes a request that outlasts a restart of kube-apiserver, as a kubelet's requests do. Returns `None` if the
    /// object is gone or has been replaced, or if the write conflicts.
    pub async fn request_with_retry(&self, method: &str, path: &str, body: Option<Value>) -> Result<Option<Value>> {
        loop {
            let error = match self.control_plane.request(method, path, body.clone()).await {
                Ok(response) => return Ok(Some(response)),
                Err(error) => error,
            };
            if let Some(status) = error.downcast_ref().and_then(service::client::status) {
                if matches!(status.code, 404 | 409) || status.message.contains("metadata.uid") {
                    return Ok(None);
                }
                if matches!(status.code, 400 | 422) {
                    return Err(error);
                }
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    pub fn machine(&self, node: &str) -> Option<Rc<Machine>> {
        self.machines.borrow().get(node).cloned()
    }

    /// The defect of the release that a machine runs.
    pub fn defect_of(&self, machine: &Machine) -> Option<Defect> {
        self.repository.borrow().defect(&machine.host.borrow().version)
    }

    pub fn host_snapshot(&self, node: &str) -> Option<HostSnapshot> {
        let machine = self.machine(node)?;
        Some(self.snapshot_of(&machine))
    }

    /// A snapshot of every host, in order of name.
    pub fn host_snapshots(&self) -> Vec<HostSnapshot> {
        self.machines.borrow().values().map(|machine| self.snapshot_of(machine)).collect()
    }

    fn snapshot_of(&self, machine: &Machine) -> HostSnapshot {
        HostSnapshot::new(&machine.host.borrow(), &machine.owner_settings.borrow(), self.defect_of(machine))
    }

    /// What each program has used so far. The control plane and the simulation itself are among them.
    pub fn usage(&self) -> BTreeMap<String, Usage> {
        for container in self.containers.borrow().values() {
            container.record_usage();
        }
        for (program, pid) in self.control_plane.pids() {
            self.meter.read(program, pid);
        }
        self.meter.read("the simulation", std::process::id());
        self.meter.totals()
    }

    pub fn allocate_pod_address(&self) -> Ipv4Addr {
        let host = self.next_pod_address.get();
        self.next_pod_address.set(host + 1);
        self.control_plane.address(host)
    }
}
