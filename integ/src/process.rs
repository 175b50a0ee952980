//! Child processes that never outlive the sandbox.

use std::{fs::File, path::Path, process::Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

/// A command whose output is appended to `log`, and that dies with its handle, or with us if we are killed.
pub(crate) fn command(program: &Path, log: &Path) -> Result<Command> {
    let setpriv = ["/usr/bin/setpriv", "/bin/setpriv"].into_iter().find(|path| Path::new(path).exists());
    let mut command = Command::new(setpriv.map_or(program, Path::new));
    if setpriv.is_some() {
        command.args(["--pdeathsig", "KILL"]).arg(program);
    }
    let log = File::options()
        .create(true)
        .append(true)
        .open(log)
        .with_context(|| format!("cannot open {}", log.display()))?;
    command.env_clear().stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
    // Ctrl-C is for us alone, so that things come down in order.
    command.process_group(0);
    Ok(command)
}

/// Signals a child, unless it has been reaped and its ID may be another's.
pub(crate) fn signal(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = kill_process(pid, signal);
    }
}
