//! How long the simulated hosts and pods take. A scenario picks a [`Pace`], and the simulation sleeps by it.

use std::time::Duration;

use crate::host::Command;

/// How long simulated things take.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// A check for updates.
    pub refresh: Duration,
    /// A download.
    pub download: Duration,
    /// An activation or a deactivation.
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
    /// Fast, for tests.
    pub const FAST: Self = Self {
        refresh: Duration::from_millis(20),
        download: Duration::from_millis(100),
        activate: Duration::from_millis(20),
        apply_settings: Duration::from_millis(100),
        reboot: Duration::from_millis(200),
        pod_stop: Duration::from_millis(50),
        pod_start: Duration::from_millis(50),
    };

    /// Slow enough for a person to watch.
    pub const WATCHABLE: Self = Self {
        refresh: Duration::from_millis(300),
        download: Duration::from_millis(4000),
        activate: Duration::from_millis(200),
        apply_settings: Duration::from_millis(100),
        reboot: Duration::from_millis(5000),
        pod_stop: Duration::from_millis(1000),
        pod_start: Duration::from_millis(500),
    };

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
}
