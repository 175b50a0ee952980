//! What the host's update commands do to its disk and to its update status.

use semver::Version;

use super::{Command, Ended, Host, ImageFault, Repository, State};

impl Host {
    /// Ends the command that is running, and records its result.
    pub fn finish(&mut self, repository: &Repository) {
        let Some(command) = self.running.take() else { return };
        self.status();
        // Every command loads the repository first, activate and deactivate included.
        let result = match &repository.error {
            Some(error) => Err(error.clone()),
            None => self.work(command, repository),
        };
        let status = self.status();
        if command == Command::Refresh && matches!(status.state, State::Idle | State::Available) {
            status.state = if result.is_ok() && status.chosen.is_some() { State::Available } else { State::Idle };
        }
        match result {
            Ok(stderr) => self.record(command, 0, stderr),
            Err(stderr) => self.record(command, 1, stderr),
        }
    }

    /// Kills the downloader in the middle of a prepare. The worker that started it records that.
    pub fn kill_downloader(&mut self, repository: &Repository) {
        if let Some(version) = self.abandon_command(repository) {
            self.record(Command::Prepare, 9, announcement(&version));
        }
    }

    /// Frees the lock with no result, as when the worker dies. Returns the version that a prepare was writing.
    pub fn abandon_command(&mut self, repository: &Repository) -> Option<Version> {
        self.running.take().filter(|command| *command == Command::Prepare)?;
        let version = self.offer(repository).1?;
        self.disk.begin_writing().ok()?;
        Some(version)
    }

    fn record(&mut self, command: Command, exit_status: u8, stderr: String) {
        self.commands.push(command);
        self.status().last = Some(Ended { command, exit_status, stderr });
    }

    fn work(&mut self, command: Command, repository: &Repository) -> Result<String, String> {
        let mut stderr = String::new();
        match command {
            Command::Refresh => {
                let (available, chosen) = self.offer(repository);
                let status = self.status();
                status.available = available;
                status.chosen = chosen;
            }
            Command::Prepare => {
                stderr = self.download(repository)?;
                let status = self.status();
                status.state = State::Staged;
                status.staging = status.chosen.clone();
            }
            Command::Activate => {
                let activated = match self.faults.activation_fails {
                    true => Err("has not been marked valid for upgrade"),
                    false => self.disk.activate(),
                };
                activated.map_err(|why| {
                    format!("Could not mark inactive partition for boot: Inactive partition /dev/fake {why}\n")
                })?;
                self.status().state = State::Ready;
                self.status().running_boots_next = false;
            }
            Command::Deactivate => {
                self.disk.deactivate();
                self.status().state = State::Staged;
                self.status().running_boots_next = true;
            }
        }
        Ok(stderr)
    }

    /// Writes the spare partitions, and returns the downloader's log. It chooses the version afresh.
    pub(super) fn download(&mut self, repository: &Repository) -> Result<String, String> {
        let Some(version) = self.offer(repository).1 else { return Ok("No update required\n".into()) };
        let log = announcement(&version);
        let fault = repository.releases.get(&version).and_then(|release| release.image);
        if fault == Some(ImageFault::NoMigration) {
            let reached = repository.releases.range(..&version).next_back().map_or(&self.version, |(own, _)| own);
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

    /// The versions that the host could install, newest first, and the one that it would.
    fn offer(&self, repository: &Repository) -> (Vec<Version>, Option<Version>) {
        let skips_waves = self.applied.ignore_waves || self.seed == 0;
        let offered = repository
            .releases
            .iter()
            .rev()
            .filter(|(_, release)| !release.recalled && (skips_waves || !release.held_from.contains(&self.name)));
        let available = Vec::from_iter(offered.map(|(version, _)| version.clone()));
        let is_recalled = repository.releases.get(&self.version).is_some_and(|release| release.recalled);
        let chosen = available.iter().find(|version| match self.applied.version_lock.as_str() {
            "latest" => **version > self.version || is_recalled,
            lock => version.to_string() == lock.trim_start_matches('v') && **version != self.version,
        });
        let chosen = chosen.cloned();
        (available, chosen)
    }
}

fn announcement(version: &Version) -> String {
    format!("Starting update to {version}\n")
}
