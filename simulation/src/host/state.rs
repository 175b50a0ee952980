//! The state of a simulated host: its version, settings and disk, and the faults that a test has switched on.
//!
//! Requests change this state in `api.rs` and `settings.rs`. Update commands and boots change it in `updater.rs`.

use std::collections::BTreeMap;

use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    disk::Disk,
    update_status::{Command, UpdateStatus},
};

/// The variant of every simulated host.
pub const VARIANT: &str = "aws-k8s-1.34";

/// A simulated Bottlerocket host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    /// The name of the host's node. A release lists the hosts that its waves have not reached by this name.
    pub name: String,
    /// The host's place in release waves. A host with seed 0 is in the first wave.
    pub seed: u32,
    /// The version that the host runs.
    pub version: Version,
    /// The faults that are switched on.
    pub faults: Faults,
    /// The committed settings.
    pub settings: Settings,
    /// How often the host has booted since it was made.
    pub boots: u32,
    /// Whether the host has been asked to reboot, and has not come back yet.
    pub rebooting: bool,
    /// For each reboot that was asked for, the version that the host was to boot.
    pub reboots: Vec<Version>,
    /// Every update command that the host has run.
    pub commands: Vec<Command>,
    /// The settings in the generated files, which update commands read. They lag behind the committed settings.
    pub(super) applied: Settings,
    /// The pending settings under `updates`, by transaction.
    pub(super) transactions: BTreeMap<String, Map<String, Value>>,
    pub(super) disk: Disk,
    /// A real host keeps its update status in /run, so every boot loses the status.
    pub(super) status: Option<UpdateStatus>,
    /// The command that holds the update lock.
    pub(super) running: Option<Command>,
}

/// The faults that a test can switch on in a host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Faults {
    /// Downloads fail, with this text.
    pub download_error: Option<String>,
    /// Downloads do not end.
    pub download_stalls: bool,
    /// Activations fail.
    pub activation_fails: bool,
    /// Another client holds the update lock.
    pub locked: bool,
    /// Every reply is junk.
    pub junk: bool,
    /// Nothing listens on the socket.
    pub socket_dead: bool,
    /// The reply to a reboot request is cut off.
    pub loses_reboot_reply: bool,
    /// An inhibitor blocks reboots.
    pub refuses_reboot: bool,
    /// After a reboot request, the host stays up and answers for as long as this is set.
    pub shutdown_stalls: bool,
    /// The host stays down for as long as this is set.
    pub boot_stalls: bool,
}

/// The host's settings under `settings.updates`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// `version-lock`: `latest`, or the one version that the host may install.
    pub version_lock: String,
    /// `ignore-waves`: whether the host takes a release before its wave.
    pub ignore_waves: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { version_lock: "latest".into(), ignore_waves: false }
    }
}

impl Host {
    /// Makes a host that has just booted.
    pub fn new(name: &str, version: Version) -> Self {
        Self {
            name: name.into(),
            seed: 1500,
            disk: Disk::new(version.clone()),
            version,
            faults: Faults::default(),
            settings: Settings::default(),
            boots: 0,
            rebooting: false,
            reboots: Vec::new(),
            commands: Vec::new(),
            applied: Settings::default(),
            transactions: BTreeMap::new(),
            status: None,
            running: None,
        }
    }

    /// Whether the next boot, even one after a crash, would start the image in the spare partition set.
    pub fn is_activated(&self) -> bool {
        self.activated().is_some()
    }

    /// The version in the spare partition set, if the next boot would start it.
    pub fn activated(&self) -> Option<&Version> {
        self.disk.activated()
    }

    /// The command that holds the update lock.
    pub fn running(&self) -> Option<Command> {
        self.running
    }

    /// How many downloads the host has made.
    pub fn downloads(&self) -> usize {
        self.commands.iter().filter(|command| **command == Command::Prepare).count()
    }

    /// What the kubelet reports as `osImage`.
    pub fn os_image(&self) -> String {
        format!("Bottlerocket OS {} ({VARIANT})", self.version)
    }

    /// Rewrites the generated files from the committed settings.
    pub fn apply_settings(&mut self) {
        self.applied = self.settings.clone();
    }

    /// Returns the update status, and creates it if there is none. On a real host any command creates the status,
    /// even a command that is refused.
    pub(super) fn ensure_status(&mut self) -> &mut UpdateStatus {
        let running_boots_next = !self.is_activated();
        self.status.get_or_insert_with(|| UpdateStatus { running_boots_next, ..UpdateStatus::default() })
    }
}
