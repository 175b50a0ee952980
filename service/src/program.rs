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

/// Reads the settings, sets up logs, and runs the program. A fatal error goes to the termination log as well.
pub fn main<S, F>(run: impl FnOnce(S) -> F) -> ExitCode
where
    S: Parser + AsRef<Common>,
    F: Future<Output = anyhow::Result<()>>,
{
    // With the variable as the value's name, every message about a setting names it both ways.
    let command = S::command().mut_args(|arg| match arg.get_env().and_then(|name| name.to_str()) {
        Some(variable) => arg.clone().value_name(variable.to_owned()),
        None => arg,
    });
    let settings = match command.try_get_matches().and_then(|matches| S::from_arg_matches(&matches)) {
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
    tracing::error!("{message}");
    write_termination_log(&common.termination_log, &message);
    ExitCode::FAILURE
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
