//! The folder that the suite shares with every worker. It stands for the hosts' disks, and for the update repository.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::host::{Host, Repository};

/// Where the workers have it.
pub(super) const MOUNT: &str = "/var/lib/brupop-simulator";
const REPOSITORY: &str = "repository";

/// Each file has one writer: a host writes its own, and the suite the repository.
pub(super) struct Store(pub PathBuf);

impl Store {
    pub fn on_node() -> Self {
        Self(MOUNT.into())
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
        let path = self.0.join(name);
        Ok(serde_json::from_slice(&fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?)?)
    }

    fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let draft = self.0.join(format!("{name}.new"));
        fs::write(&draft, serde_json::to_vec(content)?)?;
        Ok(fs::rename(draft, self.0.join(name))?)
    }
}
