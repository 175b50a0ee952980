//! What update commands and boots do to a host. The command that is running and the repository go in, and the host's
//! disk and update status change.

use semver::Version;

use super::{
    repository::{Defect, ImageFault, Release, Repository},
    state::Host,
    update_status::{Command, CommandResult, UpdateState},
};

/// The exit status that a host records for a downloader that got SIGKILL.
const KILLED: u8 = 9;

impl Host {
    /// Runs commands to their end at once, as another client of the API would.
    pub fn run(&mut self, repository: &Repository, commands: &[Command]) {
        self.apply_settings();
        for command in commands {
            // A command that is already running holds the lock, so it has to end first.
            self.finish(repository);
            self.running = Some(*command);
            self.finish(repository);
        }
    }

    /// Boots the host. An activated image gets one try, and falling back leaves no trace in the API.
    pub fn boot(&mut self, repository: &Repository) {
        self.abandon_command(repository);
        let can_start = |version: &Version| repository.defect(version) != Some(Defect::FallsBack);
        if let Some(version) = self.disk.boot(can_start) {
            self.version = version;
        }
        self.status = None;
        self.rebooting = false;
        self.transactions.clear();
        self.apply_settings();
        self.boots += 1;
    }

    /// Ends the command that is running, and records its result.
    pub fn finish(&mut self, repository: &Repository) {
        let Some(command) = self.running.take() else { return };
        self.ensure_status();
        let result = self.execute(command, repository);

        let status = self.ensure_status();
        if command == Command::Refresh && matches!(status.state, UpdateState::Idle | UpdateState::Available) {
            let found_update = result.is_ok() && status.chosen.is_some();
            status.state = if found_update { UpdateState::Available } else { UpdateState::Idle };
        }
        match result {
            Ok(stderr) => self.record_result(command, 0, stderr),
            Err(stderr) => self.record_result(command, 1, stderr),
        }
    }

    /// Kills the downloader in the middle of a prepare. The worker that started the downloader records the failure.
    pub fn kill_downloader(&mut self, repository: &Repository) {
        if let Some(version) = self.abandon_command(repository) {
            self.record_result(Command::Prepare, KILLED, first_log_line(&version));
        }
    }

    /// Frees the lock with no result, as when the worker dies. Returns the version that a prepare was writing.
    pub fn abandon_command(&mut self, repository: &Repository) -> Option<Version> {
        let abandoned = self.running.take()?;
        if abandoned != Command::Prepare {
            return None;
        }
        let version = self.chosen_version(repository)?;
        self.disk.begin_writing().ok()?;
        Some(version)
    }

    fn record_result(&mut self, command: Command, exit_status: u8, stderr: String) {
        self.commands.push(command);
        self.ensure_status().last = Some(CommandResult { command, exit_status, stderr });
    }

    /// Does the work of a command. Both a success and a failure carry the command's stderr.
    fn execute(&mut self, command: Command, repository: &Repository) -> Result<String, String> {
        // Every command loads the repository first, activate and deactivate included.
        if let Some(error) = &repository.error {
            return Err(error.clone());
        }
        let mut stderr = String::new();
        match command {
            Command::Refresh => self.refresh(repository),
            Command::Prepare => stderr = self.prepare(repository)?,
            Command::Activate => self.activate()?,
            Command::Deactivate => self.deactivate(),
        }
        Ok(stderr)
    }

    fn refresh(&mut self, repository: &Repository) {
        let available = self.available_versions(repository);
        let chosen = self.chosen_version(repository);
        let status = self.ensure_status();
        status.available = available;
        status.chosen = chosen;
    }

    fn prepare(&mut self, repository: &Repository) -> Result<String, String> {
        let log = self.download(repository)?;
        let status = self.ensure_status();
        status.state = UpdateState::Staged;
        status.staging = status.chosen.clone();
        Ok(log)
    }

    fn activate(&mut self) -> Result<(), String> {
        let activated = if self.faults.activation_fails {
            Err("has not been marked valid for upgrade")
        } else {
            self.disk.activate()
        };
        if let Err(why) = activated {
            return Err(format!("Could not mark inactive partition for boot: Inactive partition /dev/fake {why}\n"));
        }
        let status = self.ensure_status();
        status.state = UpdateState::Ready;
        status.running_boots_next = false;
        Ok(())
    }

    fn deactivate(&mut self) {
        self.disk.deactivate();
        let status = self.ensure_status();
        status.state = UpdateState::Staged;
        status.running_boots_next = true;
    }

    /// Writes the spare partition set, and returns the downloader's log. The downloader chooses the version afresh,
    /// whatever the last refresh chose.
    pub(super) fn download(&mut self, repository: &Repository) -> Result<String, String> {
        let Some(version) = self.chosen_version(repository) else { return Ok("No update required\n".into()) };
        let log = first_log_line(&version);
        let fault = repository.releases.get(&version).and_then(|release| release.image);
        if fault == Some(ImageFault::NoMigration) {
            let previous_release = repository.releases.range(..&version).next_back();
            let reached = previous_release.map_or(&self.version, |(previous, _)| previous);
            return Err(format!("{log}Reached end of migration chain at {reached} but target is {version}\n"));
        }

        let spare = self.disk.begin_writing().map_err(|error| format!("{log}{error}"))?;
        if let Some(error) = &self.faults.download_error {
            return Err(error.clone());
        }
        if fault == Some(ImageFault::Missing) {
            return Err(format!("{log}Metadata error: Failed to fetch the root image of {version}\n"));
        }
        spare.holds = Some(version);
        if fault == Some(ImageFault::Damaged) {
            return Err(format!("{log}Failed writing update data to disk: LZ4 error: ERROR_contentChecksum_invalid\n"));
        }
        spare.tries_left = 1;
        Ok(log)
    }

    /// The versions that the host could install, newest first.
    fn available_versions(&self, repository: &Repository) -> Vec<Version> {
        let offered = repository.releases.iter().rev().filter(|(_, release)| self.is_offered(release));
        offered.map(|(version, _)| version.clone()).collect()
    }

    fn is_offered(&self, release: &Release) -> bool {
        let skips_waves = self.applied.ignore_waves || self.seed == 0;
        let wave_has_come = !release.held_from.contains(&self.name);
        !release.recalled && (skips_waves || wave_has_come)
    }

    /// The version that the host would install.
    fn chosen_version(&self, repository: &Repository) -> Option<Version> {
        let mut available = self.available_versions(repository).into_iter();
        if self.applied.version_lock == "latest" {
            let runs_recalled = repository.releases.get(&self.version).is_some_and(|release| release.recalled);
            return available.find(|version| *version > self.version || runs_recalled);
        }
        let locked = self.applied.version_lock.trim_start_matches('v');
        available.find(|version| version.to_string() == locked && *version != self.version)
    }
}

/// What the downloader logs before it does anything else.
fn first_log_line(version: &Version) -> String {
    format!("Starting update to {version}\n")
}
