//! Runs child processes that never outlive the sandbox. A program goes in, and its output goes to a log file or comes
//! back as text.

use std::{fs::File, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

/// A command whose output is appended to `log`. Its process dies when its handle is dropped, and when the sandbox's
/// own process is killed.
pub(crate) fn command(program: &Path, log: &Path) -> Result<Command> {
    let log_file = File::options().create(true).append(true).open(log);
    let log_file = log_file.with_context(|| format!("cannot open {}", log.display()))?;

    let mut command = dying_with_parent(program);
    command.env_clear();
    command.stdin(Stdio::null()).stdout(log_file.try_clone()?).stderr(log_file);
    command.kill_on_drop(true);
    // A process group of its own keeps Ctrl-C from the child, so that the sandbox can stop its children in order.
    command.process_group(0);
    Ok(command)
}

/// Wraps `program` in `setpriv`, where that is installed, so that the kernel kills it when its parent dies.
fn dying_with_parent(program: &Path) -> Command {
    let setpriv = ["/usr/bin/setpriv", "/bin/setpriv"].into_iter().find(|path| Path::new(path).exists());
    let Some(setpriv) = setpriv else { return Command::new(program) };
    let mut command = Command::new(setpriv);
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

/// Signals a child. A child that has been reaped is left alone, because its ID may belong to another process.
pub(crate) fn signal(child: &Child, signal: Signal) {
    if let Some(id) = child.id()
        && let Ok(id) = i32::try_from(id)
        && let Some(pid) = Pid::from_raw(id)
    {
        // A child that has just ended needs no signal.
        kill_process(pid, signal).ok();
    }
}

pub(crate) fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

/// Runs a command to its end, and returns all that it printed. If the command fails, the error holds that text.
pub(crate) async fn output(command: &mut Command) -> Result<String> {
    output_with_input(command, "").await
}

/// Does as [`output`] does, and writes `input` to the command's standard input.
pub(crate) async fn output_with_input(command: &mut Command, input: &str) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let mut stdin = child.stdin.take().context("no stdin")?;
    let write_input = async move { stdin.write_all(input.as_bytes()).await };
    // A command may end without reading its input, so only its exit status counts.
    let (_, output) = tokio::join!(write_input, child.wait_with_output());
    let output = output?;

    let printed = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&printed).into_owned();
    let arguments: Vec<_> = command.as_std().get_args().collect();
    ensure!(output.status.success(), "{arguments:?} failed with {}: {text}", output.status);
    Ok(text)
}
