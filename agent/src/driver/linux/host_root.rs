//! The host's folders, as they are mounted in the agent's container. A path on the host goes in, and the path by which the
//! agent reaches it comes out.

use std::path::{Path, PathBuf};

/// The folder under which each of the host's folders is mounted at its own path.
#[derive(Clone, Debug)]
pub(crate) struct HostRoot(pub PathBuf);

impl HostRoot {
    pub fn join(&self, on_host: impl AsRef<Path>) -> PathBuf {
        let on_host = without_var_run(on_host.as_ref());
        self.0.join(on_host.strip_prefix("/").unwrap_or(&on_host))
    }

    /// Fails unless the host's folder can be seen. A file that is missing from such a folder would prove nothing.
    pub fn require_folder(&self, on_host: impl AsRef<Path>) -> Result<(), String> {
        let mounted_at = self.join(&on_host);
        if mounted_at.is_dir() {
            return Ok(());
        }
        let (folder, mounted_at) = (on_host.as_ref().display(), mounted_at.display());
        Err(format!("the host's folder {folder} does not exist, or is not mounted at {mounted_at} in the agent's pod"))
    }
}

/// `/var/run` is a link to `/run`, which in the container would lead to the container's own.
pub(super) fn without_var_run(path: &Path) -> PathBuf {
    path.strip_prefix("/var/run").map_or_else(|_| path.into(), |rest| Path::new("/run").join(rest))
}
