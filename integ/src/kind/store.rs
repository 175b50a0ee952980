//! The folder that the suite shares with every worker. Hosts and the update repository go in and come out as JSON
//! files, which stand for the hosts' disks and for the real repository.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::host::{Host, Repository};

/// Where the folder is mounted on the workers.
pub(super) const MOUNT: &str = "/var/lib/brupop-simulator";
const REPOSITORY: &str = "repository";

/// Each file has one writer: a host writes its own, and the suite the repository.
pub(super) struct Store {
    pub folder: PathBuf,
}

impl Store {
    /// The store as a program on a worker sees it.
    pub fn on_node() -> Self {
        Self { folder: MOUNT.into() }
    }

    pub fn host(&self, node: &str) -> Result<Host> {
        self.read(node)
    }

    pub fn save_host(&self, host: &Host) -> Result<()> {
        self.write(&host.name, host)
    }

    pub fn repository(&self) -> Result<Repository> {
        self.read(REPOSITORY)
    }

    pub fn save_repository(&self, repository: &Repository) -> Result<()> {
        self.write(REPOSITORY, repository)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.folder.join(name);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    /// Replaces a file by renaming, so that a reader never sees half of it.
    fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let draft = self.folder.join(format!("{name}.new"));
        fs::write(&draft, serde_json::to_vec(content)?)?;
        fs::rename(draft, self.folder.join(name))?;
        Ok(())
    }
}
