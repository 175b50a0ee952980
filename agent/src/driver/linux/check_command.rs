//! A command on the host that says whether a reboot is due, such as `needs-restarting -r`. The command goes in, and the
//! packages that need a reboot come out, if one is due.
//!
//! The command runs in the container's namespaces, with the host's file system as its root. Only a new process can change its
//! root, so the agent starts its own program again for that.

use std::{
    ffi::OsString,
    io,
    os::unix::{fs::chroot, process::CommandExt},
    process::{self, ExitCode, Output, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{process::Command, time::timeout};

use super::host_root::HostRoot;

/// The first argument of an agent process that is only to become the command.
const RUN_ON_HOST: &str = "run-on-host";
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The exit code by which shells say that a program could not be started.
const CANNOT_RUN: u8 = 127;
const TIMEOUT: Duration = Duration::from_secs(60);

/// A command, and how to read its exit code.
#[derive(Clone, Debug)]
pub(crate) struct CheckCommand {
    /// The program and its arguments.
    pub words: Vec<String>,
    /// The exit code that means that a reboot is due.
    pub due_exit_code: u8,
}

impl CheckCommand {
    pub(super) async fn run(&self, root: &HostRoot) -> Result<Option<Vec<String>>, String> {
        let result = match self.output(root).await {
            Ok(output) => self.interpret(&output),
            Err(error) => Err(error.to_string()),
        };
        result.map_err(|why| format!("the check `{}` failed: {why}", self.words.join(" ")))
    }

    async fn output(&self, root: &HostRoot) -> io::Result<Output> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(RUN_ON_HOST).arg(&root.0).args(&self.words);
        command.env_clear().env("PATH", HOST_PATH).env("LC_ALL", "C");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let child = command.spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Ok(output) = timeout(TIMEOUT, child.wait_with_output()).await {
            return output;
        }
        if let Some(group) = group {
            kill_process_group(group, Signal::KILL)?;
        }
        Err(io::Error::other(format!("it did not end within {TIMEOUT:?}")))
    }

    /// The exit code alone is not enough. `needs-restarting` exits with 1 both when a reboot is due and on an error, and
    /// `sh -c '! program'` exits with 0 if the program is missing. Both then print to standard error, and list no package.
    fn interpret(&self, output: &Output) -> Result<Option<Vec<String>>, String> {
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        if stdout.trim().is_empty() && !stderr.trim().is_empty() {
            return Err(stderr.trim().into());
        }
        let packages = listed_packages(&stdout);
        let may_be_due = stderr.trim().is_empty() || !packages.is_empty();
        let not_due_exit_code = i32::from(self.due_exit_code == 0);
        match output.status.code() {
            Some(code) if code == i32::from(self.due_exit_code) && may_be_due => Ok(Some(packages)),
            Some(code) if code == not_due_exit_code => Ok(None),
            _ => Err(format!("it ended with {}. {stderr}", output.status).trim_end().into()),
        }
    }
}

/// `needs-restarting` lists packages as `  * kernel`.
fn listed_packages(stdout: &str) -> Vec<String> {
    stdout.lines().filter_map(|line| line.trim().strip_prefix("* ")).map(String::from).collect()
}

/// Replaces this process with the check's command, if the agent has started it for that. Returns `None` in an ordinary agent
/// process, and an exit code if the command cannot be started.
pub fn become_command_if_asked() -> Option<ExitCode> {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let [first, root, program, rest @ ..] = &arguments[..] else { return None };
    if first != RUN_ON_HOST {
        return None;
    }
    match chroot(root) {
        Ok(()) => {
            let error = process::Command::new(program).args(rest).current_dir("/").exec();
            eprintln!("cannot start {} on the host: {error}", program.display());
        }
        Err(error) => eprintln!("cannot enter the host's file system: {error}"),
    }
    Some(ExitCode::from(CANNOT_RUN))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result_of(script: &str, due_exit_code: u8) -> Result<Option<Vec<String>>, String> {
        let output = process::Command::new("sh").args(["-c", script]).output().unwrap();
        CheckCommand { words: Vec::new(), due_exit_code }.interpret(&output)
    }

    #[test]
    fn one_exit_code_means_due_and_one_means_not_due() {
        let due =
            "printf 'Core libraries or services have been updated:\\n  * kernel\\n  * glibc\\n'; echo warning >&2";
        assert_eq!(result_of(&format!("{due}; exit 1"), 1), Ok(Some(vec!["kernel".into(), "glibc".into()])));
        assert_eq!(result_of("exit 0", 1), Ok(None));
        assert_eq!(result_of("exit 0", 0), Ok(Some(Vec::new())));
        assert_eq!(result_of("exit 1", 0), Ok(None));
        assert_eq!(result_of("exit 102", 102), Ok(Some(Vec::new())));
    }

    #[test]
    fn an_error_after_a_banner_is_not_taken_for_due() {
        let error = result_of("echo Updating repositories.; echo 'Error: no cache' >&2; exit 1", 1).unwrap_err();
        assert_eq!(error, "it ended with exit status: 1. Error: no cache");
    }

    #[test]
    fn a_check_that_cannot_run_is_neither_due_nor_not_due() {
        for due_exit_code in [0, 1] {
            for (script, cause) in [
                ("! no-such-program -r", "not found"),
                ("echo 'Config error' >&2; exit 1", "Config error"),
                ("echo half; exit 2", "exit status: 2"),
                ("kill -9 $$", "signal: 9"),
            ] {
                let error = result_of(script, due_exit_code).unwrap_err();
                assert!(error.contains(cause), "{script}: {error}");
            }
        }
    }
}
