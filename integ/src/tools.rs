//! Finds programs: a name goes in, and a path comes out. Outside tools and the last release are installed on first use.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};

/// The root of the checkout.
pub fn checkout_root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// A program from outside the project, which is installed if it is missing. `BRUPOP_ETCD` names another etcd.
pub fn tool(name: &str) -> Result<PathBuf> {
    static INSTALLED: OnceLock<bool> = OnceLock::new();

    if name == "etcd"
        && let Some(etcd) = env::var_os("BRUPOP_ETCD")
        && !etcd.is_empty()
    {
        return Ok(std::path::absolute(etcd)?);
    }
    ensure!(*INSTALLED.get_or_init(install_tools), "scripts/install-tools failed");
    let folder = match env::var_os("BRUPOP_TOOLS") {
        Some(folder) => PathBuf::from(folder),
        None => checkout_root().join(".tools"),
    };
    Ok(folder.join("bin").join(name))
}

/// Returns whether the installation succeeded.
fn install_tools() -> bool {
    let status = Command::new(checkout_root().join("scripts/install-tools")).status();
    status.is_ok_and(|status| status.success())
}

/// One of the project's own programs, from the same build as the caller.
pub fn program(name: &str) -> Result<PathBuf> {
    let caller = env::current_exe()?;
    // Cargo puts a binary beside the other programs, and a test one folder below them.
    let folders = caller.ancestors().skip(1).take(2);
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{name} is not built; `make test` builds it"))
}

/// The folder with the source of the last release, and with its programs in `target/debug`. The release is built if it
/// is missing.
pub fn released() -> Result<&'static Path> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    FOLDER.get_or_init(build_released).as_deref().context("scripts/build-released failed")
}

/// Returns the folder that the script built in, or `None` if it failed.
fn build_released() -> Option<PathBuf> {
    let script = checkout_root().join("scripts/build-released");
    let output = Command::new(script).stderr(Stdio::inherit()).output().ok()?;
    if !output.status.success() {
        return None;
    }
    let folder = String::from_utf8(output.stdout).ok()?;
    Some(folder.trim().into())
}

/// One of the last release's programs.
pub fn released_program(name: &str) -> Result<PathBuf> {
    Ok(released()?.join("target/debug").join(name))
}
