//! The state of one simulated machine: its Bottlerocket host, its power, its devices and its pods. The kubelet's tasks
//! and the host's server share it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::PathBuf,
};

use semver::Version;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    ControlPlane,
    host::{Host, Settings},
};

pub(crate) struct Machine {
    /// The name of the machine's Node.
    pub name: String,
    pub host: RefCell<Host>,
    /// The settings that the host's owner chose. The host must have them again when the operator is done with it.
    pub owner_settings: RefCell<Settings>,
    /// The socket of the host's API.
    pub socket: PathBuf,
    /// How many requests the host has answered.
    pub requests: Cell<usize>,
    pub power: watch::Sender<Power>,
    /// Mirrors the host's fault of that name, so that a thousand servers do not wake at every change in the cluster.
    pub socket_dead: watch::Sender<bool>,
    /// The channel to the task of each pod, by the pod's UID.
    pub pods: RefCell<BTreeMap<String, watch::Sender<Value>>>,
    pub gpus: Cell<u32>,
    pub csi_drivers: RefCell<Vec<String>>,
    /// A random number that tells this machine from an earlier one with the same name.
    serial: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Power {
    On,
    Off,
    /// The machine has been off for so long that the control plane has noticed.
    Unreachable,
    /// The machine has left the cluster, and never comes back.
    Removed,
}

impl Machine {
    /// A machine that is on and runs `version`. Its socket is in the control plane's folder.
    pub fn new(name: &str, version: Version, control_plane: &ControlPlane) -> Self {
        let serial = fastrand::u32(..);
        Self {
            name: name.into(),
            host: RefCell::new(Host::new(name, version)),
            owner_settings: RefCell::default(),
            socket: control_plane.path(&format!("{serial:08x}.sock")),
            requests: Cell::new(0),
            power: watch::Sender::new(Power::On),
            socket_dead: watch::Sender::new(false),
            pods: RefCell::default(),
            gpus: Cell::new(0),
            csi_drivers: RefCell::default(),
            serial,
        }
    }

    /// How often the host has booted.
    pub fn boots(&self) -> u32 {
        self.host.borrow().boots
    }

    pub fn boot_id(&self) -> String {
        format!("{:08x}-{}", self.serial, self.boots())
    }

    pub fn is_removed(&self) -> bool {
        *self.power.borrow() == Power::Removed
    }

    /// Changes the power state, unless the machine is removed. Only a real change wakes the machine's tasks.
    pub fn set_power(&self, new: Power) {
        let current = *self.power.borrow();
        if current != Power::Removed && current != new {
            self.power.send_replace(new);
        }
    }
}
