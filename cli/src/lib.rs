//! `kubectl brs`, the plugin that shows and controls Bottlerocket updates. A command line goes in, and text, JSON or
//! YAML comes out, with an exit code. Those are stable; this crate's Rust interface is internal.
//!
//! Each command has a module, which reads through a `Cluster` and returns an `Output` for this module to print.

mod arguments;
mod cleanup;
mod cluster;
mod completion;
mod display;
mod doctor;
mod fleet;
mod fleet_settings;
mod fleet_watch;
mod history;
mod import;
mod manifest;
mod operate;
mod output;
mod plan;
mod report;
mod same_cluster;
mod status;
mod steer;
mod terminal;
mod wait;
mod why;
mod workloads;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, error::ErrorKind};

use self::{
    arguments::{Arguments, Command},
    cluster::{Cluster, ConnectOptions},
    fleet::Fleet,
    output::Format,
    same_cluster::SameCluster,
};

/// Runs the command on the command line.
pub fn main() -> ExitCode {
    if let Some(words) = completion::requested_words() {
        return match terminal::print(&completion::candidates(&words)) {
            Ok(_) => ExitCode::SUCCESS,
            Err(_) => ExitCode::FAILURE,
        };
    }
    let arguments = Arguments::parse();
    if arguments.output == Some(Format::Csv) && !matches!(arguments.command, Command::Report(_)) {
        Arguments::command().error(ErrorKind::InvalidValue, "only report prints CSV; use -o json").exit();
    }
    terminal::enable_escape_sequences();
    service::warn_on_stderr();
    service::crypto();
    match run_blocking(arguments) {
        Ok(exit_code) => exit_code,
        Err(error) => {
            eprintln!("error: {}", service::describe(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

fn run_blocking(arguments: Arguments) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(run(arguments))
}

async fn run(arguments: Arguments) -> Result<ExitCode> {
    let format = arguments.output;
    let same_cluster = SameCluster::new(arguments.kubeconfig.as_deref(), arguments.context.as_deref());
    let connection = ConnectOptions {
        kubeconfig: arguments.kubeconfig,
        context: arguments.context,
        as_user: arguments.as_user,
        as_groups: arguments.as_group,
        namespace: arguments.namespace,
        allow_uninstalled: matches!(arguments.command, Command::Cleanup(_)),
    };
    let output = match arguments.command {
        Command::Status { watch: true } => {
            let cluster = Cluster::connect(connection).await?;
            status::watch(&cluster, format).await?;
            return Ok(ExitCode::SUCCESS);
        }
        Command::Status { watch: false } => {
            let cluster = Cluster::connect(connection).await?;
            let fleet = Fleet::read(&cluster).await?;
            status::run(&fleet, format, service::now())
        }
        Command::Why { node } => {
            let cluster = Cluster::connect(connection).await?;
            why::run(&cluster, &node, &same_cluster).await?
        }
        Command::Plan(options) => {
            let proposed = match &options.filename {
                Some(path) => manifest::valid_policies(path)?,
                None => Vec::new(),
            };
            let cluster = Cluster::connect(connection).await?;
            plan::run(&cluster, proposed, &options, list_format(format)).await?
        }
        Command::History { node } => {
            let cluster = Cluster::connect(connection).await?;
            let fleet = Fleet::read(&cluster).await?;
            history::run(&fleet, node.as_deref(), list_format(format))?
        }
        Command::Report(options) => {
            let cluster = Cluster::connect(connection).await?;
            let table = report::read(&cluster, &options).await?;
            for warning in &table.warnings {
                eprintln!("warning: {warning}");
            }
            if format == Some(Format::Csv) {
                terminal::print(&table.csv()?)?;
                return Ok(ExitCode::SUCCESS);
            }
            table.output(list_format(format))
        }
        Command::Steer(command) => {
            let cluster = Cluster::connect(connection).await?;
            steer::run(&cluster, command, format).await?
        }
        Command::Operate(command) => {
            let cluster = Cluster::connect(connection).await?;
            operate::run(&cluster, command, format).await?
        }
        Command::Wait { version, policy, timeout } => {
            let cluster = Cluster::connect(connection).await?;
            wait::run(&cluster, &version, policy.as_deref(), timeout).await?
        }
        Command::Cleanup(options) => {
            let cluster = Cluster::connect(connection).await?;
            cleanup::run(&cluster, options).await?
        }
        Command::Doctor => {
            let cluster = Cluster::connect(connection).await?;
            doctor::run(&cluster, &same_cluster).await
        }
        Command::Validate { filename } => manifest::validate(&filename)?,
        Command::Import(import::Source::Kured(options)) => {
            let imported = import::kured(&options.filename)?;
            if matches!(format, None | Some(Format::Wide)) {
                terminal::print(&imported.yaml(options.only)?)?;
                return Ok(ExitCode::SUCCESS);
            }
            imported.output()
        }
        Command::Completion { shell } => {
            terminal::print(&completion::script(shell))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    terminal::print(&output.render(format)?)?;
    Ok(ExitCode::from(output.exit_code))
}

/// The format for a command that prints a list. Whoever pipes a list wants all of it, so a pipe implies `-o wide`.
fn list_format(requested: Option<Format>) -> Option<Format> {
    if requested.is_none() && terminal::size().is_none() { Some(Format::Wide) } else { requested }
}
