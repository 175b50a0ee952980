//! The start and the end of a program: its flags, variables and `run` function go in, and its exit code comes out.

use std::{path::Path, process::ExitCode};

use anyhow::Context;
use clap::Parser;

use crate::{
    errors::describe,
    logs,
    settings::{Common, TERMINATION_LOG},
    tls, traces,
};

const NO_USE_RETRYING_EXIT_CODE: u8 = 3;

/// An error that another run would meet again. The program exits with code 3, which a Job can be told not to retry.
#[derive(Debug)]
pub struct NoUseRetrying(pub String);

impl std::fmt::Display for NoUseRetrying {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NoUseRetrying {}

/// Reads the settings, sets up logs, and runs the program. A fatal error goes to the termination log as well.
pub fn main<S, F>(run: impl FnOnce(S) -> F) -> ExitCode
where
    S: Parser + AsRef<Common>,
    F: Future<Output = anyhow::Result<()>>,
{
    main_with(|command| S::from_arg_matches(&command.try_get_matches()?), run)
}

/// Like [`main`], for a program that reads its settings in a way of its own.
pub fn main_with<S, F>(
    parse: impl FnOnce(clap::Command) -> Result<S, clap::Error>,
    run: impl FnOnce(S) -> F,
) -> ExitCode
where
    S: Parser + AsRef<Common>,
    F: Future<Output = anyhow::Result<()>>,
{
    let command = S::command().mut_args(name_value_after_variable);
    let settings = match parse(command) {
        Ok(settings) => settings,
        Err(error) => exit_with_usage(&error),
    };
    let common = settings.as_ref().clone();
    logs::start(&common);
    tls::crypto();

    let result = match start_runtime(S::command().get_name()) {
        Ok(runtime) => tokio::task::LocalSet::new().block_on(&runtime, run(settings)),
        Err(error) => Err(error),
    };
    traces::stop();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_fatal_error(&error, &common.termination_log),
    }
}

/// With the variable as the name of the flag's value, every message about a setting names both the flag and the
/// variable.
fn name_value_after_variable(argument: clap::Arg) -> clap::Arg {
    let Some(variable) = argument.get_env().and_then(|name| name.to_str()) else { return argument };
    let variable = variable.to_owned();
    argument.value_name(variable)
}

/// Prints what clap has to say, which is a mistake in the settings, the help or the version, and exits.
fn exit_with_usage(error: &clap::Error) -> ! {
    let is_mistake = error.use_stderr();
    if is_mistake {
        // The settings could not be read, so the path comes straight from the environment.
        let path = std::env::var_os("TERMINATION_LOG").unwrap_or(TERMINATION_LOG.into());
        write_termination_log(Path::new(&path), &error.to_string());
    }
    error.exit()
}

/// Starts the export of traces, and builds a runtime with one thread.
fn start_runtime(program: &str) -> anyhow::Result<tokio::runtime::Runtime> {
    traces::start(program)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")
}

fn report_fatal_error(error: &anyhow::Error, termination_log: &Path) -> ExitCode {
    let message = describe(error.as_ref());
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{message}");
    } else {
        eprintln!("error: {message}");
    }
    write_termination_log(termination_log, &message);
    if error.is::<NoUseRetrying>() { ExitCode::from(NO_USE_RETRYING_EXIT_CODE) } else { ExitCode::FAILURE }
}

fn write_termination_log(path: &Path, message: &str) {
    // Outside a pod the default file is not there, and the program must not create one under /dev.
    if path.exists() || path != Path::new(TERMINATION_LOG) {
        // A failure is ignored, since the message goes to the log or to standard error too.
        let _ = std::fs::write(path, message);
    }
}

/// Completes when the process is asked to stop.
#[cfg(unix)]
pub async fn terminated() -> anyhow::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for signals")?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted.context("cannot listen for signals"),
    }
}

/// Completes when the process is asked to stop. The plugin also runs on Windows, which has no SIGTERM.
#[cfg(not(unix))]
pub async fn terminated() -> anyhow::Result<()> {
    tokio::signal::ctrl_c().await.context("cannot listen for signals")
}
