//! Simulated kubelets. They run the operator's pods as real processes, and only pretend with all others.

mod container;
mod machine;
mod pod;
pub(crate) mod services;
mod status;

use std::{rc::Rc, time::Duration};

pub(crate) use container::Container;
pub(crate) use machine::{Machine, Power};
use serde_json::Value;

use crate::{cluster::Cluster, host::Command};

/// How long simulated things take.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// A check for updates.
    pub refresh: Duration,
    /// A download.
    pub download: Duration,
    /// An activation, or undoing one.
    pub activate: Duration,
    /// From a commit of settings until commands see them.
    pub apply_settings: Duration,
    /// From power off to a running kubelet.
    pub reboot: Duration,
    /// A pod's stop.
    pub pod_stop: Duration,
    /// A pod's start.
    pub pod_start: Duration,
}

impl Pace {
    /// For scenarios.
    pub const BRISK: Self = Self::millis([20, 100, 20, 100, 200, 50, 50]);
    /// Slow enough to watch.
    pub const WATCHABLE: Self = Self::millis([300, 4000, 200, 100, 5000, 1000, 500]);

    /// A pace at which everything takes `factor` times as long.
    pub fn times(self, factor: u32) -> Self {
        Self {
            refresh: self.refresh * factor,
            download: self.download * factor,
            activate: self.activate * factor,
            apply_settings: self.apply_settings * factor,
            reboot: self.reboot * factor,
            pod_stop: self.pod_stop * factor,
            pod_start: self.pod_start * factor,
        }
    }

    /// How long a host's command takes.
    pub fn of(self, command: Command) -> Duration {
        match command {
            Command::Refresh => self.refresh,
            Command::Prepare => self.download,
            Command::Activate | Command::Deactivate => self.activate,
        }
    }

    const fn millis([refresh, download, activate, apply_settings, reboot, pod_stop, pod_start]: [u64; 7]) -> Self {
        Self {
            refresh: Duration::from_millis(refresh),
            download: Duration::from_millis(download),
            activate: Duration::from_millis(activate),
            apply_settings: Duration::from_millis(apply_settings),
            reboot: Duration::from_millis(reboot),
            pod_stop: Duration::from_millis(pod_stop),
            pod_start: Duration::from_millis(pod_start),
        }
    }
}

/// Hands a change to a pod to the kubelet of its node.
pub(crate) fn pod_changed(cluster: &Rc<Cluster>, old: Option<&Value>, new: Option<&Value>) {
    let machine = |pod: &Value| cluster.machines.borrow().get(pod["spec"]["nodeName"].as_str()?).cloned();
    let uid = |pod: &Value| pod["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
    if let Some((old, machine)) =
        old.filter(|old| new.map(uid) != Some(uid(old))).and_then(|old| Some((old, machine(old)?)))
    {
        machine.pods.borrow_mut().remove(&uid(old));
    }
    let Some(pod) = new.filter(|pod| pod["spec"]["nodeName"].is_string()) else { return };
    let Some(machine) = machine(pod) else { return cluster.spawn(pod::remove(cluster.clone(), pod.clone())) };
    let mut pods = machine.pods.borrow_mut();
    let updates = pods.entry(uid(pod)).or_insert_with(|| {
        let (updates, receiver) = tokio::sync::watch::channel(pod.clone());
        cluster.spawn(pod::run(cluster.clone(), machine.clone(), receiver));
        updates
    });
    updates.send_replace(pod.clone());
}

fn timestamp() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}
