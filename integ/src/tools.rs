//! Where the programs are, and how they are run.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};

use tokio::io::AsyncWriteExt;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// A program from outside the project, which is installed if it is missing. `BRUPOP_ETCD` names another etcd.
pub fn tool(name: &str) -> Result<PathBuf> {
    if let Some(etcd) = std::env::var_os("BRUPOP_ETCD").filter(|etcd| name == "etcd" && !etcd.is_empty()) {
        return Ok(std::path::absolute(etcd)?);
    }
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    let install =
        || Command::new(repository().join("scripts/install-tools")).status().is_ok_and(|status| status.success());
    ensure!(*INSTALLED.get_or_init(install), "scripts/install-tools failed");
    Ok(std::env::var_os("BRUPOP_TOOLS")
        .map_or_else(|| repository().join(".tools"), PathBuf::from)
        .join("bin")
        .join(name))
}

/// One of the project's own programs, from the same build as the caller.
pub fn program(name: &str) -> Result<PathBuf> {
    let caller = std::env::current_exe()?;
    let found = caller.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{name} is not built; `make test` builds it"))
}

/// The folder with the source of the last release, and with its programs in `target/debug`. It is built if it is missing.
pub fn released() -> Result<&'static Path> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    let build = || {
        let output =
            Command::new(repository().join("scripts/build-released")).stderr(Stdio::inherit()).output().ok()?;
        let folder = String::from_utf8(output.stdout).ok()?;
        output.status.success().then(|| folder.trim().into())
    };
    FOLDER.get_or_init(build).as_deref().context("scripts/build-released failed")
}

/// One of the last release's programs.
pub fn released_program(name: &str) -> Result<PathBuf> {
    Ok(released()?.join("target/debug").join(name))
}

/// Runs a command to its end, and returns all that it printed. If it fails, that is in the error.
pub(crate) async fn output(command: &mut tokio::process::Command, input: &str) -> Result<String> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut stdin = child.stdin.take().context("no stdin")?;
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    let output = output?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(
        output.status.success(),
        "{:?} failed with {}: {text}",
        command.as_std().get_args().collect::<Vec<_>>(),
        output.status
    );
    Ok(text)
}
