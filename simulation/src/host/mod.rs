//! A simulated Bottlerocket host. [`Host`] is its state and its API, with no clock and no I/O.

mod api;
mod repository;

pub use api::{Reply, Started};
pub use repository::{Defect, Release, Repository};
use semver::Version;
use serde::{Deserialize, Serialize};

/// The variant of every simulated host.
pub const VARIANT: &str = "aws-k8s-1.34";

/// A host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    /// Its node's name, by which release waves single it out.
    pub name: String,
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
    transactions: std::collections::BTreeMap<String, serde_json::Value>,
    /// What is really on the spare partition, if it is valid.
    spare: Option<Version>,
    spare_boots_next: bool,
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
    last: Option<(Command, Result<String, String>)>,
}

impl Host {
    /// A host that has just booted.
    pub fn new(name: &str, version: Version) -> Self {
        Self {
            name: name.into(),
            version,
            faults: Faults::default(),
            settings: Settings::default(),
            boots: 0,
            rebooting: false,
            reboots: Vec::new(),
            commands: Vec::new(),
            applied: Settings::default(),
            transactions: Default::default(),
            spare: None,
            spare_boots_next: false,
            status: None,
            running: None,
        }
    }

    /// Whether any boot, a crash too, would start another version.
    pub fn is_activated(&self) -> bool {
        self.spare_boots_next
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

    /// Ends the command that is running, and records its result.
    pub fn finish(&mut self, repository: &Repository) {
        let Some(command) = self.running.take() else { return };
        let mut status = self.status.take().unwrap_or_default();
        // Every command loads the repository first, activate and deactivate included.
        let result = match &repository.error {
            Some(error) => Err(error.clone()),
            None => self.work(command, &mut status, repository),
        };
        if command == Command::Refresh && matches!(status.state, State::Idle | State::Available) {
            status.state = if result.is_ok() && status.chosen.is_some() { State::Available } else { State::Idle };
        }
        self.commands.push(command);
        self.status = Some(Status { last: Some((command, result)), ..status });
    }

    fn work(&mut self, command: Command, status: &mut Status, repository: &Repository) -> Result<String, String> {
        let (available, chosen) = repository.offer(&self.name, &self.version, &self.applied);
        match command {
            Command::Refresh => (status.available, status.chosen) = (available, chosen),
            Command::Prepare => {
                if let Some(version) = &chosen {
                    self.spare = None;
                    self.faults.download_error.clone().map_or(Ok(()), Err)?;
                    self.spare = Some(version.clone());
                }
                (status.state, status.staging) = (State::Staged, status.chosen.clone());
                return Ok(
                    chosen.map_or("No update required\n".into(), |version| format!("Starting update to {version}\n"))
                );
            }
            Command::Activate if self.spare.is_none() || self.faults.activation_fails => {
                return Err("Inactive partition not available for upgrade\n".into());
            }
            Command::Activate => (status.state, self.spare_boots_next) = (State::Ready, true),
            Command::Deactivate => (status.state, self.spare_boots_next) = (State::Staged, false),
        }
        Ok(String::new())
    }

    /// Boots. An activated image gets one try, and falling back leaves no trace.
    pub fn boot(&mut self, repository: &Repository) {
        let tried = self.spare.take().filter(|_| self.spare_boots_next);
        if let Some(version) = tried.filter(|version| repository.defect(version) != Some(Defect::FallsBack)) {
            self.version = version;
        }
        (self.status, self.running, self.spare_boots_next, self.rebooting) = (None, None, false, false);
        self.transactions.clear();
        self.apply_settings();
        self.boots += 1;
    }
}

#[cfg(test)]
mod tests;
