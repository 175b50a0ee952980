//! The start and the end of a program.

use std::{path::Path, process::ExitCode};

use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    describe, logs,
    settings::{Common, TERMINATION_LOG},
    traces,
};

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

/// The same, for a program that reads its settings in a way of its own.
pub fn main_with<S, F>(
    parse: impl FnOnce(clap::Command) -> Result<S, clap::Error>,
    run: impl FnOnce(S) -> F,
) -> ExitCode
where
    S: Parser + AsRef<Common>,
    F: Future<Output = anyhow::Result<()>>,
{
    // With the variable as the value's name, every message about a setting names it both ways.
    let command = S::command().mut_args(|arg| match arg.get_env().and_then(|name| name.to_str()) {
        Some(variable) => arg.clone().value_name(variable.to_owned()),
        None => arg,
    });
    let settings = match parse(command) {
        Ok(settings) => settings,
        Err(error) => {
            if error.use_stderr() {
                let path = std::env::var_os("TERMINATION_LOG").unwrap_or(TERMINATION_LOG.into());
                write_termination_log(Path::new(&path), &error.to_string());
            }
            error.exit()
        }
    };
    let common = settings.as_ref().clone();
    logs::start(&common);
    crate::crypto();

    let runtime = traces::start(S::command().get_name())
        .and_then(|()| tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start"));
    let result = runtime.and_then(|runtime| tokio::task::LocalSet::new().block_on(&runtime, run(settings)));
    traces::stop();
    let Err(error) = result else { return ExitCode::SUCCESS };
    let message = describe(error.as_ref());
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{message}");
    } else {
        eprintln!("error: {message}");
    }
    write_termination_log(&common.termination_log, &message);
    if error.is::<NoUseRetrying>() { ExitCode::from(3) } else { ExitCode::FAILURE }
}

fn write_termination_log(path: &Path, message: &str) {
    // Outside a pod the default file is not there, and making one under /dev would be rude.
    if path.exists() || path != Path::new(TERMINATION_LOG) {
        let _ = std::fs::write(path, message);
    }
}

/// Completes when the process is asked to stop.
pub async fn terminated() -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for signals")?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted.context("cannot listen for signals"),
    }
}
