//! What a scenario can do to the update repository and to the machines. Releases, faults and new nodes go in, and the
//! state of each host comes out.

use std::rc::Rc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Sandbox;
use crate::{
    OLD,
    host::{Command, Defect, Host, Release, Repository, server},
    kubelet::{
        self, dispatch,
        machine::{Machine, Power},
    },
};

impl Sandbox {
    /// Publishes a good release.
    pub fn publish(&self, version: &str) -> Result<()> {
        self.edit_release(version, |_| ())
    }

    /// Publishes a release that has a defect.
    pub fn publish_bad(&self, version: &str, defect: Defect) -> Result<()> {
        self.edit_release(version, |release| release.defect = Some(defect))
    }

    /// Edits a release, which is published first if it is new.
    pub fn edit_release(&self, version: &str, edit: impl FnOnce(&mut Release)) -> Result<()> {
        let version = version.parse()?;
        self.edit_repository(|repository| edit(repository.releases.entry(version).or_default()));
        Ok(())
    }

    /// Edits the update repository.
    pub fn edit_repository(&self, edit: impl FnOnce(&mut Repository)) {
        edit(&mut self.cluster.repository.borrow_mut());
        self.observer().repository_changed(&self.cluster.repository.borrow());
        self.cluster.notify_changed();
    }

    /// Reads something from a node's host.
    pub fn host<T>(&self, node: &str, read: impl FnOnce(&Host) -> T) -> Result<T> {
        let machine = self.machine(node)?;
        let host = machine.host.borrow();
        Ok(read(&host))
    }

    /// Changes a host, to inject a fault or to act as its owner. Changed settings count as the owner's choice.
    pub fn change_host(&self, node: &str, change: impl FnOnce(&mut Host)) -> Result<()> {
        let machine = self.machine(node)?;
        let mut host = machine.host.borrow_mut();
        let settings_before = host.settings.clone();
        change(&mut host);

        machine.socket_dead.send_replace(host.faults.socket_dead);
        if host.settings != settings_before {
            host.apply_settings();
            machine.owner_settings.replace(host.settings.clone());
        }
        self.cluster.notify_changed();
        Ok(())
    }

    /// Runs update commands on a host, as somebody with a shell on it would.
    pub fn run_on_host(&self, node: &str, commands: &[Command]) -> Result<()> {
        self.change_host(node, |host| host.run(&self.cluster.repository.borrow(), commands))
    }

    /// Cuts a host's power, and lets it boot again.
    pub fn crash_host(&self, node: &str) -> Result<()> {
        let cluster = self.cluster.clone();
        let machine = self.machine(node)?;
        self.cluster.spawn(async move { kubelet::node::reboot(&cluster, &machine).await });
        Ok(())
    }

    /// How often each node has been asked to reboot, in order of name.
    pub fn reboots(&self) -> Vec<usize> {
        let machines = self.cluster.machines.borrow();
        machines.values().map(|machine| machine.host.borrow().reboots.len()).collect()
    }

    /// How many requests a host has answered.
    pub fn host_requests(&self, node: &str) -> Result<usize> {
        Ok(self.machine(node)?.requests.get())
    }

    /// Adds a managed node that runs the version [`OLD`].
    pub async fn add_node(&self, name: &str) -> Result<()> {
        let cluster = &self.cluster;
        let machine = Rc::new(Machine::new(name, OLD.parse()?, &cluster.control_plane));
        cluster.machines.borrow_mut().insert(name.into(), machine.clone());
        cluster.spawn(server::serve(cluster.clone(), machine.clone()));
        kubelet::node::register(cluster, &machine).await
    }

    /// Takes a node away, as an autoscaler would, and waits until its pods are gone.
    pub async fn remove_node(&self, name: &str) -> Result<()> {
        let machine = self.cluster.machines.borrow_mut().remove(name).context("no such node")?;
        machine.set_power(Power::Removed);
        self.cluster.request_with_retry("DELETE", &format!("/api/v1/nodes/{name}"), None).await?;

        // The sandbox runs no pod garbage collector. A pod that is dispatched to a missing machine is deleted instead.
        let is_on_node = |pod: &Value| pod["spec"]["nodeName"] == name;
        let orphans: Vec<Value> = self.view().pods.values().filter(|pod| is_on_node(pod)).cloned().collect();
        for pod in &orphans {
            dispatch::pod_changed(&self.cluster, None, Some(pod));
        }
        self.until("its pods are gone", |view| !view.pods.values().any(is_on_node)).await
    }

    /// Gives a node `count` of the resource `nvidia.com/gpu`.
    pub async fn add_gpus(&self, node: &str, count: u32) -> Result<()> {
        let machine = self.machine(node)?;
        kubelet::node::advertise_gpus(&self.cluster, &machine, count).await
    }

    /// Registers a CSI driver on a node.
    pub async fn add_csi_driver(&self, node: &str, driver: &str) -> Result<()> {
        let owner = self.node_owner_reference(node);
        let machine = self.machine(node)?;
        kubelet::node::register_csi_driver(&self.cluster, &machine, driver, owner).await
    }

    pub(super) fn node_owner_reference(&self, node: &str) -> Value {
        let uid = self.view().node(node)["metadata"]["uid"].clone();
        json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "controller": true})
    }

    fn machine(&self, node: &str) -> Result<Rc<Machine>> {
        self.cluster.machine(node).with_context(|| format!("there is no {node}"))
    }
}
