//! A simulated Bottlerocket host. [`Host`] is its state and its API, with no clock and no I/O.

mod api;
mod disk;
mod repository;
mod settings;
mod updater;

pub use api::{Reply, Started};
pub use repository::{Defect, ImageFault, Release, Repository};
use semver::Version;
use serde::{Deserialize, Serialize};

use self::disk::Disk;

/// The variant of every simulated host.
pub const VARIANT: &str = "aws-k8s-1.34";

/// A host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    /// Its node's name, by which release waves single it out.
    pub name: String,
    /// Its place in release waves. A host with 0 is in the first.
    pub seed: u32,
    /// The version that runs.
    pub version: Version,
    /// What is wrong with it.
    pub faults: Faults,
    /// The committed settings.
    pub settings: Settings,
    /// How often it has booted since it was made.
    pub boots: u32,
    /// Whether it has been asked to reboot, and has not come back yet.
    pub rebooting: bool,
    /// For each reboot that was asked for, the version that it was to boot.
    pub reboots: Vec<Version>,
    /// Every command that it has run.
    pub commands: Vec<Command>,
    /// The generated files that commands read. They lag behind the settings.
    applied: Settings,
    /// The pending settings under `updates`, by transaction.
    transactions: std::collections::BTreeMap<String, serde_json::Map<String, serde_json::Value>>,
    disk: Disk,
    /// It lives in /run, and so is lost at every boot.
    status: Option<Status>,
    running: Option<Command>,
}

/// What a scenario can switch on.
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
    /// Every answer is junk.
    pub junk: bool,
    /// Nothing listens on the socket.
    pub socket_dead: bool,
    /// The answer to a reboot is cut off.
    pub loses_reboot_reply: bool,
    /// An inhibitor blocks reboots.
    pub refuses_reboot: bool,
    /// After a reboot is asked for, it stays up and answers for as long as this is set.
    pub shutdown_stalls: bool,
    /// It stays down for as long as this is set.
    pub boot_stalls: bool,
}

/// `settings.updates`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// `version-lock`.
    pub version_lock: String,
    /// `ignore-waves`.
    pub ignore_waves: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { version_lock: "latest".into(), ignore_waves: false }
    }
}

/// An update command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "these are the host's own names")]
pub enum Command {
    Refresh,
    Prepare,
    Activate,
    Deactivate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    #[default]
    Idle,
    Available,
    Staged,
    Ready,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Status {
    state: State,
    available: Vec<Version>,
    chosen: Option<Version>,
    /// The last refresh's choice, which need not be what the downloader wrote.
    staging: Option<Version>,
    /// What the API believes. It looks at the disk only once after each boot.
    running_boots_next: bool,
    last: Option<Ended>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Ended {
    command: Command,
    exit_status: u8,
    stderr: String,
}

impl Host {
    /// A host that has just booted.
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
            transactions: Default::default(),
            status: None,
            running: None,
        }
    }

    /// Whether any boot, a crash too, would start another version.
    pub fn is_activated(&self) -> bool {
        self.activated().is_some()
    }

    /// That version.
    pub fn activated(&self) -> Option<&Version> {
        self.disk.activated()
    }

    /// The command that holds the lock.
    pub fn running(&self) -> Option<Command> {
        self.running
    }

    /// How many downloads it has made.
    pub fn downloads(&self) -> usize {
        self.commands.iter().filter(|command| **command == Command::Prepare).count()
    }

    /// Rewrites the generated files from the committed settings.
    pub fn apply_settings(&mut self) {
        self.applied = self.settings.clone();
    }

    /// Runs commands at once, as another client of the API would.
    pub fn run(&mut self, repository: &Repository, commands: &[Command]) {
        self.apply_settings();
        for command in commands {
            self.finish(repository);
            self.running = Some(*command);
            self.finish(repository);
        }
    }

    /// Boots. An activated image gets one try, and falling back leaves no trace in the API.
    pub fn boot(&mut self, repository: &Repository) {
        self.abandon_command(repository);
        if let Some(version) = self.disk.boot(|version| repository.defect(version) != Some(Defect::FallsBack)) {
            self.version = version;
        }
        self.status = None;
        self.rebooting = false;
        self.transactions.clear();
        self.apply_settings();
        self.boots += 1;
    }

    /// The update status. Any command creates it, even one that is refused.
    fn status(&mut self) -> &mut Status {
        let running_boots_next = !self.is_activated();
        self.status.get_or_insert_with(|| Status { running_boots_next, ..Status::default() })
    }
}

#[cfg(test)]
mod transcripts;
