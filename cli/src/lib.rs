//! `kubectl brs`: see and steer Bottlerocket updates. Its commands, their JSON and its exit codes are stable; this
//! crate's Rust interface is internal.

mod cleanup;
mod cluster;
mod doctor;
mod history;
mod manifest;
mod output;
mod plan;
mod status;
mod steer;
mod wait;
mod why;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser};
use models::{
    time::Span,
    version::{self, Version},
};
use service::settings::name;

use self::{cluster::Cluster, output::Format};

/// See and steer the updates of Bottlerocket nodes.
#[derive(Parser)]
#[command(name = "kubectl-brs", bin_name = "kubectl brs", version)]
struct Arguments {
    /// The kubeconfig file to use
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// The operator's namespace. Without it, the operator is looked for
    #[arg(short, long, global = true, value_parser = name)]
    namespace: Option<String>,
    /// The output format
    #[arg(short, long, global = true)]
    output: Option<Format>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Progress, nodes in flight and what is blocked, for each policy
    Status {
        /// Keep showing it
        #[arg(short, long)]
        watch: bool,
    },
    /// Why a node is updating or not, and what would change that
    Why { node: String },
    /// The waves, the blockers and the expected finish. Writes nothing
    Plan {
        /// Policies to try out, as if they were applied; - is standard input
        #[arg(short, long)]
        filename: Option<PathBuf>,
    },
    /// The last updates, with the time that each step took
    History { node: Option<String> },
    #[command(flatten)]
    Steer(steer::Command),
    /// Wait until the nodes run a version. Exits with 3 on a timeout, and with 4 if the version is halted
    Wait {
        /// The version
        #[arg(long, value_parser = version::parse)]
        version: Version,
        /// Only the nodes of this policy
        #[arg(long)]
        policy: Option<String>,
        /// How long to wait
        #[arg(long, default_value = "30m")]
        timeout: Span,
    },
    /// Undo all that the operator has put on nodes, with or without its help. Exits with 1 or 3 if anything is left
    Cleanup(cleanup::Options),
    /// Check the installation and the cluster. Exits with 1 if anything is found
    Doctor,
    /// Check policy files, with no cluster. Exits with 1 if one has a mistake
    Validate {
        /// A file of YAML or JSON; - is standard input
        #[arg(short, long, required = true)]
        filename: Vec<PathBuf>,
    },
    /// Print the completion script of kubectl-brs for a shell
    Completion { shell: clap_complete::Shell },
}

/// Runs the command on the command line.
pub fn main() -> ExitCode {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    if words.next().is_some_and(|program| program.ends_with("kubectl_complete-brs")) {
        return output::print(&complete(&words.collect::<Vec<_>>())).map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS);
    }
    let arguments = Arguments::parse();
    service::warn_on_stderr();
    service::crypto();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(arguments))).unwrap_or_else(|error| {
        eprintln!("error: {}", service::describe(error.as_ref()));
        ExitCode::FAILURE
    })
}

/// What kubectl offers for the last of the words after `kubectl brs`. The `:4` tells it not to offer file names.
fn complete(words: &[String]) -> String {
    let mut root = Arguments::command();
    root.build();
    let (typed, before) = words.split_last().map_or(("", words), |(last, before)| (last.as_str(), before));
    let command = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let flags = command
        .get_arguments()
        .filter_map(|argument| Some(format!("--{}", argument.get_long()?)))
        .filter(|_| typed.starts_with('-'));
    let offers = command.get_subcommands().map(|command| command.get_name().to_owned()).chain(flags);
    let wants_file = before.last().is_some_and(|flag| ["-f", "--filename", "--kubeconfig"].contains(&flag.as_str()));
    offers.filter(|offer| offer.starts_with(typed)).map(|offer| offer + "\n").collect::<String>()
        + if wants_file { ":0\n" } else { ":4\n" }
}

async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { kubeconfig, context, namespace, output: format, command } = arguments;
    let uninstalled_too = matches!(command, Command::Cleanup(_));
    let connect =
        async || Cluster::find(kubeconfig.as_deref(), context.clone(), namespace.clone(), uninstalled_too).await;
    // Whoever pipes a list wants all of it.
    let rows = format.or(output::screen().is_none().then_some(Format::Wide));
    let page = match command {
        Command::Status { watch: true } => return status::watch(&connect().await?, format).await,
        Command::Status { watch: false } => status::page(&connect().await?.fleet().await?, format, service::now()),
        Command::Why { node } => why::page(&connect().await?, &node).await?,
        Command::Plan { filename } => {
            let proposed = filename.as_deref().map(manifest::valid_policies).transpose()?;
            plan::page(&connect().await?, proposed.unwrap_or_default(), rows).await?
        }
        Command::History { node } => history::page(&connect().await?.fleet().await?, node.as_deref(), rows)?,
        Command::Steer(command) => steer::run(&connect().await?, command).await?,
        Command::Wait { version, policy, timeout } => {
            wait::run(&connect().await?, &version, policy.as_deref(), timeout).await?
        }
        Command::Cleanup(options) => cleanup::run(&connect().await?, options).await?,
        Command::Doctor => doctor::page(&connect().await?).await?,
        Command::Validate { filename } => manifest::page(&filename)?,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kubectl-brs", &mut script);
            output::print(&String::from_utf8_lossy(&script))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    output::print(&page.render(format)?)?;
    Ok(page.code.into())
}
